"""Reads one tensor from a file that someone else wrote. Nothing here can run code from the file."""

import io
import itertools
import json
import math
import os
import pickle
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

import numpy as np

from samedice._arrays import Array
from samedice._command.tables import read_table

_T = TypeVar("_T")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
FORMAT_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")
# A search takes several bytes of memory for each element, and a small file can claim any number.
MOST_ELEMENTS = 1 << 31
_MOST_TORCH_BYTES = 16 << 30
_MOST_HEADER_BYTES = 100_000_000  # as in the safetensors library
_MOST_ENTRIES = 1_000_000
_MOST_TEXT_BYTES = 2 << 30
_UTF_16 = re.compile(rb"\xff\xfe([\s -~]\0){8}|\xfe\xff(\0[\s -~]){8}")


@dataclass(frozen=True)
class Dump:
    """A tensor. bfloat16 values are held as float32.

    Text does not say its type, and a raw file not even its values: it is held as bytes.
    """

    values: Array
    dtype: str
    form: Literal["typed", "text", "raw"] = "typed"


class _Unusable(Exception):
    """Says what is wrong with a file, whose name is added later."""


def _check_shape(shape: Sequence[int]) -> None:
    if len(shape) > 32:
        raise _Unusable(f"holds a tensor of {len(shape)} dimensions; at most 32 are read")
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise _Unusable(f"holds a tensor of shape {list(shape)}; at most 2^31 elements are read")


def _viewed(data: Array, dtype: str) -> Dump:
    """Take the bits of little-endian data for another type."""
    if dtype == "bfloat16":
        return Dump((data.view("<u2").astype(np.uint32) << np.uint32(16)).view(np.float32), dtype)
    return Dump(data.view(dtype), np.dtype(dtype).name)


def _item_bytes(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def _from_file(file: IO[bytes], dtype: str, shape: list[int], order: Any = "C") -> Dump:
    """`dtype` is NumPy's code, or "bfloat16"."""
    _check_shape(shape)
    needed, start = math.prod(shape) * _item_bytes(dtype), file.tell()
    if isinstance(file, io.BufferedReader) and 0 < needed <= _size(file) - start:
        # Mapped, so that what is refused later for its size has not been read.
        data = np.asarray(np.memmap(file, np.uint8, "r", start, needed))
        file.seek(start + needed)
    else:
        data = np.frombuffer(file.read(needed), np.uint8)
    if len(data) < needed:
        raise _Unusable(f"is truncated: shape {shape} needs {needed} bytes, but {len(data)} follow")
    flat = _viewed(data, dtype)
    return replace(flat, values=flat.values.reshape(shape, order=order))


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _choose(tensors: Mapping[str, _T], key: str | None) -> _T:
    if key is None and len(tensors) == 1:
        return next(iter(tensors.values()))
    if key is not None and key in tensors:
        return tensors[key]
    if not tensors:
        raise _Unusable("holds no tensor")
    problem = "holds several tensors" if key is None else f"has no tensor named {key!r}"
    names = ", ".join(list(tensors)[:20]) + (", ..." if len(tensors) > 20 else "")
    raise _Unusable(f"{problem}; choose one with --key (or --input-key): {names}")


def _npy(file: IO[bytes]) -> Dump:
    formats = np.lib.format
    try:
        first = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
    except Exception as error:  # NumPy's parser lets many kinds through
        raise _Unusable(f"has a truncated or damaged .npy header: {error}") from None
    if dtype.hasobject:
        raise _Unusable("holds pickled Python objects, which could run code; save a plain array")
    # That is how ml_dtypes saves it.
    bfloat16 = dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names
    if not (bfloat16 or dtype.kind in "biuf"):
        raise _Unusable(f"holds {dtype}; it must hold real numbers or booleans")
    if min(shape, default=0) < 0:
        raise _Unusable(f"has a damaged .npy header: the shape is {shape}")
    code = "bfloat16" if bfloat16 else dtype.str
    dump = _from_file(file, code, list(shape), "F" if fortran else "C")
    if file.read(1):
        raise _Unusable(
            f"is longer than its shape {list(shape)} needs: it holds several arrays, or is "
            "damaged, as by a copy in text mode"
        )
    return dump


_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "BF16": "bfloat16",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


def _safetensors(file: IO[bytes], key: str | None) -> Dump:
    """Read the format directly: its library is no dependency, and gives NumPy no bfloat16."""
    size = _size(file)
    start = 8 + int.from_bytes(file.read(8), "little")
    if start > size:
        raise _Unusable(f"is truncated: its header needs {start} bytes, but it has {size}")
    if start > _MOST_HEADER_BYTES:
        raise _Unusable(f"has a safetensors header of {start} bytes; at most 100 MB are read")
    try:
        header = json.loads(file.read(start - 8))
        header.pop("__metadata__", None)
        entry = _choose(header, key)
        dtype, shape = str(entry["dtype"]), list(entry["shape"])
        begin, end = entry["data_offsets"]
        if not all(type(number) is int and number >= 0 for number in (*shape, begin, end - begin)):
            raise ValueError("a size is not a whole number")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise _Unusable(f"has a damaged safetensors header: {error!r}") from None
    if dtype not in _SAFETENSORS_TYPES:
        raise _Unusable(f"holds {dtype}; it must hold one of {', '.join(_SAFETENSORS_TYPES)}")
    if start + end > size:
        raise _Unusable(f"is truncated: the tensor ends at byte {start + end}, but it has {size}")
    code = _SAFETENSORS_TYPES[dtype]
    if end - begin != math.prod(shape) * _item_bytes(code):
        raise _Unusable(f"has a damaged safetensors header: {dtype} {shape} in {end - begin} bytes")
    file.seek(start + begin)
    return _from_file(file, code, shape)


def _entries(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, Mapping | list | tuple) and depth < 4:
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(each, f"{name}.{key}" if name else str(key), depth + 1)


class _Skipped:
    """Stands for every class and function that a PyTorch file names, so that none of them runs."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _torch(file: IO[bytes], key: str | None, zipped: bool = False) -> Dump:
    try:
        import torch  # noqa: PLC0415 (optional, and slow)
    except ImportError:
        raise _Unusable("is a PyTorch file, which needs: pip install torch") from None
    if torch.__version__ < "2.6":  # compares as versions
        raise _Unusable("needs PyTorch 2.6 or later: older ones can be made to run a file's code")
    if (size := _size(file)) > _MOST_TORCH_BYTES:
        raise _Unusable(f"has {size} bytes; a PyTorch file may have at most 16 GiB")
    try:
        others = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipped else []
        file.seek(0)
        with (
            warnings.catch_warnings(),
            torch.serialization.safe_globals([(_Skipped, name) for name in others]),
        ):
            warnings.simplefilter("ignore")
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise nearly anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            problem = "holds pickled Python objects, which could run code; save plain tensors"
        elif "not in the zipfile format" in str(error):
            problem = "is truncated, or is not in the format of torch.save since PyTorch 1.6"
        elif "Unsupported operand" in str(error):
            problem = "is truncated or damaged, or has a pickle_protocol that is not safe to load"
        else:
            reason = (str(error) or type(error).__name__).splitlines()[0].split(". ")[0]
            problem = f"is truncated or damaged, or is not from torch.save: {reason}"
        raise _Unusable(problem) from None
    # A pickle can name one list many times, so a small file can hold 10^12 entries.
    entries = list(itertools.islice(_entries(loaded), _MOST_ENTRIES + 1))
    if len(entries) > _MOST_ENTRIES:
        raise _Unusable("holds more than a million entries; save the tensor by itself")
    tensors = {name: value for name, value in entries if isinstance(value, torch.Tensor)}
    if others and not tensors:
        raise _Unusable("holds pickled Python objects, which could run code; save plain tensors")
    tensor = _choose(tensors, None if "" in tensors else key).detach()
    try:
        _check_shape(tensor.shape)
        if tensor.is_complex():
            raise TypeError("it is complex")
        values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise _Unusable(f"holds no dense tensor of real numbers or booleans: {error}") from None
    return Dump(values, str(tensor.dtype).removeprefix("torch."))


def _zip(file: IO[bytes], key: str | None) -> Dump:
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            arrays = {name.removesuffix(".npy"): name for name in names if name.endswith(".npy")}
            if arrays:
                with archive.open(_choose(arrays, key)) as member:
                    return _npy(member)
            if not any(name.endswith("data.pkl") for name in names):
                raise _Unusable("is an archive from neither numpy.savez nor torch.save; unpack it")
            if (size := sum(each.file_size for each in archive.infolist())) > _MOST_TORCH_BYTES:
                raise _Unusable(f"unpacks to {size} bytes; a PyTorch file may have at most 16 GiB")
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise _Unusable(f"is a truncated or damaged archive: {error}") from None
    file.seek(0)
    return _torch(file, key, zipped=True)


def _is_text(head: bytes) -> bool:
    """Packed bits and raw numbers practically never start with so many printable bytes."""
    printable = len(re.findall(rb"[\s -~]", head))
    return printable >= max(32, len(head) * 3 // 4) and not re.search(rb"[\0-\x08\x0e-\x1f]", head)


def _text(file: IO[bytes], head: bytes) -> Dump:
    if (size := _size(file)) > _MOST_TEXT_BYTES:
        raise _Unusable(f"is text of {size} bytes; at most 2 GiB are read, so use numpy.save")
    try:
        with io.TextIOWrapper(file, "utf-8-sig", errors="replace") as text:
            return Dump(read_table(text), "float64", "text")
    except ValueError as error:
        reason = str(error).partition("; use `usecols`")[0]
        raise _Unusable(
            f"is text, which starts {head[:32]!r}, but no table of numbers: {reason}"
        ) from None


def _raw(file: IO[bytes], dtype: str | None) -> Dump:
    if dtype is None:
        return replace(_from_file(file, "u1", [_size(file)]), form="raw")
    count, rest = divmod(_size(file), _item_bytes(dtype))
    if rest:
        raise _Unusable(f"has {_size(file)} bytes, which is no whole number of {dtype} values")
    return _from_file(file, dtype, [count])


def _any_format(file: IO[bytes], suffix: str, key: str | None, dtype: str | None) -> Dump:
    """Go by the content, then by the name."""
    if not file.seekable():
        raise _Unusable("is a pipe or a terminal; it must be a file")
    head = file.read(1024)
    file.seek(0)
    if not head:
        raise _Unusable("is empty")
    if _UTF_16.match(head):
        raise _Unusable("is text in UTF-16; save it as UTF-8")
    if head.startswith(b"\x1f\x8b\x08") and suffix == ".gz":
        raise _Unusable("is compressed; unpack it with gunzip")
    if head.startswith(b"\x93NUMPY"):
        return _npy(file)
    if head.startswith(b"PK\x03\x04"):
        return _zip(file, key)
    if _is_text(head) or (suffix in TEXT_SUFFIXES and b"\0" not in head):
        return _text(file, head)
    if head[4:10] == b'\0\0\0\0{"' or suffix == ".safetensors":
        return _safetensors(file, key)
    if head.startswith(b"\x80\x02\x8a\x0a") or suffix in (".pt", ".pth"):
        return _torch(file, key)
    if suffix in FORMAT_SUFFIXES:
        raise _Unusable(f"does not start like a {suffix} file: it is truncated, or something else")
    return _raw(file, dtype)


def as_16_bit_floats(dump: Dump, dtype: str) -> Dump:
    """Take 16-bit integers for the bits of float16 or bfloat16 numbers."""
    return _viewed(dump.values.astype("<u2"), dtype)


def read(path: Path, key: str | None, dtype: str | None) -> Dump:
    """Read a tensor. `dtype` is that of a raw file, or of the floats that 16-bit integers hold."""
    try:
        with path.open("rb") as file:
            dump = _any_format(file, path.suffix.lower(), key, dtype)
    except _Unusable as problem:
        raise ValueError(f"{path} {problem}") from None
    if dump.dtype in ("int16", "uint16") and dtype in ("float16", "bfloat16"):
        return as_16_bit_floats(dump, dtype)
    return dump


def read_input(path: Path, key: str | None, dtype: str | None) -> Dump:
    """Read dropout's input, which cannot be packed bits."""
    dump = read(path, key, dtype)
    if dump.form == "raw":
        raise ValueError(f"{path} is raw data, so its type is unknown; pass --dtype")
    return dump
