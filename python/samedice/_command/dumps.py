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
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from samedice._arrays import Array

_T = TypeVar("_T")
RAW_SUFFIXES = (".bin", ".bits", ".dat", ".mask", ".raw")
FORMAT_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")
# A search takes several bytes of memory for each element, and a small file can claim any number.
MOST_ELEMENTS = 1 << 31
_MOST_TORCH_BYTES = 16 << 30
_MOST_HEADER_BYTES = 100_000_000  # as in the safetensors library
_MOST_ENTRIES = 1_000_000
# In UTF-8 or UTF-16. Packed bits practically never start with so many printable bytes.
_TEXT = re.compile(rb"(\xef\xbb\xbf)?[\s -~]{32,}|\xff\xfe([\s -~]\0){16,}")


@dataclass(frozen=True)
class Dump:
    """A tensor. bfloat16 values are held as float32, and a "raw" file's bytes as uint8."""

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
    return _torch(file, key)


def _any_format(file: IO[bytes], suffix: str, key: str | None, raw: bool) -> Dump:
    """Go by the content, then by the name."""
    if not file.seekable():
        raise _Unusable("is a pipe or a terminal; it must be a file")
    head = file.read(256)
    file.seek(0)
    if not head:
        raise _Unusable("is empty")
    if _TEXT.fullmatch(head):
        raise _Unusable(f"is text, which starts {head[:32]!r}; save the tensor with numpy.save")
    if head.startswith(b"\x1f\x8b\x08") and suffix == ".gz":
        raise _Unusable("is compressed; unpack it with gunzip")
    if head.startswith(b"\x93NUMPY"):
        return _npy(file)
    if head.startswith(b"PK\x03\x04"):
        return _zip(file, key)
    if head[4:10] == b'\0\0\0\0{"' or suffix == ".safetensors":
        return _safetensors(file, key)
    if head.startswith(b"\x80\x02\x8a\x0a") or suffix in (".pt", ".pth"):
        return _torch(file, key)
    if suffix in FORMAT_SUFFIXES:
        raise _Unusable(f"does not start like a {suffix} file: it is truncated, or something else")
    if raw or not suffix or suffix in RAW_SUFFIXES:
        return Dump(_from_file(file, "u1", [os.fstat(file.fileno()).st_size]).values, "raw")
    raise _Unusable("is not .npy, .npz, .pt or safetensors; for raw packed bits, pass --packed")


def read(path: Path, key: str | None, raw: bool = False) -> Dump:
    """Read a tensor. With `raw`, a file of no known format is taken as bytes, whatever its name."""
    try:
        with path.open("rb") as file:
            return _any_format(file, path.suffix.lower(), key, raw)
    except _Unusable as problem:
        raise ValueError(f"{path} {problem}") from None


def read_input(path: Path, key: str | None) -> Dump:
    """Read dropout's input, which a raw file cannot be."""
    dump = read(path, key, raw=True)
    if dump.dtype == "raw":
        raise ValueError(
            f"{path} is not .npy, .npz, .pt or safetensors, so its type and shape are unknown; "
            "save it with numpy.save"
        )
    return dump
