"""Seeded statistical tests of the portable distributions. Chance fails each once in 10^5."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import samedice as sd

N = 1 << 18
LEVEL = 1e-5


def dropout(n, **at):
    return sd.dropout(np.ones(n, "f4"), 0.5, **at)[0] // 2


# Each maps its draws to equally likely cells: (cells, function).
CELLS = {
    "rand": (16, lambda n, **at: sd.rand(n, **at) * 16),
    "rand, low bits": (16, lambda n, **at: sd.rand(n, **at) * 2**24 % 16),
    "rand, low bits of float64": (16, lambda n, **at: sd.rand(n, dtype="f8", **at) * 2**53 % 16),
    "randn": (16, lambda n, **at: special.ndtr(sd.randn(n, **at).astype(float)) * 16),
    "randint": (13, lambda n, **at: sd.randint(0, 13, n, **at)),
    "bernoulli": (2, lambda n, **at: sd.bernoulli(0.5, n, **at)),
    "dropout": (2, dropout),
}
every_distribution = pytest.mark.parametrize("name", CELLS)
both_profiles = pytest.mark.parametrize("profile", ["portable", "portable-7"])


def cells(name, n=N, **at):
    count, draw = CELLS[name]
    return count, draw(n, **at).astype(np.int64)


def assert_uniform(*variables):
    """All combinations of the variables' cells are equally frequent."""
    sizes, values = zip(*variables, strict=True)
    counts = np.bincount(np.ravel_multi_index(values, sizes), minlength=np.prod(sizes))
    assert stats.chisquare(counts).pvalue > LEVEL


def test_the_test_notices_shared_bits():
    size, values = cells("rand", seed=0)
    other = cells("rand", seed=1)[1]
    with pytest.raises(AssertionError):
        assert_uniform((size, values), (size, np.where(np.arange(N) % 32, other, values)))


@every_distribution
@both_profiles
def test_within_a_call(name, profile):
    size, values = cells(name, seed=1, profile=profile)
    assert_uniform((size, values))
    for lag in (1, 2, 3, 4, 8, 1024):
        pairs = values[: N - N % (2 * lag)].reshape(-1, 2, lag)
        assert_uniform((size, pairs[:, 0].ravel()), (size, pairs[:, 1].ravel()))


@every_distribution
@both_profiles
@pytest.mark.parametrize("varied", ["seed", "offset"])
def test_between_neighbouring_seeds_and_offsets(name, profile, varied):
    def at(value, n=N):
        return cells(name, n, **{"seed": 0, "offset": 0, varied: value}, profile=profile)

    for first, second in ((0, 1), (2**32 - 1, 2**32), (7, 7 + 2**32)):
        (size, a), (_, b) = at(first), at(second)
        for shift in (0, 1, 4):
            assert_uniform((size, a), (size, np.roll(b, shift)))
    across = np.array([at(value, 8)[1] for value in range(1000)])
    assert_uniform((size, across[::2].ravel()), (size, across[1::2].ravel()))


def test_distributions_share_no_bits_at_one_seed_and_offset():
    for first, second in itertools.combinations(CELLS, 2):
        assert_uniform(cells(first, seed=2), cells(second, seed=2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_shape_and_tails_of_randn(dtype):
    values = sd.randn(1 << 23, seed=3, dtype=dtype)
    assert stats.kstest(values[:N], "norm").pvalue > LEVEL
    edges = np.array([-np.inf, -4.5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 4.5, np.inf])
    expected = np.diff(special.ndtr(edges)) * values.size
    assert stats.chisquare(np.histogram(values, edges)[0], expected).pvalue > LEVEL


@pytest.mark.parametrize("span", [3 << 26, 3 << 30, 3 << 61])
def test_randint_has_no_bias_where_one_word_would(span):
    values = sd.randint(0, span, N, seed=4)
    assert_uniform((3, values // (span // 3)), (3, values % 3))


@pytest.mark.parametrize("p", [1e-5, 0.01, 0.3, 0.999])
def test_the_rate_of_bernoulli(p):
    ones = int(sd.bernoulli(p, 1 << 23, seed=5).sum())
    assert stats.binomtest(ones, 1 << 23, p).pvalue > LEVEL


@pytest.mark.parametrize("profile", ["portable", "t4"])
def test_consecutive_calls_share_no_value(profile):
    call = {"shape": 1 << 19, "profile": profile, "low": 0, "high": 2**63}
    offsets = (0, sd.offset_increment("randint", **call))
    values = np.sort(np.concatenate([sd.randint(seed=6, offset=k, **call) for k in offsets]))
    assert np.diff(values).all()
