"""Random arrays."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from samedice import _arguments, _arrays, _core, _distributions
from samedice._arrays import Array, ArrayLike
from samedice._distributions import Draw
from samedice._profile import Profile, Shard, profile_name, shard_lists

Shape = int | Sequence[int]
Operation = Literal[
    "dropout",
    "dropout_inplace",
    "rand",
    "randn",
    "randint",
    "bernoulli",
    "bernoulli_array",
    "exponential",
    "multinomial",
    "randperm",
]


def _shape(shape: Any) -> tuple[int, ...]:
    single = isinstance(shape, int | np.integer)
    return _arguments.integers("shape", (shape,) if single else shape, 0)


def _output(shape: Any, dtype: Any, default: str, out: ArrayLike | None) -> Array:
    sizes = _shape(shape)
    wanted = _arrays.dtype("dtype", default if dtype is None else dtype)
    if out is None:
        return np.empty(sizes, wanted)
    result = _arrays.output(out, np.empty(0))
    if result.shape != sizes:
        raise ValueError(f"out has shape {result.shape}; it must be {sizes}, like shape")
    if dtype is not None and result.dtype != wanted:
        raise TypeError(f"out is {result.dtype}; it must be {wanted}, like dtype")
    return result


def _fill(
    draw: Draw, out: Array, seed: int, offset: int, profile: str | Profile, shard: Shard | None
) -> int:
    """Draw into an array of any type, and return the offset's increment."""
    name = profile_name(profile)
    global_shape, origin = shard_lists(shard)
    position = _arguments.seed_and_offset(seed, offset)
    options = _core.RandomOptions(name, global_shape, origin, *position)
    drawn_as = draw.storage_type(out.dtype.name, name, global_shape or out.shape)
    if drawn_as == out.dtype.name:
        return draw.into(out, options)
    if out.dtype == np.bool_:
        return draw.into(out.view(np.uint8), options)
    wider = np.empty_like(out, drawn_as)
    increment = draw.into(wider, options)
    out[...] = wider
    return increment


def rand(
    shape: Shape,
    *,
    seed: int,
    offset: int = 0,
    dtype: npt.DTypeLike | None = None,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    low: float = 0.0,
    high: float = 1.0,
    out: ArrayLike | None = None,
) -> Array:
    """Draw uniform numbers in [low, high). No type rounds up to `high`.

    Args:
        shape: The result's shape; with `shard`, that of the block.
        seed: 64 bits.
        offset: 64 bits. In a portable profile every offset gives independent numbers, so count the
            calls. In a device's profile it is that device's offset: see `offset_increment`.
        dtype: float32 (the default), float16, bfloat16 or float64.
        profile: Whose random numbers to draw: "portable", or a device's, such as "h100".
        shard: The place of the result in a larger array, whose numbers it then gets a part of.
        low: The lower bound.
        high: The upper bound. In a GPU's profile the bounds replay `Tensor.uniform_`.
        out: Where to write: an array of that shape, with any strides. It sets the default type.
    """
    result = _output(shape, dtype, "float32", out)
    _fill(_distributions.Uniform(low, high), result, seed, offset, profile, shard)
    return result


def randn(
    shape: Shape,
    *,
    seed: int,
    offset: int = 0,
    dtype: npt.DTypeLike | None = None,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    mean: float = 0.0,
    std: float = 1.0,
    out: ArrayLike | None = None,
) -> Array:
    """Draw normal numbers with this mean and standard deviation. See `rand` for the rest.

    A portable profile gives the same bits on every machine. A GPU's profile is within 1e-5 standard
    deviations of the GPU, whose sine and cosine are approximate.
    """
    result = _output(shape, dtype, "float32", out)
    _fill(_distributions.Normal(mean, std), result, seed, offset, profile, shard)
    return result


def randint(
    low: int,
    high: int,
    shape: Shape,
    *,
    seed: int,
    offset: int = 0,
    dtype: npt.DTypeLike | None = None,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Draw integers in [low, high), as int64 or any type that holds them. See `rand` for the rest.

    A portable profile is unbiased to 2^-32. A GPU's profile has PyTorch's modulo bias.
    """
    result = _output(shape, dtype, "int64", out)
    _fill(_distributions.Integers(low, high), result, seed, offset, profile, shard)
    return result


def bernoulli(
    p: float | ArrayLike,
    shape: Shape | None = None,
    *,
    seed: int,
    offset: int = 0,
    dtype: npt.DTypeLike | None = None,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Draw 1 with probability p, and otherwise 0, as bool or any type. See `rand` for the rest.

    `p` is a number, or a floating array that broadcasts to `shape`, which defaults to its own. In
    a GPU's profile the two draw different numbers, as `bernoulli_(0.5)` and `bernoulli(tensor)` do.
    """
    draw: Draw
    if isinstance(p, np.generic) or not (isinstance(p, list | tuple) or hasattr(p, "shape")):
        result = _output(() if shape is None else shape, dtype, "bool", out)
        draw = _distributions.Bernoulli(p)
    else:
        each = _arrays.floating("p", p)
        result = _output(each.shape if shape is None else shape, dtype, "bool", out)
        try:
            draw = _distributions.BernoulliEach(np.broadcast_to(each, result.shape))
        except ValueError:
            message = f"p has shape {each.shape}; it must broadcast to {result.shape}"
            raise ValueError(message) from None
    _fill(draw, result, seed, offset, profile, shard)
    return result


def exponential(
    shape: Shape,
    lambd: float = 1.0,
    *,
    seed: int,
    offset: int = 0,
    dtype: npt.DTypeLike | None = None,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Draw exponential numbers with mean 1 / lambd. See `rand` for the rest.

    A GPU's profile is within about 1e-7 of the GPU, whose logarithm is approximate.
    """
    result = _output(shape, dtype, "float32", out)
    _fill(_distributions.Exponential(lambd), result, seed, offset, profile, shard)
    return result


def multinomial(
    input: ArrayLike,
    num_samples: int,
    replacement: bool = False,
    *,
    seed: int,
    offset: int = 0,
    profile: str | Profile = "portable",
    shard: Shard | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Draw class numbers in proportion to each row's weights, like `torch.multinomial`.

    The weights are finite, at least 0, and not all 0 in a row. Without replacement, classes of
    weight 0 come last. `shard` places the input, and holds whole rows. See `rand` for the rest.
    """
    weights = _arrays.floating("input", input)
    shape = _distributions.multinomial_shape(weights.shape, num_samples, replacement)
    result = _output(shape, None, "int64", out)
    draw = _distributions.Multinomial(weights, weights.size, shape[-1], replacement)
    _fill(draw, result, seed, offset, profile, shard)
    return result


def randperm(
    n: int,
    *,
    seed: int,
    offset: int = 0,
    dtype: npt.DTypeLike | None = None,
    profile: str | Profile = "portable",
    out: ArrayLike | None = None,
) -> Array:
    """Draw the numbers below n in random order, as int64 or any type that holds them.

    See `rand` for the rest.
    """
    draw = _distributions.Permutation(n)
    result = _output(draw.n, dtype, "int64", out)
    _fill(draw, result, seed, offset, profile, None)
    return result


def offset_increment(
    operation: Operation,
    shape: Shape,
    *,
    profile: str | Profile,
    dtype: npt.DTypeLike | None = None,
    low: int = 0,
    high: int = 2,
    safe: bool = False,
) -> int:
    """Return how far one call moves the offset: 1 in a portable profile, else as on the device.

    Args:
        operation: "rand", "randn", "randint", "bernoulli", "bernoulli_array" (with an array of
            probabilities), "exponential", "multinomial" (without replacement, for weights of this
            shape), "randperm", "dropout" (with p strictly between 0 and 1) or "dropout_inplace".
        shape: The shape of the whole array.
        profile: As in the call.
        dtype: As in the call, with the same default; float32 for dropout.
        low: As in the call of `randint`.
        high: As in the call of `randint`.
        safe: Return enough that the next call reuses no random word. A device's dropout can add
            less than that, and its next mask then repeats a part of this one.
    """
    count = _arguments.integer("the number of elements", math.prod(_shape(shape)))
    usual = {"randint": "int64", "bernoulli": "bool", "bernoulli_array": "bool"}.get(
        operation, "float32"
    )
    # An empty block of the array costs nothing, and moves the offset as the whole would.
    nothing = _output(0, dtype, usual, None)
    if operation in ("dropout", "dropout_inplace"):
        options = _core.DropoutOptions(0.5, profile_name(profile), 0, operation != "dropout")
        layout = _core.Layout(nothing.dtype.name, (count,), (1,))
        increment = _core.dropout_safe_increment if safe else _core.dropout_offset_increment
        return increment(layout, options)
    if operation == "randperm":
        return _core.randperm_increment(count, profile_name(profile))
    draws: dict[str, Draw] = {
        "rand": _distributions.Uniform(0, 1),
        "randn": _distributions.Normal(0, 1),
        "randint": _distributions.Integers(low, high),
        "bernoulli": _distributions.Bernoulli(0.5),
        "bernoulli_array": _distributions.BernoulliEach(np.empty(0)),
        "exponential": _distributions.Exponential(1),
        "multinomial": _distributions.Exponential(1),
    }
    if operation not in draws:
        known = ", ".join([*draws, "randperm", "dropout", "dropout_inplace"])
        raise ValueError(f"operation is {operation!r}; it must be one of {known}")
    return _fill(draws[operation], nothing, 0, 0, profile, Shard((count,), (0,)))
