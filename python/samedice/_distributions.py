"""The distributions with checked parameters, shared by the NumPy and PyTorch functions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from samedice import _arguments, _core
from samedice._arrays import FLOAT_NAMES

_NATIVE_INTEGERS = ("uint8", "int32", "uint32", "int64")
# The library has no such types, so they are drawn as these.
_STAND_INS = {
    "bool": "uint8",
    "int8": "int32",
    "int16": "int32",
    "uint16": "int32",
    "uint64": "int64",
}


class Draw(ABC):
    """A distribution. It takes floating types unless it says otherwise."""

    @abstractmethod
    def into(self, out: object, options: _core.RandomOptions) -> int:
        """Fill a NumPy array or a DLPack capsule, and return the offset's increment."""

    def storage_type(self, dtype: str, profile: str, whole: Sequence[int]) -> str:
        """Check a result's type, and return the type in which to draw it."""
        if dtype not in FLOAT_NAMES:
            raise TypeError(f"dtype is {dtype}; it must be one of {', '.join(FLOAT_NAMES)}")
        return dtype


class Uniform(Draw):
    """Uniform in [low, high)."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low = _arguments.number("low", low)
        self.high = _arguments.number("high", high)

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.uniform(out, self.low, self.high, options)


class Normal(Draw):
    """Normal."""

    def __init__(self, mean: Any, std: Any) -> None:
        self.mean = _arguments.number("mean", mean)
        self.std = _arguments.number("std", std)

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.normal(out, self.mean, self.std, options)


class _Discrete(Draw):
    def storage_type(self, dtype: str, profile: str, whole: Sequence[int]) -> str:
        if dtype in FLOAT_NAMES or dtype in _NATIVE_INTEGERS:
            return dtype
        if dtype not in _STAND_INS:
            raise TypeError(f"dtype is {dtype}; it must be bool, an integer or a floating type")
        # PyTorch splits a tensor by its size in bytes, which a wider stand-in would change.
        widened = _STAND_INS[dtype] == "int32" and math.prod(whole) > 1 << 29
        if widened and _core.Profile.named(profile).family != "portable":
            raise TypeError(
                f"dtype is {dtype}; beyond 2^29 elements, profile {profile} needs bool, uint8 or "
                "a type of 32 or 64 bits"
            )
        return _STAND_INS[dtype]


class Integers(_Discrete):
    """Integers in [low, high)."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low = _arguments.integer("low", low)
        self.high = _arguments.integer("high", high, limit=_arguments.INT64_LIMIT + 1)
        if self.low >= self.high:
            raise ValueError(f"low is {self.low} and high is {self.high}; low must be below high")

    def storage_type(self, dtype: str, profile: str, whole: Sequence[int]) -> str:
        if dtype in _STAND_INS:
            least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if self.low < least or self.high - 1 > most:
                raise ValueError(
                    f"low and high give [{self.low}, {self.high - 1}]; with {dtype} that must lie "
                    f"within [{least}, {most}]"
                )
        return super().storage_type(dtype, profile, whole)

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.randint(out, self.low, self.high - 1, options)


class Bernoulli(_Discrete):
    """1 with probability p."""

    def __init__(self, p: Any) -> None:
        self.p = _arguments.probability("p", p)

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.bernoulli(out, self.p, options)


class BernoulliEach(_Discrete):
    """1 with each element's own probability, from a NumPy array or a DLPack capsule."""

    def __init__(self, p: object) -> None:
        self.p = p

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.bernoulli_each(out, self.p, options)
