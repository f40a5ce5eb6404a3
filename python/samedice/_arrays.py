"""Views of the caller's arrays as NumPy arrays."""

from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from samedice import _core

Array: TypeAlias = npt.NDArray[Any]


class SupportsDLPack(Protocol):
    """An array of any library that follows the DLPack protocol."""

    def __dlpack__(self) -> Any: ...


ArrayLike: TypeAlias = npt.ArrayLike | SupportsDLPack

FLOAT_NAMES = ("float32", "float16", "bfloat16", "float64")


class _Borrowed:
    """Shows NumPy the memory behind a DLPack capsule; `np.from_dlpack` refuses bfloat16."""

    def __init__(self, name: str, capsule: object) -> None:
        address, self.dtype_name, shape, strides, writable = _core.memory_of(name, capsule)
        self.capsule = capsule
        self.__array_interface__ = {
            "version": 3,
            # An empty tensor's address may be null, which NumPy 1 takes for no array at all.
            "data": (address or 64, not writable),
            "typestr": np.dtype(self.dtype_name.replace("bfloat", "uint")).str,
            "shape": shape,
            "strides": strides,
        }


def _from_dlpack(name: str, value: Any) -> Array:
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch would export it without the sign
        raise TypeError(f"{name} is negated lazily, which DLPack cannot say; call resolve_neg()")
    try:
        try:
            capsule = value.__dlpack__(max_version=(1, 0))
        except TypeError:  # a producer from before DLPack 1.0
            capsule = value.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from error
    borrowed = _Borrowed(name, capsule)
    array = np.asarray(borrowed)
    return array.view(dtype(name, "bfloat16")) if borrowed.dtype_name == "bfloat16" else array


def dtype(name: str, value: Any) -> np.dtype[Any]:
    """Return `np.dtype(value)`, also for "bfloat16", which comes from ml_dtypes."""
    if isinstance(value, str) and value == "bfloat16":
        try:
            import ml_dtypes  # noqa: PLC0415 (optional)
        except ImportError:
            raise TypeError(f"{name} is bfloat16, which needs: pip install ml_dtypes") from None
        value = ml_dtypes.bfloat16
    try:
        result: np.dtype[Any] = np.dtype(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be a NumPy element type") from None
    return result


def readable(name: str, value: ArrayLike) -> Array:
    """View an input. Only a list, or a misaligned or byte-swapped array, is copied."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        array = _from_dlpack(name, value)
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not an array: {error}") from None
    if array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def floating(name: str, value: ArrayLike) -> Array:
    """View an input that must have a floating type."""
    array = readable(name, value)
    if array.dtype.char not in "fed" and array.dtype.name != "bfloat16":
        raise TypeError(f"{name} is {array.dtype}; it must be one of {', '.join(FLOAT_NAMES)}")
    return array


def output(out: ArrayLike | None, like: Array, dtype: npt.DTypeLike | None = None) -> Array:
    """View the `out` argument, or make an array like `like`, of its type unless one is given."""
    if out is None:
        return empty_like(like, dtype)
    if isinstance(out, np.ndarray):
        return out
    if hasattr(out, "__dlpack__"):
        return _from_dlpack("out", out)
    raise TypeError(f"out is a {type(out).__name__}; it must be a NumPy or DLPack array")


def empty_like(array: Array, dtype: npt.DTypeLike | None = None) -> Array:
    """Make an output whose axes lie in memory as the input's do, which is the fastest to fill."""
    # NumPy would make a broadcast axis the innermost one.
    return np.empty_like(array, dtype, order="C" if 0 in array.strides else "K")


def storage_offset(value: ArrayLike) -> int:
    """Count the elements between the start of an array's storage and its first element."""
    if not isinstance(value, np.ndarray):
        return int(value.storage_offset()) if hasattr(value, "storage_offset") else 0
    owner = value
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return max(int(value.ctypes.data - owner.ctypes.data), 0) // value.itemsize
