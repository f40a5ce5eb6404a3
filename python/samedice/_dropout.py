"""Dropout on NumPy and DLPack arrays."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from samedice import _arguments, _arrays, _core
from samedice._arrays import Array, ArrayLike
from samedice._profile import Profile, Shard, profile_name, shard_lists


def dropout(
    x: ArrayLike,
    p: float,
    *,
    seed: int,
    offset: int = 0,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    out: ArrayLike | None = None,
    shared_axes: int | Sequence[int] = (),
    bernoulli_noise: bool = False,
) -> tuple[Array, npt.NDArray[np.uint8]]:
    """Zero each element with probability p, and scale the others by 1 / (1 - p).

    Args:
        x: float32, float16, bfloat16 or float64, with any strides.
        p: The probability of dropping, in [0, 1].
        seed: 64 bits.
        offset: 64 bits. In a portable profile every offset gives an independent mask, so count the
            calls. In a device's profile it is that device's offset, a multiple of 4.
        profile: Whose random numbers to draw: "portable", or a device's, such as "h100".
        shard: The place of x in a larger array, whose mask it then gets a part of.
        out: Where to write: x itself, or an array of its shape that shares no memory with it.
        shared_axes: Axes along which one decision serves all elements.
        bernoulli_noise: In a GPU's profile, replay PyTorch's `inplace=True`, which draws other
            numbers than its usual kernel.

    Returns:
        The result, as a NumPy array, and the mask: 16 * ceil(n / 128) bytes, where bit i % 8 of
        byte i // 8 is 1 if element i, in row-major order, was kept. Shared axes count as size 1.
    """
    source = _arrays.floating("x", x)
    options = _core.DropoutOptions(
        _arguments.probability("p", p),
        profile_name(profile),
        _arguments.axis_bits("shared_axes", shared_axes, source.ndim),
        bool(bernoulli_noise),
        *shard_lists(shard),
        *_arguments.seed_and_offset(seed, offset),
        0 if profile == "portable" else _arrays.storage_offset(x),
    )
    mask = np.empty(_core.dropout_mask_bytes(source.shape, options), np.uint8)
    result = _arrays.output(out, source)
    _core.dropout(source, result, mask, options)
    return result, mask


def dropout_backward(
    grad: ArrayLike,
    mask: ArrayLike,
    p: float,
    *,
    profile: str | Profile = "portable",
    out: ArrayLike | None = None,
    shared_axes: int | Sequence[int] = (),
    bernoulli_noise: bool = False,
) -> Array:
    """Turn the gradient of dropout's result into that of its input.

    Args:
        grad: The gradient of the result.
        mask: The mask that `dropout` returned.
        p: As in the forward call.
        profile: As in the forward call.
        out: Where to write: grad itself, or an array of its shape that shares no memory with it.
        shared_axes: As in the forward call.
        bernoulli_noise: As in the forward call.

    Returns:
        The gradient of the input, as a NumPy array.
    """
    source = _arrays.floating("grad", grad)
    options = _core.DropoutOptions(
        _arguments.probability("p", p),
        profile_name(profile),
        _arguments.axis_bits("shared_axes", shared_axes, source.ndim),
        bool(bernoulli_noise),
    )
    result = _arrays.output(out, source)
    bits = np.ascontiguousarray(_arrays.readable("mask", mask))
    _core.dropout_backward(source, bits, result, options)
    return result
