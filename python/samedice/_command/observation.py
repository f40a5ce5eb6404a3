"""Works out from a dumped output or mask which elements dropout kept."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from samedice._arrays import FLOAT_NAMES, Array
from samedice._command.dumps import MOST_ELEMENTS, Dump

_PADDING_BYTES = 16


@dataclass(frozen=True)
class Observation:
    """Both arrays have the tensor's shape, and `kept` its order in memory."""

    kept: Array
    known: Array
    read_as: Literal["output", "mask", "bits"]
    dtype: str | None = None  # the tensor's, where the dump shows it


def _unpacked(dump: Dump, shape: tuple[int, ...] | None) -> Observation:
    if dump.values.dtype.kind not in "iu":
        raise ValueError(f"the dump holds {dump.dtype}; packed bits must be integers")
    if 8 * dump.values.nbytes > MOST_ELEMENTS:
        raise ValueError(f"the dump has {8 * dump.values.nbytes} bits; at most 2^31 are read")
    data = np.ascontiguousarray(dump.values, dump.values.dtype.newbyteorder("<")).view(np.uint8)
    kept = np.unpackbits(data, bitorder="little").view(np.bool_)
    if shape is None:
        known = np.ones_like(kept)
        # Zeros at the end may be padding.
        tail = known[-8 * _PADDING_BYTES :]
        tail[:] = np.logical_or.accumulate(kept[-tail.size :][::-1])[::-1]
        return Observation(kept, known, "bits")
    count = math.prod(shape)
    if kept.size < count:
        raise ValueError(
            f"the dump is truncated: shape {list(shape)} needs {-(-count // 8)} bytes of packed "
            f"bits, but it has {data.size}"
        )
    if kept.size >= count + 8 * _PADDING_BYTES:
        raise ValueError(
            f"the dump has {data.size} bytes, too many for packed bits of shape {list(shape)}, "
            f"which need {-(-count // 8)} and less than {_PADDING_BYTES} of padding; if it holds "
            "the elements' values, save them with numpy.save"
        )
    return Observation(kept[:count].reshape(shape), np.ones(shape, np.bool_), "bits")


def _is_mask(values: Array) -> bool:
    """Whether it holds 0 and 1 alone, or as bytes 0 and 255."""
    true = 255 if values.dtype == np.uint8 and values.max() == 255 else 1
    return bool(((values == 0) | (values == true)).all())


def _is_packed(dump: Dump, shape: tuple[int, ...] | None) -> bool:
    if dump.values.dtype != np.uint8:
        return False
    if shape is not None:
        return dump.values.size != math.prod(shape)
    return not _is_mask(dump.values)


def _fits_a_narrower_type(values: Array, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        if dtype == "float64":
            return bool((values.astype(np.float32) == values).all())
        if dtype == "float32":
            as_bfloat16 = not (values.astype(np.float32).view(np.uint32) & 0xFFFF).any()
            return as_bfloat16 or bool((values.astype(np.float16) == values).all())
    return False


def _type_shown(dump: Dump) -> str | None:
    """Return an output's type, unless it may be a scaled mask or have been widened for saving."""
    some = dump.values.flat[: 1 << 16]
    some = np.unique(some[np.isfinite(some) & (some != 0)])
    if some.size < 2 or dump.dtype not in FLOAT_NAMES or _fits_a_narrower_type(some, dump.dtype):
        return None
    return dump.dtype


def _elementwise(dump: Dump, shape: tuple[int, ...] | None) -> Observation:
    values = dump.values
    if shape is not None and values.shape != shape:
        if values.size != math.prod(shape) or min(values.ndim, len(shape)) > 1:
            raise ValueError(
                f"the dump has shape {list(values.shape)}, but the tensor has {list(shape)}"
            )
        values = values.reshape(shape)
    if values.dtype.kind != "f":
        if not _is_mask(values):
            raise ValueError(
                f"the dump holds {dump.dtype} values other than 0 and 1, so it is not a mask; if "
                "they are packed bits, pass --packed"
            )
        return Observation(values != 0, np.ones(values.shape, np.bool_), "mask")
    # NaN is what a GPU makes of a dropped infinity, and what a kept NaN stays.
    return Observation(values != 0, ~np.isnan(values), "output", _type_shown(dump))


def observe(
    dump: Dump, input: Dump | None, shape: tuple[int, ...] | None, packed: bool
) -> Observation:
    """Interpret a dump. `input` is dropout's, and `shape` the tensor's, where they were given."""
    if dump.values.size == 0:
        raise ValueError("the dump has no elements")
    if input is not None:
        if input.values.dtype.kind != "f":
            raise ValueError(f"the input holds {input.dtype}; it must be floating")
        if shape is not None and shape != input.values.shape:
            raise ValueError(
                f"--shape is {list(shape)}, but the input has {list(input.values.shape)}"
            )
        shape = input.values.shape
    if packed or _is_packed(dump, shape):
        seen = _unpacked(dump, shape)
    else:
        seen = _elementwise(dump, shape)
    if input is None or seen.read_as != "output":
        return seen
    # An element that was zero already may be either, unless a floating mask says "kept".
    return replace(seen, known=seen.known & ((input.values != 0) | seen.kept))
