import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

import oracles
import samedice as sd
import strategies
from strategies import from_numpy, to_numpy


def unpack(mask, count):
    return np.unpackbits(mask, bitorder="little")[:count].astype(bool)


@given(some.data(), strategies.shapes(), strategies.dtypes, strategies.probabilities)
def test_matches_the_definition(data, shape, dtype, p):
    seed, offset = data.draw(strategies.words64), data.draw(strategies.words64)
    x, grad = (data.draw(strategies.tensors(shape, dtype)) for _ in range(2))
    array = to_numpy(x)
    array.flags.writeable = False

    out, mask = sd.dropout(array, p, seed=seed, offset=offset)

    oracles.assert_same_bits(from_numpy(out), oracles.portable_dropout(x, p, seed, offset))
    keep = oracles.portable_keep(shape, p, seed, offset).ravel()
    padded = np.concatenate([keep, np.zeros(-keep.size % 128, bool)])
    np.testing.assert_array_equal(mask, np.packbits(padded, bitorder="little"))
    back = sd.dropout_backward(to_numpy(grad), mask, p)
    oracles.assert_same_bits(from_numpy(back), oracles.portable_dropout(grad, p, seed, offset))


def record_field(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = values
    return records["value"]


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda x: x[::-1, ::-2],
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: x.astype(">f4"),
        record_field,
    ],
    ids=["reversed", "broadcast", "byte-swapped", "misaligned"],
)
def test_layouts_that_only_numpy_has(rearrange):
    x = rearrange(np.arange(1, 601, dtype=np.float32).reshape(20, 30))
    expected = np.where(oracles.portable_keep(x.shape, 0.5, 3), 2 * x, 0)
    np.testing.assert_array_equal(sd.dropout(x, 0.5, seed=3)[0], expected)


class OldProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("wrap", [lambda x: x, OldProducer])
def test_dlpack_arrays_are_shared_not_copied(dtype, wrap):
    x = torch.randn(8, 30).to(dtype).t()
    expected = oracles.portable_dropout(x, 0.3, 1)
    oracles.assert_same_bits(from_numpy(sd.dropout(wrap(x), 0.3, seed=1)[0]), expected)
    sd.dropout(wrap(x), 0.3, seed=1, out=wrap(x))
    oracles.assert_same_bits(x, expected)


def test_out_is_returned():
    x = np.ones(100, np.float32)
    out = np.empty(200, np.float32)[::2]
    result, mask = sd.dropout(x, 0.5, seed=1, out=out)
    assert result is out
    assert sd.dropout_backward(x, mask, 0.5, out=x) is x
    np.testing.assert_array_equal(x, 2 * oracles.portable_keep((100,), 0.5, 1))
    np.testing.assert_array_equal(out, x)


def test_shared_axes():
    x = np.ones((5, 7, 9), np.float32)
    out, mask = sd.dropout(x, 0.5, seed=4, shared_axes=-2)
    expected = 2 * x * oracles.portable_keep((5, 1, 9), 0.5, 4)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(sd.dropout_backward(x, mask, 0.5, shared_axes=[1]), expected)


@pytest.mark.parametrize("profile", ["portable", "h100"])
@pytest.mark.parametrize("axis", [0, 1])
def test_shards_join_to_the_whole(profile, axis):
    x = np.ones((4, 64), np.float32)
    halves = []
    for index, half in enumerate(np.split(x, 2, axis)):
        origin = [0, 0]
        origin[axis] = index * half.shape[axis]
        shard = sd.Shard(x.shape, origin)
        halves.append(sd.dropout(half, 0.5, seed=1, profile=profile, shard=shard)[0])
    whole = sd.dropout(x, 0.5, seed=1, profile=profile)[0]
    np.testing.assert_array_equal(np.concatenate(halves, axis), whole)
    assert not np.array_equal(*halves)


def test_replays_the_published_rtx_4080_super_mask():
    x = np.ones(2_097_152, np.float32)
    out, _ = sd.dropout(x, 0.1, seed=1, profile=sd.Profile.cuda(80, 1536))
    dropped = np.flatnonzero(out == 0)
    assert list(dropped[:3]) == [8, 14, 20]
    assert list(dropped[-3:]) == [2097121, 2097140, 2097151]


def test_replay_follows_the_offset_in_the_storage_not_the_address():
    def mask(x):
        return sd.dropout(x, 0.5, seed=1, profile="a100")[1]

    storage = np.ones(1028, np.float32)
    odd_address = np.frombuffer(memoryview(storage)[1:1025], np.float32)
    np.testing.assert_array_equal(mask(odd_address), mask(storage[:1024]))
    np.testing.assert_array_equal(mask(storage[4:]), mask(storage[:1024]))
    np.testing.assert_array_equal(mask(storage[1:1025]), mask(torch.ones(1025)[1:]))
    assert not np.array_equal(mask(storage[1:1025]), mask(storage[:1024]))


def test_portable_selects_and_a_gpu_multiplies():
    x = np.full(64, np.inf, np.float32)
    out, mask = sd.dropout(x, 0.5, seed=1)
    np.testing.assert_array_equal(out, np.where(unpack(mask, 64), np.inf, 0))
    np.testing.assert_array_equal(sd.dropout_backward(x, mask, 0.5), out)
    out, mask = sd.dropout(x, 0.5, seed=1, profile="h100")
    np.testing.assert_array_equal(out, np.where(unpack(mask, 64), np.inf, np.nan))
    np.testing.assert_array_equal(sd.dropout_backward(x, mask, 0.5, profile="h100"), out)


def test_profiles_and_shards_are_values():
    h100 = sd.Profile("NVIDIA H100 80GB HBM3")
    assert h100 == sd.Profile("H100") == pickle.loads(pickle.dumps(h100))
    assert (h100.family, h100.sm_count, h100.threads_per_sm) == ("cuda", 132, 2048)
    assert sd.Profile.cuda(132, 2048, "2.6") != sd.Profile.cuda(132, 2048)
    assert {"portable", "h100"} <= set(sd.Profile.names())
    assert len({sd.Shard([4, 4], [0, 2]), sd.Shard((4, 4), np.array([0, 2]))}) == 1
    with pytest.raises(ValueError, match="origin"):
        sd.Shard((4, 4), (0,))
    with pytest.raises(ValueError, match="sm_count"):
        sd.Profile.cuda(0, 2048)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("x", np.ones(8, np.int32), TypeError),
        ("x", "text", TypeError),
        ("x", torch.ones(8, requires_grad=True), TypeError),
        ("x", torch.ones(8, dtype=torch.complex64).conj().imag, TypeError),
        ("p", 1.5, ValueError),
        ("p", float("nan"), ValueError),
        ("p", "0.5", TypeError),
        ("seed", 2**64, ValueError),
        ("seed", None, TypeError),
        ("offset", -1, ValueError),
        ("profile", "h1000", ValueError),
        ("profile", 3, TypeError),
        ("shard", sd.Shard((10,), (3,)), ValueError),
        ("shard", ((8,), (0,)), TypeError),
        ("shared_axes", (1,), IndexError),
        ("out", np.zeros(9, np.float32), ValueError),
        ("out", np.zeros(8, np.int32), TypeError),
        ("out", np.frombuffer(bytes(32), np.float32), ValueError),
        ("out", [0.0] * 8, TypeError),
    ],
)
def test_bad_argument_is_named_and_nothing_is_written(name, value, error):
    out = np.full(8, 7, np.float32)
    arguments = {"x": np.ones(8, np.float32), "p": 0.5, "seed": 0, "out": out, name: value}
    with pytest.raises(error, match=rf"\b{name}\b"):
        sd.dropout(**arguments)
    assert (out == 7).all()


def test_overlapping_out_is_refused():
    x = np.ones(65, np.float32)
    with pytest.raises(ValueError, match="out"):
        sd.dropout(x[:-1], 0.5, seed=0, out=x[1:])


@pytest.mark.parametrize(
    ("mask", "error"),
    [
        (np.zeros(16, np.uint8), ValueError),
        (np.ones(200, np.uint8), ValueError),
        (np.ones(200, bool), TypeError),
    ],
)
def test_bad_mask_is_named(mask, error):
    with pytest.raises(error, match="mask"):
        sd.dropout_backward(np.ones(200, np.float32), mask, 0.5)
