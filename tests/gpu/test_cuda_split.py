"""A split vocabulary and DTensors. Two ranks share the one GPU, which gloo allows and NCCL not."""

import contextlib
import datetime
import functools
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import distributed as dist

import linear_oracles as exact
import oracles
import samedice.torch as st
from on_gpu import SIMULATED, differentiate, leaf, no_waiting, to_gpu
from test_cuda_losses import EVERYTHING, in_float64, targets

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@contextlib.contextmanager
def group_of(size, rank, store, backend):
    with mock.patch.dict(os.environ, LOOPBACK):
        timeout = datetime.timedelta(seconds=120)
        dist.init_process_group(backend, f"file://{store}", timeout, size, rank)
        try:
            yield dist.group.WORLD
        finally:
            dist.destroy_process_group()


def check_losses(group, mine, patience):
    """`mine` is this rank's slice of 70 classes."""

    def run(function, *tensors):
        moved = to_gpu(*tensors)
        with patience():
            results = differentiate(functools.partial(function, group=group), *moved)
        return [each.cpu() for each in results]

    def own(tensor):
        return tensor[..., mine].detach().requires_grad_(tensor.requires_grad)

    for rows in (6, 3, 9):
        x, target, weight = leaf(rows, 70), targets(70, rows), torch.rand(70)
        ours = functools.partial(st.cross_entropy, **EVERYTHING)
        oracle = functools.partial(oracles.cross_entropy, **EVERYTHING)
        loss, grad = in_float64(oracle, x, target, weight)
        exact.assert_near(run(ours, own(x), target, own(weight)), [loss, own(grad)], 1e-5)

    h, w = leaf(9, 8), leaf(70, 8)
    loss, grad_h, grad_w = in_float64(exact.linear_cross_entropy, h, w, target)
    found = run(st.linear_cross_entropy, h, own(w.t()).t(), target)
    exact.assert_near(found, [loss, grad_h, grad_w[mine]], 1e-5)

    *stats, grad = in_float64(exact.token_stats, x, target)
    exact.assert_near(run(st.token_stats, own(x), target), [*stats, own(grad)], 1e-5)

    if SIMULATED:  # a failed assertion ends a real context
        with pytest.raises(RuntimeError, match="out of range"):
            run(st.cross_entropy, own(x), target.index_fill(0, torch.tensor(0), 70), weight)
    if group.size() > 1 and SIMULATED:
        with pytest.raises(RuntimeError, match="target differs"):
            run(st.cross_entropy, own(x), torch.full((9,), group.rank()))
    if group.size() > 1:
        with pytest.raises(ValueError, match="arguments differ"):
            run(st.cross_entropy, own(x)[group.rank() :], target[group.rank() :])


def check_dtensors(rank, patience):
    from torch.distributed import tensor as dtensor  # noqa: PLC0415 (slow to load)

    mesh = dtensor.DeviceMesh.from_group(dist.group.WORLD, "cuda")
    block = torch.ones(4, 50, device="cuda")
    ones = dtensor.DTensor.from_local(block, mesh, [dtensor.Shard(0)])
    torch.manual_seed(0)
    whole = st.dropout(torch.ones(8, 50, device="cuda"))
    torch.manual_seed(rank)
    with patience():
        dropped = st.dropout(ones).to_local()
    assert torch.equal(dropped, whole[4 * rank : 4 * rank + 4])


def without_a_cpu_back_end():
    return mock.patch.object(dist, "get_backend_config", return_value="cuda:nccl")


def be_rank(rank, store):
    torch.manual_seed(0)
    patience = no_waiting if SIMULATED else contextlib.nullcontext  # gloo itself waits for a GPU
    with group_of(2, rank, store, "gloo") as group:
        with without_a_cpu_back_end():
            check_losses(group, slice(45, 70) if rank else slice(0, 45), patience)
        check_dtensors(rank, patience)


def test_two_ranks(tmp_path):
    script = "import conftest, test_cuda_split; test_cuda_split.be_rank({}, {!r})"
    commands = [[sys.executable, "-c", script.format(k, str(tmp_path / "store"))] for k in (0, 1)]
    ranks = [subprocess.Popen(command, cwd=Path(__file__).parent) for command in commands]
    try:
        assert [each.wait(300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()


def test_one_rank_never_waits(tmp_path):
    with group_of(1, 0, tmp_path / "store", "gloo" if SIMULATED else "nccl") as group:
        dist.all_reduce(torch.ones(1, device="cuda"))  # NCCL sets itself up in its first call
        check_losses(group, slice(0, 70), no_waiting)
