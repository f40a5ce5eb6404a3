"""st.replay, and the PyTorch forms of the distributions."""

import copy
import runpy
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import data
from torch.utils.checkpoint import checkpoint

import samedice as sd
import samedice.torch as st
from oracles import assert_same_bits
from stream_models import Gpu, positions
from test_torch_transforms import other_device

PROFILES = ["h100", "ascend-950", "portable"]
SHAPE = (6, 100)
ONES = torch.ones(SHAPE)
P = torch.linspace(0, 1, 600).view(SHAPE)


def dropped(x, p, **options):
    return sd.dropout(x.numpy(), p, **options)[0]


# PyTorch's call on a tensor of ones, and ours in NumPy.
CALLS = {
    "rand": (lambda x: torch.rand(SHAPE, device=x.device), lambda **at: sd.rand(SHAPE, **at)),
    "rand_like": (torch.rand_like, lambda **at: sd.rand(SHAPE, **at)),
    "rand out": (lambda x: torch.rand(SHAPE, out=x), lambda **at: sd.rand(SHAPE, **at)),
    "uniform_": (lambda x: x.uniform_(-2, 3), lambda **at: sd.rand(SHAPE, low=-2, high=3, **at)),
    "randn": (lambda x: torch.randn(SHAPE, device=x.device), lambda **at: sd.randn(SHAPE, **at)),
    "randn_like": (
        lambda x: torch.randn_like(x, dtype=torch.float64),
        lambda **at: sd.randn(SHAPE, dtype="f8", **at),
    ),
    "normal_": (lambda x: x.normal_(1, 2), lambda **at: sd.randn(SHAPE, mean=1, std=2, **at)),
    "normal": (lambda x: torch.normal(x, 2 * x), lambda **at: sd.randn(SHAPE, **at) * 2 + 1),
    "normal mean": (lambda x: torch.normal(x, 2.0), lambda **at: sd.randn(SHAPE, **at) * 2 + 1),
    "randint": (
        lambda x: torch.randint(-5, 2**40, SHAPE, device=x.device),
        lambda **at: sd.randint(-5, 2**40, SHAPE, **at),
    ),
    "randint_like": (
        lambda x: torch.randint_like(x, 9, dtype=torch.int16),
        lambda **at: sd.randint(0, 9, SHAPE, dtype="i2", **at),
    ),
    "random_": (lambda x: x.random_(7), lambda **at: sd.randint(0, 7, SHAPE, dtype="f4", **at)),
    "random_ unbounded": (
        lambda x: x.long().random_(),
        lambda **at: sd.randint(0, 2**63, SHAPE, **at),
    ),
    "bernoulli_": (lambda x: x.bool().bernoulli_(0.3), lambda **at: sd.bernoulli(0.3, SHAPE, **at)),
    "bernoulli p": (
        lambda x: torch.bernoulli(x, 0.3),
        lambda **at: sd.bernoulli(0.3, SHAPE, dtype="f4", **at),
    ),
    "bernoulli": (
        lambda x: torch.bernoulli(P.to(x.device)),
        lambda **at: sd.bernoulli(P.numpy(), dtype="f4", **at),
    ),
    "dropout": (nn.Dropout(0.3), lambda **at: dropped(ONES, 0.3, **at)),
    "dropout, p in a tensor": (
        lambda x: F.dropout(x, torch.tensor(0.25)),
        lambda **at: dropped(ONES, 0.25, **at),
    ),
    "dropout, kept by reference": (
        lambda x, function=torch.dropout: function(x, 0.3, True),
        lambda **at: dropped(ONES, 0.3, **at),
    ),
    "aten.dropout": (
        lambda x: torch.ops.aten.dropout.default(x, 0.3, True),
        lambda **at: dropped(ONES, 0.3, **at),
    ),
    "native_dropout": (
        lambda x: torch.native_dropout(x, 0.3, True)[1],
        lambda **at: dropped(ONES, 0.3, **at) != 0,
    ),
    "dropout in place": (
        nn.Dropout(0.3, inplace=True),
        lambda **at: dropped(ONES, 0.3, bernoulli_noise=True, **at),
    ),
    "dropout1d": (nn.Dropout1d(0.5), lambda **at: dropped(ONES, 0.5, shared_axes=1, **at)),
}


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("where", ["cpu", "inference", "other device"])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_draws_the_profiles_numbers_and_moves_its_offset(name, where, profile):
    theirs, ours = CALLS[name]
    device = other_device() if where == "other device" else "cpu"
    host_state = torch.get_rng_state()
    inputs = [torch.ones(SHAPE, device=device) for _ in range(2)]
    with torch.inference_mode(where == "inference"), st.replay(profile, seed=7) as dice:
        results = [theirs(x).cpu() for x in inputs]
    step = 1 if profile == "portable" else 12 if name == "bernoulli" else 4
    assert dice.offset == 2 * step
    for k, result in enumerate(results):
        assert_same_bits(result, torch.from_numpy(ours(seed=7, offset=k * step, profile=profile)))
    assert torch.equal(torch.get_rng_state(), host_state)


def test_a_sequence_of_large_calls_follows_the_model():
    n = 200_000
    with st.replay("t4@2.11", seed=1) as dice:
        first = F.dropout(torch.ones(n, dtype=torch.float16), 0.2)
        second = torch.rand(n, dtype=torch.float64, device="cpu")
        third = F.dropout(torch.ones(n + 1)[1:], 0.2)
        fourth = torch.empty(n, dtype=torch.int32).random_()
    i = positions((n,))
    gpu = [Gpu(1, offset, n, 40, 1024) for offset in (0, 8, 20, 28)]
    assert np.array_equal(first != 0, gpu[0].keep(i, 0.2, 8))
    assert np.array_equal(second, gpu[1].rand(i, np.float64))
    assert np.array_equal(third != 0, gpu[2].keep(i, 0.2, 1))
    assert np.array_equal(fourth, gpu[3].draw(i, 4, lambda turn: turn) % 2**31)
    assert dice.offset == 36


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["dropout_", "feature_dropout"])
@pytest.mark.parametrize("p", [0.1, 0.15])
def test_noise_dropout_is_what_pytorchs_own_code_makes_of_replayed_noise(name, dtype, p):
    x = torch.randn(3, 8, 5, 7).to(dtype).contiguous(memory_format=torch.channels_last)
    with st.replay("h100@2.6", seed=2):
        ours = getattr(torch, name)(x.clone(), p, True)
    with st.replay("h100@2.6", seed=2):
        theirs = getattr(torch.ops.aten, name)(x.clone(), p, True)
    assert_same_bits(ours, theirs)


def test_layouts_complex_numbers_and_many_axes():
    flat = torch.from_numpy(sd.rand(600, seed=0, profile="h100"))
    for call in (
        lambda: torch.rand_like(ONES.T).T,
        torch.empty(6, 200)[:, ::2].uniform_,
        lambda: torch.view_as_real(torch.rand(300, dtype=torch.complex64, device="cpu")),
        lambda: torch.rand(*[1] * 8, 6, 100, device="cpu"),
    ):
        with st.replay("h100", seed=0):
            assert torch.equal(call().flatten(), flat)


def test_calls_that_draw_nothing_leave_the_offset():
    q = torch.ones(1, 2, 3, 4)
    with st.replay("h100", seed=0) as dice:
        F.dropout(ONES, 0.0), F.dropout(ONES, 1.0), F.dropout(ONES, 0.5, training=False)
        torch.rand(0), torch.rand(3, device="meta"), torch.randperm(3, device="meta")
        F.scaled_dot_product_attention(q, q, q), F.rrelu(ONES)
        with torch.inference_mode():
            F.scaled_dot_product_attention(q, q, q), F.rrelu(ONES)
    assert dice.offset == 0


class Noisy(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index + torch.rand(2) + F.dropout(torch.ones(2))


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.cat(list(data.DataLoader(Noisy(), 2, shuffle=True))),
        lambda: torch.cat(list(data.DataLoader(Noisy(), 2, shuffle=True, num_workers=1))),
        lambda: torch.tensor(list(data.RandomSampler(range(9)))),
        lambda: torch.tensor(list(data.WeightedRandomSampler([1.0, 2.0], 9))),
        lambda: torch.rand(5, generator=torch.Generator().manual_seed(1)),
        lambda: torch.poisson(ONES, torch.Generator().manual_seed(1)),
        lambda: torch.randperm(5, generator=torch.default_generator),
    ],
)
def test_host_draws_pass_through(call):
    expected = call()
    torch.manual_seed(0)
    with st.replay("h100", seed=0) as dice:
        assert torch.equal(call(), expected)
    assert dice.offset == 0


FACTORIES = [
    lambda **where: torch.rand([], **where),
    lambda **where: torch.randn(3, dtype=torch.float64, **where),
    lambda **where: torch.randint(99, (3,), **where),
    lambda **where: torch.normal(1.0, 2.0, (3,), **where),
    lambda **where: torch.ops.aten.rand.default([3], **where),
]


@pytest.mark.parametrize("profile", ["h100", "ascend-950"])
@pytest.mark.parametrize("make", FACTORIES)
def test_a_tensor_that_names_no_device_is_the_hosts(make, profile):
    torch.manual_seed(7)
    expected = [make(), make(), torch.randperm(9), next(iter(data.RandomSampler(range(99))))]
    torch.rand(5)  # as building the model would
    with st.replay(profile, seed=7) as dice:
        first = make()
    with dice:
        actual = [first, make(device=None), torch.randperm(9)]
        actual.append(next(iter(data.RandomSampler(range(99)))))
        assert dice.offset == 0
        make(device="cpu")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert dice.offset == 4


@pytest.mark.parametrize("make", FACTORIES)
def test_a_default_device_takes_the_draws_whose_tensors_it_places(make):
    with torch.device("meta"):
        placed = make().is_meta
    with torch.device("cpu"), st.replay("h100", seed=7) as dice:
        make()
    with dice, torch.device("cpu"):
        make()
    assert dice.offset == 8 * placed


def test_a_resumed_replay_leaves_the_host_to_the_caller():
    host_state = torch.get_rng_state()
    for offset, state in ((8, None), (0, st.replay("h100", 1, offset=8).state_dict())):
        with st.replay("h100", seed=7, offset=offset) as dice:
            state and dice.load_state_dict(state)
            assert torch.equal(torch.default_generator.get_state(), host_state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_generator_has_a_portable_stream_that_follows_its_seed(dtype):
    def portable(seed, offset):
        return st.randn(9, seed=seed, offset=offset, dtype=dtype)

    first, second = torch.Generator().manual_seed(2**63 + 5), torch.Generator().manual_seed(6)
    with st.replay("portable", seed=0) as dice:
        for offset in range(3):
            assert torch.equal(
                torch.randn(9, generator=first, dtype=dtype), portable(2**63 + 5, offset)
            )
        assert torch.equal(st.randn(9, generator=second, dtype=dtype), portable(6, 0))
        second.set_state(first.get_state())
        assert torch.equal(
            torch.empty(9, dtype=dtype).normal_(generator=second), portable(2**63 + 5, 3)
        )
        assert torch.equal(
            torch.randn(9, generator=first.manual_seed(6), dtype=dtype), portable(6, 0)
        )
        assert dice.offset == 0
        assert torch.equal(
            torch.randn(9, generator=torch.manual_seed(4), dtype=dtype), portable(4, 0)
        )
        assert (dice.seed, dice.offset) == (4, 1)


@pytest.mark.parametrize(
    ("profile", "offset"),
    [
        ("h100@2.11", 4),
        (sd.Profile("h100@2.15"), 4),
        (sd.Profile.cuda(132, 2048, "2.7"), 4),
        (sd.Profile.cuda(132, 2048, "2.16"), 8),
        ("h100", 8 if torch.__version__ >= "2.16" else 4),
        (sd.Profile.cuda(132, 2048), 8 if torch.__version__ >= "2.16" else 4),
    ],
)
def test_a_gpu_without_a_version_follows_the_installed_pytorch(profile, offset):
    with st.replay(profile, seed=0) as dice:
        F.dropout(torch.ones(1024, dtype=torch.bfloat16))
    assert (dice.offset, dice.state_dict()["profile"]) == (
        offset,
        "h100@2.16"[: 4 if offset == 4 else None],
    )
    other = st.replay("h100", seed=0)
    other.load_state_dict(dice.state_dict())
    assert other.profile == dice.profile
    with pytest.raises(ValueError, match=r"must be h100@2\.6"):
        st.replay("h100@2.6", seed=0).load_state_dict(dice.state_dict())


def test_set_rng_state_rewinds_and_its_state_is_still_pytorchs():
    before = torch.get_rng_state()
    with st.replay("portable", seed=3) as dice:
        first, stamped, second = block(ONES), torch.get_rng_state().clone(), block(ONES)
        torch.set_rng_state(stamped)
        assert torch.equal(block(ONES), second)
        torch.random.set_rng_state(before)
        assert torch.equal(block(ONES), first)
        damaged = stamped.clone()
        damaged[24 + 8 * 9 + 4] ^= 1
        with pytest.raises(ValueError, match="damaged"):
            torch.set_rng_state(damaged)
    with st.replay("a100", seed=3), pytest.raises(ValueError, match="profile portable"):
        torch.set_rng_state(stamped)
    torch.rand(3)
    torch.set_rng_state(stamped)
    assert torch.equal(torch.get_rng_state(), before)
    assert dice.offset == 3


def test_paused_other_threads_and_the_time_after_are_the_hosts():
    expected = [torch.rand(3) for _ in range(3)]
    torch.manual_seed(0)
    with st.replay("h100", seed=0) as dice:
        with dice.paused():
            actual = [torch.rand(3)]
        thread = threading.Thread(target=lambda: actual.append(torch.rand(3)))
        thread.start()
        thread.join()
    assert torch.equal(torch.cat([*actual, torch.rand(3)]), torch.cat(expected))
    assert dice.offset == 0


@torch.library.custom_op("samedice_test::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand_like(x)


LSTM, GRU, RNN = (kind(100, 4, 2, dropout=0.5) for kind in (nn.LSTM, nn.GRU, nn.RNN))
LAYER = nn.TransformerEncoderLayer(100, 2, 8)
ATTEND = F.scaled_dot_product_attention
REFUSED = [
    (lambda: torch.poisson(ONES), "poisson.*portable"),
    (lambda: LSTM(ONES), "LSTM.*dropout=0"),
    (lambda: GRU(nn.utils.rnn.pack_sequence([ONES])), "GRU"),
    (lambda: RNN(ONES), "RNN"),
    (lambda attend=ATTEND: attend(*[ONES.half().view(1, 1, -1, 8)] * 3, None, 0.5), "cuDNN"),
    (lambda: noisy(ONES), "samedice_test::noisy"),
    (lambda: st.rand(3, profile="a100"), "profile a100"),
]


@pytest.mark.parametrize(("call", "words"), REFUSED)
def test_what_cannot_be_reproduced_does_not_slip_by(call, words):
    for inference in (False, True):
        with torch.inference_mode(inference), st.replay("h100", seed=0):  # noqa: SIM117
            with pytest.raises(st.ReplayError, match=words):
                call()
    with st.replay("h100", seed=0, unsupported="warn"), pytest.warns(RuntimeWarning, match=words):
        call()


def test_an_exported_dropout_does_not_slip_by():
    exported = torch.export.export(st.Dropout(), (ONES,)).module()
    with st.replay("h100", seed=0), pytest.raises(st.ReplayError, match="exported"):
        exported(ONES)


def test_dropout_under_vmap_is_refused():
    with st.replay("h100", seed=0):
        rows = torch.vmap(torch.rand_like, randomness="different")(ONES)
        with pytest.raises(st.ReplayError, match="vmap"):
            torch.vmap(F.dropout, randomness="different")(ONES)
    assert torch.equal(rows, st.rand(SHAPE, seed=0, profile="h100"))


def test_the_ways_round():
    v = torch.eye(8)[None]
    with st.replay("h100", seed=0) as dice, sdpa_kernel(SDPBackend.MATH):
        weights = F.scaled_dot_product_attention(0 * v, v, v, dropout_p=0.5)
        copy.deepcopy(LSTM).eval()(ONES)
    assert np.array_equal(weights[0] != 0, Gpu(0, 0, 64).keep(positions((8, 8)), 0.5, 4))
    assert dice.offset == 4
    with st.replay("h100", seed=0, unsupported="allow") as dice:
        LSTM(ONES), torch.randperm(4)
    assert dice.offset == 0
    with st.replay("portable", seed=0) as dice:  # which has no fused kernel to follow
        LAYER(ONES)
    assert dice.offset == 4


def block(x):
    return F.dropout(x.sin() * torch.randn_like(x), 0.3).square() * torch.bernoulli(P)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward", ["inside", "after", "in another replay"])
def test_checkpointing_draws_the_same_again(profile, reentrant, backward):
    def step(wrap):
        x = torch.ones(SHAPE, requires_grad=True)
        with st.replay(profile, seed=3) as dice:
            loss = wrap(lambda y: wrap(block, y).cos(), wrap(block, x) + 1).sum()
            if backward == "inside":
                loss.backward()
            following = torch.rand(4, device="cpu")
        if backward == "after":
            loss.backward()
        elif backward == "in another replay":
            with st.replay("a100", seed=9) as other:
                loss.backward()
            assert other.offset == 0
        return x.grad, following, torch.tensor(dice.offset)

    expected = step(lambda function, x: function(x))
    actual = step(lambda function, x: checkpoint(function, x, use_reentrant=reentrant))
    for pair in zip(actual, expected, strict=True):
        assert_same_bits(*pair)


def test_state_is_saved_and_restored(tmp_path):
    with st.replay("H100@2.11", seed=2**64 - 1) as dice:
        block(ONES)
        torch.save(dice.state_dict(), tmp_path / "state.pt")
    with dice:
        expected = block(ONES)
    with st.replay("h100", seed=0) as resumed:
        resumed.load_state_dict(torch.load(tmp_path / "state.pt"))
        assert torch.equal(block(ONES), expected)
    assert resumed.state_dict() == {
        "version": 1,
        "profile": "h100",
        "seed": 2**64 - 1,
        "offset": 40,
    }
    with pytest.raises(ValueError, match="profile h100"):
        st.replay("a100", seed=0).load_state_dict(dice.state_dict())
    with pytest.raises(ValueError, match="version 2"):
        dice.load_state_dict({**dice.state_dict(), "version": 2})


def test_manual_seed_and_fork_rng_act_as_on_the_device():
    with st.replay("h100", seed=0) as dice:
        torch.rand(3, device="cpu")
        with torch.random.fork_rng():
            torch.manual_seed(5)
            assert torch.equal(torch.rand(3, device="cpu"), st.rand(3, seed=5, profile="h100"))
        assert (dice.seed, dice.offset) == (0, 4)


def test_a_compiled_model_draws_what_the_eager_one_does():
    compiled = torch.compile(block, backend="aot_eager")
    compiled(ONES)
    with st.replay("h100", seed=0):
        expected = block(ONES)
    with st.replay("h100", seed=0):
        assert torch.equal(compiled(ONES), expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"profile": "h101"}, "rtx-4090"),
        ({"offset": 2}, "multiple of 4"),
        ({"unsupported": 1}, "warn"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(ValueError, match=words):
        st.replay(**{"profile": "h100", "seed": 0, **arguments})


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("where", ["cpu", "other device"])
def test_the_pytorch_forms_give_numpys_numbers(profile, where):
    on = {"device": other_device() if where == "other device" else "cpu"}
    at = {"seed": 1, "offset": 8, "profile": profile, "shard": sd.Shard((9, 200), (1, 3))}
    for actual, expected in (
        (st.rand(*SHAPE, **on, **at), sd.rand(SHAPE, **at)),
        (st.randn(SHAPE, dtype=torch.float16, **on, **at), sd.randn(SHAPE, dtype="f2", **at)),
        (st.randint(9, SHAPE, **on, **at), sd.randint(0, 9, SHAPE, **at)),
        (st.randint(2, 9, size=SHAPE, **on, **at), sd.randint(2, 9, SHAPE, **at)),
        (st.bernoulli(P.to(**on), **at), sd.bernoulli(P.numpy(), dtype="f4", **at)),
        (st.bernoulli(P.to(**on), 0.2, **at), sd.bernoulli(0.2, SHAPE, dtype="f4", **at)),
        (st.uniform_(torch.ones(SHAPE, **on), 1, 2, **at), sd.rand(SHAPE, low=1, high=2, **at)),
        (st.normal_(torch.ones(SHAPE, **on), 1, 2, **at), sd.randn(SHAPE, mean=1, std=2, **at)),
    ):
        assert_same_bits(actual.cpu(), torch.from_numpy(expected))


def test_without_a_seed_they_follow_manual_seed_or_the_replay():
    first, second = st.rand(9), st.rand(9)
    torch.manual_seed(0)
    assert torch.equal(st.rand(9), first)
    assert not torch.equal(first, second)
    with st.replay("h100", seed=1):
        mixed = [st.rand(9), torch.rand(9, device="cpu"), st.rand(9, profile="H100")]
    for k, each in enumerate(mixed):
        assert torch.equal(each, st.rand(9, seed=1, offset=4 * k, profile="h100"))


def test_autograd_notices_a_tensor_that_was_filled():
    weight = st.randn(4, requires_grad=True)
    loss = weight.square().sum()
    st.normal_(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_the_example_of_the_guide(tmp_path, monkeypatch):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_devices.py"))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["compare_devices.py", *line.split()])
        return example["main"]()

    monkeypatch.chdir(tmp_path)
    assert run("--replay h100 --save gpu.safetensors") == 0
    assert run("--replay h100 --compare gpu.safetensors") == 0
