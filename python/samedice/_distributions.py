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

    workspace_bytes = 0  # on a GPU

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


class Exponential(Draw):
    """Exponential, with mean 1 / lambd."""

    def __init__(self, lambd: Any) -> None:
        self.rate = _arguments.number("lambd", lambd)
        if not self.rate > 0:
            raise ValueError(f"lambd is {self.rate}; it must be above 0")

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.exponential(out, self.rate, options)


class Variates(Draw):
    """A law whose parameters are NumPy arrays or DLPack capsules."""

    def __init__(self, law: _core.Law, first: object, second: object = None) -> None:
        self.arguments = law, first, second

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.variates(out, *self.arguments, options)


def multinomial_shape(
    weights: Sequence[int], num_samples: Any, replacement: Any
) -> tuple[int, ...]:
    """Check the arguments of `multinomial`, and return its result's shape."""
    if len(weights) not in (1, 2) or weights[-1] == 0:
        raise ValueError(
            f"input has shape {list(weights)}; it must be [classes] or [rows, classes], with at "
            "least one class"
        )
    limit = _arguments.INT64_LIMIT if replacement else weights[-1] + 1
    return *weights[:-1], _arguments.integer("num_samples", num_samples, 1, limit)


class Multinomial(Draw):
    """Classes in proportion to `count` weights in a NumPy array or a DLPack capsule."""

    def __init__(self, weights: object, count: int, samples: int, replacement: bool) -> None:
        self.weights, self.replacement = weights, bool(replacement)
        self.workspace_bytes = count and _core.multinomial_workspace_bytes(
            count, samples, self.replacement
        )

    def storage_type(self, dtype: str, profile: str, whole: Sequence[int]) -> str:
        if dtype != "int64":
            raise TypeError(f"out is {dtype}; it must be int64")
        return dtype

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.multinomial(out, self.weights, self.replacement, options)


class Permutation(Draw):
    """The numbers below n, in random order."""

    def __init__(self, n: Any) -> None:
        self.n = _arguments.integer("n", n, 0)
        self.workspace_bytes = _core.randperm_workspace_bytes(self.n)

    def storage_type(self, dtype: str, profile: str, whole: Sequence[int]) -> str:
        digits = dict(zip(FLOAT_NAMES, (24, 11, 8, 53), strict=True))
        if dtype not in digits and not dtype.startswith(("int", "uint")):
            raise TypeError(f"dtype is {dtype}; it must be an integer or a floating type")
        most = 1 << digits[dtype] if dtype in digits else np.iinfo(dtype).max
        if self.n - 1 > most:
            raise ValueError(f"n is {self.n}; with {dtype} it must be at most {most + 1}")
        return "int64"

    def into(self, out: object, options: _core.RandomOptions) -> int:
        return _core.randperm(out, options)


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
