"""Dropout on DTensors, in real processes that talk over loopback."""

import datetime
import itertools
import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import samedice.torch as st
from oracles import assert_same_bits

pytestmark = pytest.mark.slow

PROFILES = ["portable", "cuda-1x256"]  # a GPU so small that these tensors take many of its steps
ROWS, INPUTS, HIDDEN, STEPS = 20, 7, 130, 6


def _rank(function, rank, size, folder, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(f"{folder}/store-{function.__name__}-{size}", size)
    timeout = datetime.timedelta(seconds=200)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    function(*arguments)
    dist.barrier()
    dist.destroy_process_group()


def launch(function, size, folder, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["samedice.torch", "torch._dynamo", "torch.distributed.tensor"])
    ranks = [
        context.Process(target=_rank, args=(function, rank, size, folder, arguments), daemon=True)
        for rank in range(size)
    ]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join(300)
    assert [each.exitcode for each in ranks] == [0] * size


def train(profile, steps, state=None):
    """A two-layer model: its first dropout is split by rows, its second by columns."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    def place(tensor, placement):
        return distribute_tensor(tensor, mesh, [placement], src_data_rank=None)

    layout = [((INPUTS, HIDDEN), Shard(1)), ((HIDDEN, 1), Shard(0))]
    weights = [
        st.normal_(place(torch.empty(shape), placement), std=0.2, seed=1, offset=k)
        for k, (shape, placement) in enumerate(layout)
    ]
    dice = st.replay(profile, seed=5)
    if state is not None:
        weights = [place(w, each[1]) for w, each in zip(state["weights"], layout, strict=True)]
        dice.load_state_dict(state["dice"])
    record = {"masks": [], "losses": []}
    for step in steps:
        batch = st.randn(ROWS, INPUTS, seed=2, offset=step)
        first, second = (weight.detach().requires_grad_() for weight in weights)
        with dice:
            x = F.dropout(place(batch, Shard(0)), 0.2)
            before = (x.redistribute(placements=[Replicate()]) @ first).sigmoid()
            hidden = F.dropout(before, 0.5)
        assert hidden.placements == (Shard(1),)
        loss = F.mse_loss((hidden @ second).full_tensor(), batch.sum(1, keepdim=True))
        loss.backward()
        weights = [
            (w - 0.02 * w.grad.redistribute(placements=w.placements)).detach()
            for w in (first, second)
        ]
        record["masks"] += [x.full_tensor() != 0, hidden.full_tensor() != 0]
        record["losses"].append(loss.item())
    return {**record, "weights": [w.full_tensor() for w in weights], "dice": dice.state_dict()}


def train_and_resume(folder):
    """Train from the start and, where one rank fewer has saved half a run, from that."""
    size = dist.get_world_size()
    for profile in PROFILES:
        runs = {"whole": train(profile, range(STEPS)), "half": train(profile, range(STEPS // 2))}
        if size > 1:
            saved = torch.load(f"{folder}/{profile}-{size - 1}.pt")["half"]
            runs["resumed"] = train(profile, range(STEPS // 2, STEPS), saved)
        if dist.get_rank() == 0:
            torch.save(runs, f"{folder}/{profile}-{size}.pt")


def test_training_does_not_depend_on_the_number_of_ranks(tmp_path):
    for size in (1, 2, 3):
        launch(train_and_resume, size, tmp_path, tmp_path)
    for profile in PROFILES:
        runs = {size: torch.load(tmp_path / f"{profile}-{size}.pt") for size in (1, 2, 3)}
        alone = runs[1]["whole"]
        assert 0.45 < alone["masks"][1].float().mean() < 0.55
        assert not torch.equal(alone["masks"][1], alone["masks"][3])
        for size in (2, 3):
            for name, start in (("whole", 0), ("resumed", STEPS // 2)):
                run = runs[size][name]
                for pair in zip(run["masks"], alone["masks"][2 * start :], strict=True):
                    assert torch.equal(*pair)
                assert run["losses"] == pytest.approx(alone["losses"][start:], rel=1e-5)
                torch.testing.assert_close(run["weights"], alone["weights"])
                assert run["dice"] == alone["dice"]


def check_placements():
    line, square = (init_device_mesh("cpu", shape) for shape in ((4,), (2, 2)))
    whole, upstream = (st.randn(5, 3, 101, seed=0, offset=k) for k in range(2))
    for mesh, placements in (
        (line, [Shard(0)]),  # the last rank holds nothing
        (line, [Shard(2)]),
        (line, [Replicate()]),
        (square, [Shard(0), Shard(2)]),
        (square, [Shard(2), Shard(2)]),
        (square, [Replicate(), Shard(1)]),
    ):

        def spread(tensor, mesh=mesh, placements=placements):
            return distribute_tensor(tensor.clone(), mesh, placements)

        for profile in PROFILES:
            at = {"seed": 3, "offset": 8, "profile": profile}
            for more in ({}, {"shared_axes": 2}, {"inplace": True}, {"save_mask": False}):
                results = []
                for convert in (spread, torch.clone):
                    x = convert(whole).requires_grad_()
                    out = st.dropout(x.clone(), 0.3, **at, **more)
                    results.append((out, *torch.autograd.grad(out, x, convert(upstream))))
                for actual, expected in zip(*results, strict=True):
                    assert list(actual.placements) == placements
                    assert torch.equal(actual.full_tensor(), expected)
            with st.replay(profile, seed=3):
                actual = torch.bernoulli(torch.rand_like(spread(whole)))
            with st.replay(profile, seed=3):
                assert_same_bits(actual.full_tensor(), torch.bernoulli(torch.rand_like(whole)))

        torch.manual_seed(dist.get_rank())
        actual = st.dropout(spread(whole), 0.3).full_tensor()
        torch.manual_seed(0)
        assert_same_bits(actual, st.dropout(whole, 0.3))

    summed = DTensor.from_local(whole, line, [Partial()])
    assert_same_bits(st.dropout(summed, seed=1).full_tensor(), st.dropout(4 * whole, seed=1))
    with pytest.raises(ValueError, match="knows its own"):
        st.dropout(summed, seed=1, shard=st.Shard(whole.shape, (0, 0, 0)))


def test_every_placement_gets_the_whole_tensors_numbers(tmp_path):
    launch(check_placements, 4, tmp_path)


def attend_in_parts():
    mesh = init_device_mesh("cpu", (2, 2))
    torch.manual_seed(0)
    shapes = (3, 4, 19, 8), (3, 2, 21, 8), (3, 2, 21, 8), (4, 19, 21)
    whole = [torch.randn(shape, requires_grad=True) for shape in shapes]
    splits = [(Shard(0), Shard(1)), (Shard(2), Replicate()), (Shard(2), Shard(1)), (Shard(3),) * 2]
    for profile, causal, placements in itertools.product(("portable", "a100"), (0, 1), splits):
        given = whole[: 4 - causal]
        parts = [distribute_tensor(t, mesh, placements) for t in given[:3]]
        parts += [distribute_tensor(t, mesh, [Replicate()] * 2) for t in given[3:]]
        found = []
        for tensors in (given, parts):
            with st.replay(profile, seed=1) as dice:
                options = {"dropout_p": 0.3, "is_causal": bool(causal), "enable_gqa": True}
                out = F.scaled_dot_product_attention(*tensors, **options)
            found.append([out, *torch.autograd.grad(out.square().sum(), tensors), dice.offset])
        gathered = [each.full_tensor() for each in found[1][:-1]]
        torch.testing.assert_close([*gathered, found[1][-1]], found[0])


def test_attention_gets_the_whole_tensors_mask(tmp_path):
    launch(attend_in_parts, 4, tmp_path)
