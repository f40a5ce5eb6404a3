"""Hypothesis strategies for tensors and for the options of the loss."""

import ml_dtypes
import torch
from hypothesis import strategies as some

dtypes = some.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64])
words64 = some.integers(0, 2**64 - 1)
probabilities = some.sampled_from([0.1, 0.5, 1.0]) | some.floats(1e-6, 0.99)


@some.composite
def shapes(draw, min_rank=0, max_rank=4):
    shape = draw(some.lists(some.integers(1, 5), min_size=min_rank, max_size=max_rank))
    if shape:
        long_axis = draw(some.integers(0, len(shape) - 1))
        shape[long_axis] = draw(some.sampled_from([0, 1, 7, 16, 33, 127, 128, 300]))
    return tuple(shape)


@some.composite
def laid_out(draw, values):
    """The same values with permuted axes, gaps and an offset. The gaps hold poison."""
    order = draw(some.permutations(range(values.dim())))
    strides, span = [0] * values.dim(), 1
    for axis in order:
        strides[axis] = span * draw(some.sampled_from([1, 1, 1, 2]))
        span = strides[axis] * max(values.shape[axis], 1)
    offset = draw(some.integers(0, 3))
    poison = torch.nan if values.is_floating_point() else 99
    storage = torch.full((offset + span,), poison, dtype=values.dtype)
    return storage.as_strided(values.shape, strides, offset).copy_(values)


def _generator(draw):
    return torch.Generator().manual_seed(draw(some.integers(0, 1000)))


@some.composite
def tensors(draw, shape, dtype):
    return draw(laid_out((3 * torch.randn(shape, generator=_generator(draw))).to(dtype)))


@some.composite
def loss_cases(draw):
    """Logits with the classes on PyTorch's axis, a target, and keyword arguments."""
    random = _generator(draw)
    dtype = draw(dtypes)
    classes = draw(some.integers(1, 40) | some.sampled_from([63, 64, 65, 255, 1000, 2049]))
    rows = draw(some.lists(some.sampled_from([1, 2, 3, 17]), max_size=3))
    logits = draw(tensors((*rows[:1], classes, *rows[1:]), dtype))
    options = {
        "reduction": draw(some.sampled_from(["mean", "sum", "none"])),
        "label_smoothing": draw(some.sampled_from([0.0, 0.0, 0.1, 1.0])),
        "z_loss": draw(some.sampled_from([0.0, 0.0, 0.01])),
        "softcap": draw(some.sampled_from([None, None, 4.0])),
        "logit_scale": draw(some.sampled_from([1.0, 1.0, 0.7])),
        "divisor": draw(some.sampled_from([None, None, 7])),
    }
    if draw(some.booleans()):
        weight = 0.25 + torch.rand(classes, generator=random)
        options["weight"] = draw(laid_out(weight.to(dtype)))

    kind = draw(some.sampled_from([torch.int64, torch.int64, torch.int32, torch.uint8, dtype]))
    if kind.is_floating_point:
        target = torch.randn(logits.shape, generator=random).softmax(min(1, len(rows)))
    else:
        unsigned = kind == torch.uint8
        target = torch.randint(min(classes, 256) if unsigned else classes, rows, generator=random)
        options["ignore_index"] = draw(some.sampled_from([0, 255] if unsigned else [0, -100]))
        target[torch.rand(rows, generator=random) < 0.2] = options["ignore_index"]
    return logits, draw(laid_out(target.to(kind))), options


def to_numpy(tensor):
    """A view with the same strides."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def from_numpy(array):
    array = array[...].copy()
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
