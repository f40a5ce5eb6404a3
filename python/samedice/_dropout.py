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


def dropout_add(
    x: ArrayLike,
    p: float,
    *,
    bias: ArrayLike | None = None,
    residual: ArrayLike | None = None,
    seed: int,
    offset: int = 0,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    out: ArrayLike | None = None,
    shared_axes: int | Sequence[int] = (),
) -> tuple[Array, npt.NDArray[np.uint8]]:
    """Compute `dropout(x + bias) + residual` in one pass, with the mask of that `dropout` call.

    The arithmetic is float32, or float64 if an array is. Only the result is rounded to 16 bits.

    Args:
        x: float32, float16, bfloat16 or float64, with any strides.
        p: The probability of dropping, in [0, 1].
        bias: Added before dropout. It has the type of x, and is broadcast to its shape.
        residual: Added after dropout, and broadcast too. The result has its floating type.
        seed: As in `dropout`.
        offset: As in `dropout`.
        profile: As in `dropout`.
        shard: As in `dropout`. Bias and residual are those of this block.
        out: Where to write: x, residual, or an array that shares no memory with the arguments.
        shared_axes: As in `dropout`.

    Returns:
        The result and the mask, from which `dropout_backward` gives the gradient of x.
    """
    source = _arrays.floating("x", x)
    before = None if bias is None else _arrays.floating("bias", bias)
    after = None if residual is None else _arrays.floating("residual", residual)
    name = profile_name(profile)
    options = _core.DropoutOptions(
        _arguments.probability("p", p),
        name,
        _arguments.axis_bits("shared_axes", shared_axes, source.ndim),
        False,
        *shard_lists(shard),
        *_arguments.seed_and_offset(seed, offset),
        _arrays.storage_offset(x) if before is None else 0,
    )
    if before is not None and not source.flags.forc and _core.Profile.named(name).family == "cuda":
        # A GPU's mask depends on the layout, and that of x + bias has no gaps.
        source = np.array(source, order="C" if 0 in source.strides else "K")
    mask = np.empty(_core.dropout_mask_bytes(source.shape, options), np.uint8)
    result = _arrays.output(out, source, None if after is None else after.dtype)
    _core.dropout_add(source, before, after, result, mask, options)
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
    needed = _core.dropout_mask_bytes(source.shape, options)
    if bits.dtype == np.uint8 and bits.size != needed:  # such as a mask of a byte an element
        raise ValueError(
            f"mask has {bits.size} bytes; for a grad of shape {source.shape} it must have "
            f"{needed}, one bit an element, as dropout returns it"
        )
    _core.dropout_backward(source, bits, result, options)
    return result
