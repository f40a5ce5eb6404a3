import mmap

import numpy as np
import pytest
import torch
from hypothesis import given

import oracles
import samedice as sd
import strategies
from strategies import from_numpy, to_numpy


@given(strategies.loss_cases())
def test_matches_float64_pytorch(case):
    logits, target, options = case
    loss, grad = oracles.loss_and_grad(oracles.cross_entropy, logits.double(), target, **options)
    if "weight" in options:
        options["weight"] = to_numpy(options["weight"])
    array = to_numpy(logits)
    array.flags.writeable = False

    axis = min(1, logits.dim() - 1)
    result = sd.cross_entropy(array, to_numpy(target), grad=True, class_axis=axis, **options)

    assert result.grad.dtype == array.dtype
    oracles.assert_rounded(from_numpy(result.loss), loss, scale=1 + loss.nan_to_num().abs().max())
    oracles.assert_rounded(from_numpy(result.grad), grad, scale=1)


def test_known_answer_from_lists():
    logits = [[1, 2, 3], [1, 0, -1], [0.5, 0.5, 2]]
    options = {"weight": [0.2, 0.3, 0.5], "label_smoothing": 0.1}
    result = sd.cross_entropy(logits, [2, -100, 0], grad=True, **options)
    assert isinstance(result.loss, float)
    assert result.loss == pytest.approx(0.8486555, abs=1e-7)
    assert result.grad[0] == pytest.approx([0.0526402, 0.1546935, -0.2073336], abs=1e-7)

    with_z = sd.cross_entropy(logits, [2, -100, 0], z_loss=0.5, **options)
    assert with_z.z_loss == pytest.approx(0.5 * (3.4076060**2 + 2.3689811**2) / 2, abs=1e-6)
    assert with_z.loss == pytest.approx(result.loss + with_z.z_loss)
    assert with_z.grad is None


def test_dlpack_arrays():
    logits, target = torch.randn(6, 11).bfloat16(), torch.randint(11, (6,))
    result = sd.cross_entropy(logits, target)
    oracles.assert_rounded(from_numpy(result.loss), oracles.cross_entropy(logits, target))


def test_class_axis_is_found_but_never_guessed():
    logits, target = torch.randn(2, 5, 3).double(), torch.randint(5, (2, 3))
    expected = pytest.approx(float(oracles.cross_entropy(logits, target)))
    assert sd.cross_entropy(logits, target).loss == expected
    assert sd.cross_entropy(logits.mT, target).loss == expected
    with pytest.raises(ValueError, match="class_axis"):
        sd.cross_entropy(np.zeros((2, 3, 3)), target)


def test_rows_further_apart_than_32_bits_reach():
    stride = 2**31 + 8
    reserved = np.frombuffer(mmap.mmap(-1, 2 * (stride + 8)), np.float16)
    logits = np.lib.stride_tricks.as_strided(reserved, (2, 8), (2 * stride, 2))
    logits[:] = np.arange(16).reshape(2, 8) % 5
    far, dense = (sd.cross_entropy(x, [1, 6], grad=True) for x in (logits, logits.copy()))
    assert far.loss == dense.loss
    np.testing.assert_array_equal(far.grad, dense.grad)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("logits", np.zeros((2, 3), np.int64), TypeError),
        ("logits", np.float32(1), ValueError),
        ("target", [0, 3], IndexError),
        ("target", [-1, 0], IndexError),
        ("target", [0, 1, 2], ValueError),
        ("target", np.zeros(2, np.int16), TypeError),
        ("target", [[0], [1, 2]], ValueError),
        ("weight", np.ones(4), ValueError),
        ("ignore_index", 0.5, TypeError),
        ("reduction", "average", ValueError),
        ("label_smoothing", -0.1, ValueError),
        ("z_loss", -1, ValueError),
        ("softcap", 0, ValueError),
        ("logit_scale", float("inf"), ValueError),
        ("divisor", 0, ValueError),
        ("class_axis", 2, IndexError),
    ],
)
def test_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=name):
        sd.cross_entropy(**{"logits": np.zeros((2, 3)), "target": [0, 1], name: value})
