"""Philox random numbers, dropout and cross-entropy at memory speed, for NumPy and DLPack arrays.

The PyTorch operators are in `samedice.torch`; importing this package does not import PyTorch.
"""

from samedice._cross_entropy import CrossEntropyResult, cross_entropy
from samedice._dropout import dropout, dropout_add, dropout_backward
from samedice._info import Info, info
from samedice._philox import philox
from samedice._profile import Profile, Shard
from samedice._random import (
    bernoulli,
    exponential,
    multinomial,
    offset_increment,
    rand,
    randint,
    randn,
    randperm,
)

__all__ = [
    "CrossEntropyResult",
    "Info",
    "Profile",
    "Shard",
    "bernoulli",
    "cross_entropy",
    "dropout",
    "dropout_add",
    "dropout_backward",
    "exponential",
    "info",
    "multinomial",
    "offset_increment",
    "philox",
    "rand",
    "randint",
    "randn",
    "randperm",
]
__version__ = info()["version"]
