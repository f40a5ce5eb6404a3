"""Tensors of more than 2^31 elements. They need 6 GB, so only `make test-large` runs this file."""

import ml_dtypes
import numpy as np
import pytest
import torch

import oracles
import samedice as sd
import stream_models
from test_recordings import confirm, replays

BF16 = ml_dtypes.bfloat16
EDGE = 1 << 31
COUNT = EDGE + (1 << 20)
# The start, both sides of 2^31 bytes and of 2^31 elements, and the end.
PLACES = np.concatenate(
    [np.arange(4096) + at for at in (0, EDGE // 2 - 2048, EDGE - 2048, COUNT - 4096)]
)
INDEX = PLACES.astype(np.uint64)


@pytest.fixture
def values():
    result = sd.rand(COUNT, seed=1, dtype=BF16)
    assert (result[PLACES] == stream_models.Portable(1).rand(INDEX, BF16)).all()
    return result


def portable_keep(p, seed):
    def half(use):
        counter = (PLACES // 8, use << 28, 0, 0)
        slots = oracles.philox_blocks(counter, (seed, 0)).view("<u2")
        return slots[np.arange(PLACES.size), PLACES % 8].astype(np.int64)

    return (half(1) << 16 | half(2)) >= int(p * 2**32)


@pytest.mark.parametrize("profile", ["portable", "h100"])
def test_dropout(values, profile):
    before = values[PLACES].astype(np.float32)
    on_gpu = stream_models.Gpu(2, 0, COUNT).keep(INDEX, 0.5, width=8)
    keep = portable_keep(0.5, 2) if profile == "portable" else on_gpu
    _, mask = sd.dropout(values, 0.5, seed=2, profile=profile, out=values)
    assert (mask[PLACES // 8] >> PLACES % 8 & 1 == keep).all()
    assert (values[PLACES] == 2 * before * keep).all()
    values[PLACES] = 1
    sd.dropout_backward(values, mask, 0.5, profile=profile, out=values)
    assert (values[PLACES] == 2 * keep).all()


def rows_around_the_edge(logits):
    rows, classes = logits.shape
    return [0, EDGE // classes - 1, EDGE // classes, EDGE // classes + 1, rows - 1]


def exact(logits, target, rows):
    x = torch.from_numpy(logits[rows].astype(np.float64)).requires_grad_()
    loss = oracles.cross_entropy(x, torch.from_numpy(target[rows]).long(), reduction="none")
    return loss.detach().numpy(), torch.autograd.grad(loss.sum(), x)[0].numpy()


@pytest.mark.parametrize("classes", [32, 32_000])
def test_loss(values, classes):
    logits = values[: COUNT // classes * classes].reshape(-1, classes)
    target = sd.randint(0, classes, len(logits), seed=3, dtype="int32")
    rows = rows_around_the_edge(logits)
    loss = sd.cross_entropy(logits, target, reduction="none").loss
    np.testing.assert_allclose(loss[rows], exact(logits, target, rows)[0], rtol=2e-6)


def test_gradient():
    # Rows that overlap, so that only the gradient takes memory.
    line = sd.randn(100_000, seed=1, dtype=BF16)
    logits = np.lib.stride_tricks.sliding_window_view(line, 32_000)
    target = sd.randint(0, 32_000, len(logits), seed=3)
    rows = rows_around_the_edge(logits)
    grad = sd.cross_entropy(logits, target, reduction="sum", grad=True).grad[rows]
    np.testing.assert_allclose(grad.astype(np.float64), exact(logits, target, rows)[1], rtol=2**-8)


def test_one_row_with_its_target_past_the_edge():
    logits = np.ones(COUNT, BF16)
    logits[-5] = 20
    expected = np.log(np.exp(20) + (COUNT - 1) * np.e) - 20
    assert sd.cross_entropy(logits, COUNT - 5).loss == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(("recording", "rule"), replays(large=True))
def test_recording(recording, rule):
    assert confirm.faults(recording, rule) == []
