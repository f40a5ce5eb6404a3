"""Works out from a dumped output or mask which elements dropout kept."""

import math
from dataclasses import dataclass

import numpy as np

from samedice._arrays import FLOAT_NAMES, Array
from samedice._command.dumps import MOST_ELEMENTS, Dump

_PADDING_BYTES = 16


@dataclass(frozen=True)
class Observation:
    """Both arrays have the tensor's shape, and `kept` its order in memory."""

    kept: Array
    known: Array
    dtype: str | None  # the tensor's, where the dump shows it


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
        return Observation(kept, known, None)
    count = math.prod(shape)
    if kept.size < count:
        raise ValueError(
            f"the dump is truncated: shape {list(shape)} needs {-(-count // 8)} bytes of packed "
            f"bits, but it has {data.size}"
        )
    if kept.size >= count + 8 * _PADDING_BYTES:
        raise ValueError(
            f"the dump has {data.size} bytes, too many for packed bits of shape {list(shape)}, "
            f"which need {-(-count // 8)} and less than {_PADDING_BYTES} of padding"
        )
    return Observation(kept[:count].reshape(shape), np.ones(shape, np.bool_), None)


def _is_packed(dump: Dump, shape: tuple[int, ...] | None) -> bool:
    if dump.values.dtype != np.uint8:
        return False
    if shape is not None:
        return dump.values.size != math.prod(shape)
    return bool(dump.values.max() > 1)


def _elementwise(dump: Dump, shape: tuple[int, ...] | None) -> Observation:
    values = dump.values
    if shape is not None and values.shape != shape:
        if values.size != math.prod(shape) or min(values.ndim, len(shape)) > 1:
            raise ValueError(
                f"the dump has shape {list(values.shape)}, but the tensor has {list(shape)}"
            )
        values = values.reshape(shape)
    if dump.dtype not in FLOAT_NAMES:
        if ((values != 0) & (values != 1)).any():
            raise ValueError(
                f"the dump holds {dump.dtype} values other than 0 and 1, so it is not a mask; if "
                "they are packed bits, pass --packed"
            )
        return Observation(values != 0, np.ones(values.shape, np.bool_), None)
    # A mask that was converted to a floating type says nothing about the tensor's type.
    is_mask = bool(((values == 0) | (values == 1)).all())
    # NaN is what a GPU makes of a dropped infinity, and what a kept NaN stays.
    return Observation(values != 0, ~np.isnan(values), None if is_mask else dump.dtype)


def observe(
    dump: Dump, input: Dump | None, shape: tuple[int, ...] | None, packed: bool
) -> Observation:
    """Interpret a dump. `input` is dropout's, and `shape` the tensor's, where they were given."""
    if dump.values.size == 0:
        raise ValueError("the dump has no elements")
    if input is not None:
        if input.dtype not in FLOAT_NAMES:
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
    if input is None:
        return seen
    # An element that was zero already may be either, unless the dump is a mask that says "kept".
    is_output = dump.dtype in FLOAT_NAMES
    known = seen.known & ((input.values != 0) | seen.kept) if is_output else seen.known
    return Observation(seen.kept, known, seen.dtype)
