"""Checks of plain arguments, shared by the NumPy and PyTorch functions.

torch.compile traces these, so they stay with comparisons and builtins.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

INT64_LIMIT = 1 << 63
UINT64_LIMIT = 1 << 64


def integer(name: str, value: Any, low: int = -INT64_LIMIT, limit: int = INT64_LIMIT) -> int:
    """Return `value` as an int in [low, limit)."""
    if isinstance(value, int):
        result = value
    else:
        try:
            result = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} is {value!r}; it must be an integer") from None
    if not low <= result < limit:
        raise ValueError(f"{name} is {result}; it must be from {low} to {limit - 1}")
    return result


def integers(
    name: str, values: Any, low: int = -INT64_LIMIT, limit: int = INT64_LIMIT
) -> tuple[int, ...]:
    """Return a sequence of integers in [low, limit) as a tuple."""
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} is {values!r}; it must be a sequence of integers")
    return tuple(integer(f"an entry of {name}", value, low, limit) for value in values)


def number(name: str, value: Any) -> float:
    """Return a real number of any kind as a float."""
    if isinstance(value, (float, int)):  # an older torch.compile cannot trace a union
        return float(value)
    if getattr(value, "requires_grad", False):
        raise TypeError(
            f"{name} is a tensor that requires a gradient, which it would not get; it must be a "
            "number. To learn a scale, multiply the input by it."
        )
    if not isinstance(value, (str, bytes)):
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            pass
    raise TypeError(f"{name} is {value!r}; it must be a number")


def probability(name: str, value: Any) -> float:
    """Return a number in [0, 1]."""
    result = number(name, value)
    if not 0 <= result <= 1:
        raise ValueError(f"{name} is {result}; it must be between 0 and 1")
    return result


def positive(name: str, value: Any) -> float:
    """Return a finite number above 0."""
    result = number(name, value)
    if not 0 < result < math.inf:
        raise ValueError(f"{name} is {result}; it must be finite and above 0")
    return result


def seed_and_offset(seed: Any, offset: Any) -> tuple[int, int]:
    """Return both as unsigned 64-bit numbers. A negative seed wraps, as in `torch.manual_seed`."""
    key = integer("seed", seed, limit=UINT64_LIMIT)
    return (key + UINT64_LIMIT if key < 0 else key), integer("offset", offset, 0, UINT64_LIMIT)


def axis(name: str, value: Any, rank: int) -> int:
    """Return an axis of an array with `rank` dimensions, counted from the front."""
    index = integer(name, value)
    if not -rank <= index < rank:
        raise IndexError(f"{name} names axis {index}, but the array has {rank} dimensions")
    return index % rank


def axis_bits(name: str, axes: Any, rank: int) -> int:
    """Return a number whose bit k is set for each axis k, given one axis or several."""
    bits = 0
    for value in axes if hasattr(axes, "__len__") else (axes,):
        bits |= 1 << axis(name, value, rank)
    return bits


class LossOptions(NamedTuple):
    """The options of the loss that are not arrays, in the order of `_core.CrossEntropyOptions`."""

    ignore_index: int
    reduction: str
    label_smoothing: float
    z_loss: float
    logit_scale: float
    softcap: float | None


def loss_options(
    ignore_index: Any,
    reduction: Any,
    label_smoothing: Any,
    z_loss: Any,
    logit_scale: Any,
    softcap: Any,
) -> LossOptions:
    """Check and gather the options of the loss."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}; it must be 'mean', 'sum' or 'none'")
    z_factor = number("z_loss", z_loss)
    if not 0 <= z_factor < math.inf:
        raise ValueError(f"z_loss is {z_factor}; it must be finite and at least 0")
    return LossOptions(
        integer("ignore_index", ignore_index),
        reduction,
        probability("label_smoothing", label_smoothing),
        z_factor,
        positive("logit_scale", logit_scale),
        None if softcap is None else positive("softcap", softcap),
    )
