"""Reads one tensor from a file that someone else wrote. Nothing here can run code from the file."""

import itertools
import json
import math
import os
import pickle
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from samedice._arrays import Array

_T = TypeVar("_T")
RAW_SUFFIXES = ("", ".bin", ".bits", ".dat", ".mask", ".raw")
# A search takes several bytes of memory for each element, and a small file can claim any number.
MOST_ELEMENTS = 1 << 31
_MOST_TORCH_BYTES = 16 << 30
_MOST_HEADER_BYTES = 100_000_000  # as in the safetensors library
_MOST_ENTRIES = 1_000_000
_NUMBERS = re.compile(rb"[-+.,;\[\]\deE\s]{32,}")


@dataclass(frozen=True)
class Dump:
    """A tensor. bfloat16 values are held as float32, and a raw file's bytes as uint8."""

    values: Array
    dtype: str


class _Unusable(Exception):
    """Says what is wrong with a file, whose name is added later."""


def _check_shape(shape: Sequence[int]) -> None:
    if len(shape) > 32:
        raise _Unusable(f"holds a tensor of {len(shape)} dimensions; at most 32 are read")
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise _Unusable(f"holds a tensor of shape {list(shape)}; at most 2^31 elements are read")


def _from_file(file: IO[bytes], dtype: str, shape: list[int], order: Any = "C") -> Dump:
    """`dtype` is NumPy's code, or "bfloat16"."""
    _check_shape(shape)
    stored = np.dtype("<u2" if dtype == "bfloat16" else dtype)
    needed = math.prod(shape) * stored.itemsize
    data = file.read(needed)
    if len(data) < needed:
        raise _Unusable(f"is truncated: shape {shape} needs {needed} bytes, but {len(data)} follow")
    values = np.frombuffer(data, stored, math.prod(shape)).reshape(shape, order=order)
    if dtype == "bfloat16":
        return Dump((values.astype(np.uint32) << np.uint32(16)).view(np.float32), dtype)
    return Dump(values, stored.name)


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
    bfloat16 = (
        dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names
    )  # as ml_dtypes saves it
    if not (bfloat16 or dtype.kind in "biuf"):
        raise _Unusable(f"holds {dtype}; it must hold real numbers or booleans")
    if min(shape, default=0) < 0:
        raise _Unusable(f"has a damaged .npy header: the shape is {shape}")
    code = "bfloat16" if bfloat16 else dtype.str
    return _from_file(file, code, list(shape), "F" if fortran else "C")


_SAFETENSORS_TYPES = {
    "BOOL": "?",
    "BF16": "bfloat16",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


def _safetensors(file: IO[bytes], key: str | None) -> Dump:
    """Read the format directly: its library is no dependency, and gives NumPy no bfloat16."""
    size = os.fstat(file.fileno()).st_size
    start = 8 + int.from_bytes(file.read(8), "little")
    if start > size:
        raise _Unusable(f"is truncated: its header needs {start} bytes, but it has {size}")
    if start > _MOST_HEADER_BYTES:
        raise _Unusable(f"has a safetensors header of {start} bytes; at most 100 MB are read")
    try:
        header = json.loads(file.read(start - 8))
        header.pop("__metadata__", None)
        entry = _choose(header, key)
        dtype, shape, (begin, end) = (
            str(entry["dtype"]),
            list(entry["shape"]),
            entry["data_offsets"],
        )
        if not all(type(number) is int and number >= 0 for number in (*shape, begin, end - begin)):
            raise ValueError("a size is not a whole number")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise _Unusable(f"has a damaged safetensors header: {error!r}") from None
    if dtype not in _SAFETENSORS_TYPES:
        raise _Unusable(f"holds {dtype}; it must hold one of {', '.join(_SAFETENSORS_TYPES)}")
    if start + end > size:
        raise _Unusable(f"is truncated: the tensor ends at byte {start + end}, but it has {size}")
    code = _SAFETENSORS_TYPES[dtype]
    if end - begin != math.prod(shape) * (2 if dtype == "BF16" else np.dtype(code).itemsize):
        raise _Unusable(f"has a damaged safetensors header: {dtype} {shape} in {end - begin} bytes")
    file.seek(start + begin)
    return _from_file(file, code, shape)


def _entries(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, Mapping | list | tuple) and depth < 4:
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(each, f"{name}.{key}" if name else str(key), depth + 1)


def _torch(file: IO[bytes], key: str | None) -> Dump:
    try:
        import torch  # noqa: PLC0415 (optional, and slow)
    except ImportError:
        raise _Unusable("is a PyTorch file, which needs: pip install torch") from None
    if torch.__version__ < "2.6":  # compares as versions
        raise _Unusable("needs PyTorch 2.6 or later: older ones can be made to run a file's code")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise nearly anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            problem = "holds pickled Python objects, which could run code; save plain tensors"
        elif "not in the zipfile format" in str(error):
            problem = "is truncated, or from before PyTorch 1.6 and not safe to load; save it again"
        else:
            reason = (str(error) or type(error).__name__).splitlines()[0].split(". ")[0]
            problem = f"is truncated or damaged, or is not from torch.save: {reason}"
        raise _Unusable(problem) from None
    # A pickle can name one list many times, so a small file can hold 10^12 entries.
    entries = list(itertools.islice(_entries(loaded), _MOST_ENTRIES + 1))
    if len(entries) > _MOST_ENTRIES:
        raise _Unusable("holds more than a million entries; save the tensor by itself")
    tensors = {name: value for name, value in entries if isinstance(value, torch.Tensor)}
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
            if (size := sum(each.file_size for each in archive.infolist())) > _MOST_TORCH_BYTES:
                raise _Unusable(f"unpacks to {size} bytes; a PyTorch file may have at most 16 GiB")
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise _Unusable(f"is a truncated or damaged archive: {error}") from None
    file.seek(0)
    return _torch(file, key)


def _reader(head: bytes, suffix: str) -> Callable[[IO[bytes], str | None], Dump] | None:
    """Go by the content, then by the name. None stands for raw bytes."""
    if head.startswith(b"\x93NUMPY"):
        return lambda file, _: _npy(file)
    if head.startswith(b"PK\x03\x04"):
        return _zip
    if head[4:10] == b'\0\0\0\0{"' or suffix == ".safetensors":
        return _safetensors
    if head.startswith(b"\x80\x02\x8a\x0a") or suffix in (".pt", ".pth"):
        return _torch
    if suffix in RAW_SUFFIXES:
        return None
    if suffix in (".npy", ".npz"):
        raise _Unusable(f"does not start like a {suffix} file: it is truncated, or something else")
    raise _Unusable("is not .npy, .npz, .pt or safetensors; for raw packed bits, pass --packed")


def read(path: Path, key: str | None, raw: bool = False) -> Dump:
    """Read a tensor. With `raw`, a file of no known format is taken as bytes, whatever its name."""
    try:
        with path.open("rb") as file:
            head = file.read(16)
            if not head:
                raise _Unusable("is empty")
            file.seek(0)
            suffix = path.suffix.lower()
            named = suffix in (".npy", ".npz", ".pt", ".pth", ".safetensors")
            reader = _reader(head, "" if raw and not named else suffix)
            if reader is None:
                size = os.fstat(file.fileno()).st_size
                values = _from_file(file, "u1", [size]).values
                if not raw and _NUMBERS.fullmatch(values[:256].tobytes()):
                    raise _Unusable("holds numbers as text; save them with numpy.save")
                return Dump(values, "raw")
            return reader(file, key)
    except _Unusable as problem:
        raise ValueError(f"{path} {problem}") from None
