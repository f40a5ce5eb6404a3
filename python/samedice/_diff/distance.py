"""Measures how far one tensor's values are from another's."""

import math
from typing import NamedTuple

import numpy as np

from samedice._arrays import Array

_CHUNK = 1 << 16  # stays in the cache
_GROUPS = 32
_BUCKETS = 509  # a prime, so that no axis of the tensor lines up with it
_MASKED = -1e4  # the mildest stand-in for minus infinity that models use


class Distance(NamedTuple):
    """Sizes are root mean squares over the `count` values that were compared.

    Attributes:
        count: That number.
        scale: The size of the reference; 1 for integers.
        error: The size of the difference, in which an unequal integer counts as 1.
        bias: The difference's projection on the reference: 0.01 if the values are 1% too large. It
            is taken on the reference's signs, so that a few huge values do not decide it.
        doubt: The standard error of `bias`, from its spread over parts of the tensor.
        mean: The reference's mean absolute value, on which `bias` is based.
        wild: How many values are not finite on one side, and unlike the other side's.
        sums: Sums of the difference, from which `noise` tells how far two runs are apart.
    """

    count: int  # type: ignore[assignment]
    scale: float
    error: float
    bias: float
    doubt: float
    mean: float
    wild: int
    sums: Array

    def noise(self, other: "Distance") -> float:
        """Estimate the size of the difference between two runs with the same reference."""
        return math.sqrt(_squares(self.sums - other.sums) / self.count)


def sample_indices(size: int, count: int) -> Array:
    """Return the places of a sample. They depend on `size` alone, and a smaller one comes first."""
    stride = int(size * (math.sqrt(5) - 1) / 2) or 1  # which spreads every prefix evenly
    while math.gcd(stride, size) != 1:
        stride += 1
    return np.arange(count, dtype=np.int64) * stride % size


def sample(values: Array, size: int, count: int) -> Array:
    """Return a sample of `count` values, given all `size` of them or a larger sample."""
    whole = len(values) == size and count < size
    return values[sample_indices(size, count)] if whole else values[:count]


def _squares(values: Array) -> float:
    return float(np.einsum("i,i", values, values))


def _finite_parts(own: Array, reference: Array) -> tuple[Array, Array, int]:
    own, reference = own.astype(np.float64), reference.astype(np.float64)
    finite = np.isfinite(own) & np.isfinite(reference)
    alike = (own == reference) | (np.isnan(own) & np.isnan(reference))
    masked = (own <= 0.99 * _MASKED) & (reference <= 0.99 * _MASKED)
    wild = int(np.count_nonzero(~(finite | alike | masked)))
    return np.where(finite, own - reference, 0), np.where(finite, reference, 0), wild


@np.errstate(all="ignore")
def measure(own: Array, reference: Array, with_bias: bool = True) -> Distance:
    """Compare two vectors of the same length."""
    count, exact = len(own), reference.dtype.kind != "f"
    scale = error = 0.0
    wild, sums = 0, np.zeros(_BUCKETS)
    parts: list[float] = []
    sizes: list[float] = []
    group = min(-(-count // _GROUPS), _CHUNK)
    for start in range(0, count, _CHUNK):
        mine, theirs = own[start : start + _CHUNK], reference[start : start + _CHUNK]
        if exact:
            mine, theirs = 1.0 + (mine != theirs), np.ones(len(theirs))
        apart = mine - theirs
        squares = _squares(theirs), _squares(apart)
        if not (squares[0] > 1e-16 and sum(squares) < 1e36):  # beyond float32's squares
            apart, theirs, more = _finite_parts(mine, theirs)
            squares, wild = (_squares(theirs), _squares(apart)), wild + more
        scale, error = scale + squares[0], error + squares[1]
        if with_bias and not exact:
            starts = np.arange(0, len(apart), group)
            sizes += np.add.reduceat(np.abs(theirs), starts).tolist()
            parts += np.add.reduceat(np.sign(theirs) * apart, starts).tolist()
        tail = len(apart) % _BUCKETS
        sums += apart[tail:].reshape(-1, _BUCKETS).sum(0)
        sums[:tail] += apart[:tail]
    bias = doubt = 0.0
    if total := sum(sizes):
        bias = sum(parts) / total
        doubt = math.dist(parts, [bias * each for each in sizes]) / total
    scale, error = math.sqrt(scale / count), math.sqrt(error / count)
    return Distance(count, scale, error, bias, doubt, total / count, wild, sums)
