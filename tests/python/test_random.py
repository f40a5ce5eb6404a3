"""sd.rand, randn, randint and bernoulli against the NumPy models, and their frozen answers."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some
from numpy.testing import assert_allclose, assert_array_equal

import samedice as sd
import strategies
from stream_models import Gpu, Portable, positions

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
floats = some.sampled_from(FLOATS)


@some.composite
def calls(draw):
    """A shape, keyword arguments, their model, and the elements' positions."""
    shape = draw(strategies.shapes(min_rank=1))
    name = draw(some.sampled_from(["portable", "portable-7", "h100", "cuda-1x256", "ascend-950"]))
    seed, offset = draw(strategies.words64), draw(strategies.words64)
    shard = None
    if draw(some.booleans()):
        origin = [draw(some.integers(0, 9)) for _ in shape]
        whole = [o + n + draw(some.integers(0, 3)) for o, n in zip(origin, shape, strict=True)]
        shard = sd.Shard(whole, origin)
    profile = sd.Profile(name)
    if profile.family == "portable":
        model = Portable(seed, offset, 7 if name == "portable-7" else 10)
    else:
        offset -= offset % 4
        count = math.prod(shard.global_shape if shard else shape)
        model = Gpu(seed, offset, count, profile.sm_count, profile.threads_per_sm)
    options = {"seed": seed, "offset": offset, "profile": name, "shard": shard}
    return shape, options, model, positions(shape, shard)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@given(calls(), floats)
def test_rand(call, dtype):
    shape, options, model, i = call
    assert_same(sd.rand(shape, dtype=dtype, **options), model.rand(i, dtype))


@given(calls(), floats)
def test_randn(call, dtype):
    shape, options, model, i = call
    actual = sd.randn(shape, dtype=dtype, **options)
    if isinstance(model, Portable):
        assert_same(actual, model.randn(i, dtype))
    else:
        rounding, noise = (
            float(ml_dtypes.finfo(dtype).eps) / 2,
            1e-14 if dtype == np.float64 else 3e-6,
        )
        assert_allclose(actual.astype(float), model.randn(i, dtype), rtol=rounding, atol=noise)


@given(
    calls(), some.integers(-(2**63), 0), some.sampled_from([1, 28, 32, 62]), some.integers(-1, 1)
)
def test_randint(call, low, bits, more):
    shape, options, model, i = call
    high = low + 2**bits + more
    assert_same(sd.randint(low, high, shape, **options), model.randint(i, low, high))


@given(calls(), some.floats(0, 1), some.sampled_from([*FLOATS, bool, np.int8, np.int64]))
def test_bernoulli(call, p, dtype):
    shape, options, model, i = call
    assert_same(
        sd.bernoulli(p, shape, dtype=dtype, **options), model.bernoulli(i, p, dtype).astype(dtype)
    )
    each = np.linspace(0, 1, shape[-1])
    expected = model.bernoulli_each(i, each, dtype).astype(dtype)
    assert_same(sd.bernoulli(each, shape, dtype=dtype, **options), expected)


def test_known_answers_never_change():
    at = {"seed": 1234, "offset": 5}
    assert_same(sd.rand(4, **at), np.array([0.97367024, 0.717302, 0.5435734, 0.74056506], "f4"))
    assert_same(
        sd.rand(2, dtype="float64", **at), np.array([0.9736702508877341, 0.7173020528224364], "f8")
    )
    assert_same(sd.randn(4, **at), np.array([0.79403, -0.13852054, -1.6024263, -0.6533212], "f4"))
    assert_same(
        sd.randn(2, dtype="float64", **at),
        np.array([0.794030044405899, -0.13852053182191332], "f8"),
    )
    assert sd.randint(0, 1000, 4, **at).tolist() == [810, 879, 987, 464]
    assert sd.randint(0, 10**18, 2, **at).tolist() == [810371359622081171, 879805983654068871]
    assert sd.bernoulli(0.5, 8, dtype="uint8", **at).tolist() == [1, 1, 1, 0, 1, 0, 1, 0]


def test_types_agree_in_a_portable_profile():
    wide, single = (sd.rand(100_000, seed=1, dtype=dtype) for dtype in ("float64", "float32"))
    assert_array_equal(np.floor(wide * 2**24) / 2**24, single)
    wide, single = (sd.randn(100_000, seed=1, dtype=dtype) for dtype in ("float64", "float32"))
    assert_allclose(single, wide, rtol=4e-7)
    for dtype in ("int8", "uint16", "int32", "uint64", "float16"):
        actual = sd.randint(3, 100, 999, seed=1, dtype=dtype)
        assert_same(actual, sd.randint(3, 100, 999, seed=1).astype(dtype))


@pytest.mark.parametrize("profile", ["portable", "h100"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types_never_round_up_to_one(profile, dtype):
    values = sd.rand(200_000, seed=0, dtype=dtype, profile=profile).astype(float)
    assert values.min() >= 0
    assert 0.99 < values.max() < 1


def test_the_full_range_of_int64():
    i = positions((100,))
    assert_same(sd.randint(-(2**63), 2**63, 100, seed=1), Portable(1).randint(i, -(2**63), 2**63))
    on_gpu = sd.randint(-(2**63), 2**63, 100, seed=1, profile="h100")
    assert_same(on_gpu, Gpu(1, 0, 100).bits64(i).view(np.int64))


def test_a_gpu_moves_a_bound_that_its_type_would_round_past():
    # 999 rounds to 1000 in bfloat16, so PyTorch draws below 996.
    actual = sd.randint(0, 1000, 5000, seed=1, dtype="bfloat16", profile="h100")
    assert_same(actual, Gpu(1, 0, 5000).randint(positions((5000,)), 0, 996).astype(actual.dtype))


def test_a_gpu_fills_in_memory_order_and_the_others_in_row_major_order():
    for profile in ("portable", "ascend-950", "h100"):
        out = np.empty((30, 20), np.float32).T
        assert sd.rand(out.shape, seed=1, profile=profile, out=out) is out
        in_order = out.T if profile == "h100" else out
        assert_array_equal(in_order.ravel(), sd.rand(600, seed=1, profile=profile))


@pytest.mark.parametrize("profile", ["portable", "h100", "ascend-950"])
def test_a_block_of_2_to_the_40_elements_agrees_with_its_own_parts(profile):
    whole, corner = (2**20, 2**20), np.array([2**19 - 2, 2**20 - 300])

    def draws(shape, origin):
        options = {"seed": 3, "profile": profile, "shard": sd.Shard(whole, origin)}
        dropped = sd.dropout(np.ones(shape, "f4"), 0.5, **options)[0]
        return np.stack([sd.rand(shape, **options), sd.randint(0, 9, shape, **options), dropped])

    block = draws((4, 300), corner)
    assert_array_equal(block[:, 1:3, 7:8], draws((2, 1), corner + np.array([1, 7])))
    assert np.unique(block[0]).size > 1190
    if profile == "portable":
        i = positions((4, 300), sd.Shard(whole, corner))
        assert_array_equal(block[0], Portable(3).rand(i, np.float32))


def test_a_gpu_splits_more_than_2_gib_into_launches():
    count = 2**29 + 3
    first, second = Gpu(1, 0, count // 2), Gpu(1, 0, count - count // 2)
    first = first._replace(offset=Gpu(1, 0, count).increment())
    second = second._replace(offset=first.offset + first.increment())
    actual = sd.rand(10, seed=1, profile="h100", shard=sd.Shard([count], [first.n - 5]))
    i = positions((5,))
    parts = first.rand(i + np.uint64(first.n - 5), np.float32), second.rand(i, np.float32)
    assert_array_equal(actual, np.concatenate(parts))
    assert sd.offset_increment("rand", count, profile="h100") == second.offset + second.increment()
    assert sd.offset_increment("rand", 2**29, profile="h100") == Gpu(1, 0, 2**29).increment()


@pytest.mark.parametrize(
    ("operation", "options", "expected"),
    [
        ("rand", {}, 8),
        ("randn", {"dtype": "float64"}, 12),
        ("randint", {"high": 2**28 - 1}, 8),
        ("randint", {"high": 2**28}, 12),
        ("bernoulli", {"dtype": bool}, 8),
        ("bernoulli_array", {}, 12),
        ("dropout", {"dtype": "float64"}, 8),
        ("dropout_inplace", {"dtype": "float64"}, 12),
    ],
)
def test_offset_increment(operation, options, expected):
    assert sd.offset_increment(operation, (5, 40960), profile="t4", **options) == expected
    assert sd.offset_increment(operation, (5, 40960), profile="portable", **options) == 1


def test_offset_increment_has_the_calls_default_type():
    def increment(dtype):
        return sd.offset_increment("bernoulli", 2**30 + 5, profile="h100", dtype=dtype)

    assert increment(None) == increment(bool) != increment("float32")


def test_shapes_of_every_kind():
    assert sd.rand((), seed=0) == sd.rand(1, seed=0)[0] == sd.rand(np.int64(1), seed=0)[0]
    assert sd.randn((0, 3), seed=0, profile="h100").shape == (0, 3)
    assert sd.bernoulli([[0.0, 1.0]], seed=0).tolist() == [[False, True]]
    assert sd.rand(3, seed=-1).tolist() == sd.rand(3, seed=2**64 - 1).tolist()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sd.rand((2, -1), seed=0), ValueError, "shape is -1"),
        (lambda: sd.rand(2.5, seed=0), TypeError, "shape is 2.5"),
        (lambda: sd.rand(2, seed=0.5), TypeError, "seed"),
        (lambda: sd.rand(2, seed=0, dtype="int32"), TypeError, "dtype is int32"),
        (lambda: sd.rand(2, seed=0, offset=2, profile="h100"), ValueError, "multiple of 4"),
        (lambda: sd.rand(2, seed=0, profile="h101"), ValueError, "rtx-4090"),
        (lambda: sd.rand(2, seed=0, shard=sd.Shard([2], [1])), ValueError, "origin"),
        (lambda: sd.rand(2, seed=0, out=np.empty(3)), ValueError, "out has shape"),
        (lambda: sd.rand(2, seed=0, dtype="f4", out=np.empty(2)), TypeError, "out is float64"),
        (lambda: sd.randn(2, seed=0, std=-1), ValueError, "std is -1"),
        (lambda: sd.randint(3, 3, 2, seed=0), ValueError, "low is 3"),
        (lambda: sd.randint(0, 2.5, 2, seed=0), TypeError, "high is 2.5"),
        (lambda: sd.randint(0, 129, 2, seed=0, dtype="int8"), ValueError, "int8"),
        (lambda: sd.randint(0, 2**25, 2, seed=0, dtype="float32"), ValueError, "float32"),
        (lambda: sd.randint(0, 2, 2, seed=0, dtype="complex64"), TypeError, "complex64"),
        (lambda: sd.bernoulli(math.nan, 2, seed=0), ValueError, "p is nan"),
        (lambda: sd.bernoulli([0.5, 2.0], seed=0), ValueError, "p holds 2"),
        (lambda: sd.bernoulli([0.5, 0.5], 3, seed=0), ValueError, "broadcast"),
        (lambda: sd.offset_increment("poisson", 3, profile="t4"), ValueError, "randn"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
