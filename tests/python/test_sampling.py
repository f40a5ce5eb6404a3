"""exponential, multinomial and randperm, from NumPy and from PyTorch."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as s
from scipy import stats

import samedice as sd
import samedice.torch as st

PROFILES = pytest.mark.parametrize("profile", ["portable", "h100", "h100@2.16"])
WEIGHTS = np.array([3, 0, 1, 0.25, 6, 0])


def fits(samples, expected):
    counts = np.bincount(samples, minlength=len(expected))
    assert not counts[expected == 0].any()
    return (
        stats.chisquare(counts[expected > 0], expected[expected > 0] * len(samples)).pvalue > 1e-3
    )


@PROFILES
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponential_has_its_distribution(profile, dtype):
    values = sd.exponential(200_000, 2.5, seed=1, dtype=dtype, profile=profile)
    assert stats.kstest(values, stats.expon(scale=0.4).cdf).pvalue > 1e-3


def test_a_float16_exponential_is_never_zero():
    assert sd.exponential(1 << 16, 1e4, seed=0, dtype="float16").min() == 2**-24


@PROFILES
def test_multinomial_has_its_distribution(profile):
    share, at = WEIGHTS / WEIGHTS.sum(), {"seed": 1, "profile": profile}
    assert fits(sd.multinomial(WEIGHTS, 50_000, True, **at), share)
    first, second = sd.multinomial(np.broadcast_to(WEIGHTS, (50_000, 6)), 2, **at).T
    pairs = share[:, None] * share / (1 - share[:, None]) * (1 - np.eye(6))
    assert fits(6 * first + second, pairs.ravel())


@PROFILES
def test_every_permutation_is_as_likely(profile):
    numbers = {order: k for k, order in enumerate(itertools.permutations(range(4)))}
    found = [tuple(sd.randperm(4, seed=seed, profile=profile)) for seed in range(12_000)]
    assert fits([numbers[each] for each in found], np.full(24, 1 / 24))


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, False), (3, True)])
def test_a_portable_sample_depends_on_its_row_and_not_on_its_type(count, replacement):
    weights = sd.rand((50, 5000), seed=0, dtype="float64") ** 8
    whole = sd.multinomial(weights, count, replacement, seed=3)
    assert (sd.multinomial(weights.astype("float32"), count, replacement, seed=3) == whole).all()
    assert (sd.multinomial(weights[0], count, replacement, seed=3) == whole[0]).all()
    shard = sd.Shard((50, 5000), (7, 0))
    part = sd.multinomial(weights[7:9], count, replacement, seed=3, shard=shard)
    assert (part == whole[7:9]).all()


@given(s.integers(0, 2**64 - 1), s.integers(1, 300), s.sampled_from(["portable", "t4", "t4@2.16"]))
def test_pytorch_and_numpy_agree(seed, n, profile):
    at = {"seed": seed, "offset": 8, "profile": profile}
    noise = st.exponential(2, n, lambd=3, **at)
    assert (noise.numpy() == sd.exponential((2, n), 3, **at)).all()
    for same in (st.exponential((2, n), 3, **at), st.exponential(noise, 3, **at)):
        assert torch.equal(same, noise)
    assert torch.equal(st.exponential_(torch.empty(2, n), 3, **at), noise)
    assert (st.multinomial(noise, n, **at).numpy() == sd.multinomial(noise, n, **at)).all()
    order = st.randperm(n, dtype=torch.int16, **at)
    assert (order.numpy() == sd.randperm(n, dtype="float32", **at)).all()
    with st.replay(profile, seed) as dice:
        start = dice.offset
        for name, draw in (
            ("exponential", noise[0].exponential_),
            ("multinomial", lambda: noise[0].multinomial(1)),
            ("randperm", lambda: torch.randperm(n, device="cpu")),
        ):
            draw()
            start += sd.offset_increment(name, n, profile=dice.profile)
            assert dice.offset == start


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: st.multinomial(torch.tensor([1.0, -1]), 1), ValueError, "holds -1 in row 0"),
        (lambda: st.multinomial(torch.tensor([1, torch.nan]), 2, True), ValueError, "holds nan"),
        (lambda: st.multinomial(torch.tensor([[1.0], [0]]), 1), ValueError, "only 0 in row 1"),
        (lambda: st.multinomial(torch.ones(3), 4), ValueError, "num_samples is 4"),
        (lambda: st.multinomial(torch.ones(3), 0, True), ValueError, "num_samples is 0"),
        (lambda: st.multinomial(torch.ones(2, 0), 1), ValueError, r"shape \[2, 0\]"),
        (lambda: st.multinomial(torch.ones(1, 1, 1), 1), ValueError, "input has shape"),
        (lambda: st.multinomial(torch.arange(3), 1), TypeError, "torch.int64"),
        (lambda: st.multinomial(torch.ones(3), 1, out=torch.ones(1)), TypeError, "out is float32"),
        (lambda: st.exponential(3, lambd=0), ValueError, "lambd is 0"),
        (lambda: st.randperm(-1), ValueError, "n is -1"),
        (lambda: st.randperm(300, dtype=torch.uint8), ValueError, "at most 256"),
        (lambda: st.randperm(3, shard=st.Shard([4], [0])), ValueError, "shard is given"),
        (lambda: st.randperm(3, profile="v100@1.4"), ValueError, "1.9 onwards"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_nothing_to_draw():
    assert st.multinomial(torch.ones(0, 3), 2).shape == (0, 2)
    assert st.randperm(0).shape == st.exponential(0).shape == (0,)


@pytest.mark.parametrize("profile", ["h100@2.11", "portable"])
def test_a_replays_generator_is_a_stream_of_its_own(profile):
    step = 1 if profile == "portable" else 4
    with st.replay(profile, seed=0) as dice:
        generator = dice.generator(5)
        first = torch.randn(9, generator=generator)
        state, twin = generator.get_state(), pickle.loads(pickle.dumps(generator))
        later = [torch.ones(9).multinomial(3, generator=each) for each in (generator, twin)]
        later.append(st.multinomial(torch.ones(9), 3, generator=generator.set_state(state)))
        assert (dice.offset, generator.get_offset()) == (0, 2 * step)
        assert torch.equal(torch.randn(9, generator=generator.manual_seed(5)), first)
    assert torch.equal(first, st.randn(9, seed=5, profile=profile))
    expected = st.multinomial(torch.ones(9), 3, seed=5, offset=step, profile=profile)
    assert all(torch.equal(each, expected) for each in later)
