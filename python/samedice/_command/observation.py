"""Works out from a dumped output or mask which elements dropout kept."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from samedice._arrays import FLOAT_NAMES, Array
from samedice._command.dumps import MOST_ELEMENTS, Dump, as_16_bit_floats

_PADDING_BYTES = 16


@dataclass(frozen=True)
class Observation:
    """Both arrays have the tensor's shape, and `kept` its order in memory."""

    kept: Array
    known: Array
    read_as: Literal["output", "mask", "bits"]
    dtype: str | None = None  # the tensor's, where the dump shows it
    guess: str | None = None  # says how a dump of unknown type was read, and which flag settles it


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
            "the elements' values, name their type with --dtype"
        )
    return Observation(kept[:count].reshape(shape), np.ones(shape, np.bool_), "bits")


def _is_mask(values: Array) -> bool:
    """Whether it holds 0 and 1 alone, or as bytes 0 and 255."""
    if not np.isin(values.flat[:4096], (0, 1, 255)).all():  # spares reading a large file
        return False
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
    if some.size < 2 or dump.dtype not in FLOAT_NAMES or dump.form == "text":
        return None
    return None if _fits_a_narrower_type(some, dump.dtype) else dump.dtype


def _elementwise(dump: Dump, shape: tuple[int, ...] | None) -> Observation:
    values = dump.values
    if shape is not None and values.shape != shape:
        # Text has at most two axes.
        flattened = min(values.ndim, len(shape)) <= 1 or (dump.form == "text" and len(shape) > 2)
        if values.size != math.prod(shape) or not flattened:
            raise ValueError(
                f"the dump has shape {list(values.shape)}, but the tensor has {list(shape)}"
            )
        values = values.reshape(shape)
    if values.dtype.kind != "f":
        if not _is_mask(values):
            raise ValueError(
                f"the dump holds {dump.dtype} values other than 0 and 1, so it is not a mask; if "
                "they are packed bits, pass --packed, and otherwise save them as a floating type"
            )
        return Observation(values != 0, np.ones(values.shape, np.bool_), "mask")
    # NaN is what a GPU makes of a dropped infinity, and what a kept NaN stays.
    return Observation(values != 0, ~np.isnan(values), "output", _type_shown(dump))


def _interpreted(dump: Dump, shape: tuple[int, ...] | None, packed: bool) -> Observation:
    if packed:
        return _unpacked(dump, shape)
    if dump.dtype in ("int16", "uint16") and not _is_mask(dump.values):
        guess = f"holds {dump.dtype}, which was read as bfloat16; pass --dtype bfloat16 or float16"
        seen = _elementwise(as_16_bit_floats(dump, "bfloat16"), shape)
        return replace(seen, dtype=None, guess=guess)
    bits = _is_packed(dump, shape)
    seen = _unpacked(dump, shape) if bits else _elementwise(dump, shape)
    if dump.form != "raw" or shape is not None:  # a shape confirms the size of an element
        return seen
    guess = (
        f"is raw data of unknown type, and was read as {'packed bits' if bits else 'a byte mask'}; "
        "pass --dtype with the type of its values, or --packed for one bit an element"
    )
    return replace(seen, guess=guess)


def observe(
    dump: Dump, input: Dump | None, shape: tuple[int, ...] | None, packed: bool
) -> Observation:
    """Interpret a dump. `input` is dropout's, and `shape` the tensor's, where they were given."""
    if dump.values.size == 0:
        raise ValueError("the dump has no elements")
    if input is None:
        return _interpreted(dump, shape, packed)
    if input.values.dtype.kind != "f":
        raise ValueError(
            f"the input holds {input.dtype}; it must be floating, or 16-bit floats named by --dtype"
        )
    given = input.values
    if given.ndim == 1 and shape is None and given.size == dump.values.size:
        shape = dump.values.shape
    if shape is not None and given.ndim == 1 and given.size == math.prod(shape):
        given = given.reshape(shape)
    if shape is not None and shape != given.shape:
        raise ValueError(f"--shape is {list(shape)}, but the input has {list(given.shape)}")
    seen = _interpreted(dump, given.shape, packed)
    if seen.read_as != "output":
        return seen
    # An element that was zero already may be either, unless a floating mask says "kept".
    return replace(seen, known=seen.known & ((given != 0) | seen.kept))
