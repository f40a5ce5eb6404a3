"""The random streams in NumPy, from docs/random-streams.md and docs/profiles.md. Slow and plain.

Functions take positions `i` in a whole tensor. They share no code with the package.
"""

import math
from typing import NamedTuple

import numpy as np

from oracles import M32, philox_blocks

U64 = np.uint64


def positions(shape, shard=None):
    """The row-major positions of a block's elements in the whole tensor."""
    whole, origin = (shard.global_shape, shard.origin) if shard else (shape, [0] * len(shape))
    result = np.zeros((), U64)
    for size, total, start in zip(shape, whole, origin, strict=True):
        result = result[..., None] * U64(total) + np.arange(start, start + size, dtype=U64)
    return result


def _word(seed, low, high, word, rounds=10):
    halves = [np.asarray(half, U64) for half in (low, high)]
    counter = [part for half in halves for part in (half & U64(M32), half >> U64(32))]
    blocks = philox_blocks(counter, (seed & M32, seed >> 32), rounds)
    return np.take_along_axis(blocks, np.asarray(word, np.intp)[..., None], -1)[..., 0]


def _horner(coefficients, square):
    total = np.full_like(square, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * square + square.dtype.type(coefficient)
    return total


class Portable(NamedTuple):
    seed: int
    offset: int = 0
    rounds: int = 10

    def word(self, use, i):
        return _word(self.seed, U64(use << 60) + i // U64(4), self.offset, i % U64(4), self.rounds)

    def rand(self, i, dtype):
        word = self.word(0, i).astype(U64)
        if dtype == np.float64:
            return (word << U64(21) | self.word(3, i) >> np.uint32(11)) * 2.0**-53
        unit = (word >> U64(8)) * 2.0**-24
        digits = {"float32": 24, "float16": 11, "bfloat16": 8}[np.dtype(dtype).name]
        step = np.ldexp(1.0, np.frexp(unit)[1] - digits)
        return (np.floor(unit / step) * step).astype(dtype)

    def randn(self, i, dtype):
        real = np.float64 if dtype == np.float64 else np.float32
        log_terms, angle_terms = (11, 9) if dtype == np.float64 else (5, 5)
        pair = i - i % U64(2)
        a, b = self.word(4, pair).astype(np.int64), self.word(4, pair + U64(1)).astype(np.int64)
        u, below_one = ((n.astype(real) + real(0.5)) * real(2**-32) for n in (a, a - 2**32))
        m, exponent = np.frexp(u)
        small = m < 45 / 64
        m, h = np.where(small, 2 * m, m), (small - exponent).astype(real)
        f = np.where(h == 0, below_one, m - real(1))
        s = f / (f + real(2))
        series = _horner([1 / (2 * k + 1) for k in range(log_terms)], s * s)
        r = np.sqrt(h * real(math.log(4)) - real(4) * s * series)

        q = (b + 2**29) >> 30
        x = ((b - (q << 30)).astype(real) + real(0.5)) * real(math.pi * 2**-31)
        sine, cosine = (
            _horner([(-1) ** k / math.factorial(2 * k + odd) for k in range(angle_terms)], x * x)
            for odd in (1, 0)
        )
        sine, cosine = r * (x * sine), r * cosine
        turned = (q + (i % U64(2)).astype(np.int64)) % 4
        return np.choose(turned, [sine, cosine, -sine, -cosine]).astype(dtype)

    def randint(self, i, low, high):
        uses = (6, 7) if high - low <= 2**32 else (6, 7, 8)
        fraction = 0
        for use in uses:
            fraction = fraction * 2**32 + self.word(use, i).astype(object)
        return np.asarray(low + fraction * (high - low) // 2 ** (32 * len(uses)), np.int64)

    def bernoulli(self, i, p, dtype=None):
        return self.word(5, i) < np.floor(np.asarray(p, np.float64) * 2**32)

    bernoulli_each = bernoulli


class Gpu(NamedTuple):
    """PyTorch's kernels on a tensor of n elements, below 2 GiB."""

    seed: int
    offset: int
    n: int
    sm_count: int = 132
    threads_per_sm: int = 2048

    @property
    def threads(self):
        return 256 * max(1, min(-(-self.n // 256), self.sm_count * (self.threads_per_sm // 256)))

    def increment(self, per_block=4):
        return 4 * -(-self.n // (per_block * self.threads))

    def word(self, thread, step, word):
        return _word(self.seed, U64(self.offset // 4) + step, thread, word)

    def draw(self, i, per_block, word):
        """`word` picks from a thread's block, given the element's turn among those it serves."""
        turn = i // U64(self.threads)
        thread = i % U64(self.threads)
        return self.word(thread, turn // U64(per_block), word(turn.astype(np.int64) % per_block))

    @staticmethod
    def float_of(word):
        return word.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)

    def double_of(self, i, first):
        a, b = (self.draw(i, 2, lambda t, k=k: first(t) + k).astype(U64) for k in (0, 1))
        return (a ^ b << U64(21)) * 2.0**-53 + 2.0**-54

    def unit(self, i, dtype):
        if dtype == np.float64:
            return self.double_of(i, lambda turn: 2 * turn)
        return self.float_of(self.draw(i, 4, lambda turn: turn))

    def rand(self, i, dtype):
        values = np.asarray(self.unit(i, dtype)).astype(dtype)
        return np.where(values == 1, values.dtype.type(0), values)

    def randn(self, i, dtype):
        """In float64, with exact functions."""
        if dtype == np.float64:
            u, v = (self.double_of(i, lambda turn, k=k: 0 * turn + k) for k in (0, 2))
        else:
            words = (self.draw(i, 4, lambda turn, k=k: turn // 2 * 2 + k) for k in (0, 1))
            u, v = (self.float_of(word).astype(np.float64) for word in words)
        odd = i // U64(self.threads) % U64(2) == 1
        return np.sqrt(-2 * np.log(u)) * np.where(odd, np.cos(2 * np.pi * v), np.sin(2 * np.pi * v))

    def bits64(self, i):
        a, b = (self.draw(i, 2, lambda turn, k=k: 2 * turn + k).astype(U64) for k in (0, 1))
        return a << U64(32) | b

    def randint(self, i, low, high):
        bits = self.bits64(i) if high - low >= 2**28 else self.draw(i, 4, lambda turn: turn)
        return np.asarray(low + bits.astype(object) % (high - low), np.int64)

    def bernoulli(self, i, p, dtype):
        return self.unit(i, dtype) < (np.float64 if dtype == np.float64 else np.float32)(p)

    def bernoulli_each(self, i, p, dtype):
        unit = self.float_of(self.word(i // U64(4), U64(0), i % U64(4)))
        return unit <= p.astype(np.float64 if dtype == np.float64 else np.float32)

    def keep(self, i, p, width):
        """The fused dropout kernel's mask, for a type other than float64."""
        if width == 1:
            return self.bernoulli(i, 1 - p, np.float32)
        group, lane = i // U64(width), i % U64(width)
        step = group // U64(self.threads) * U64(-(-width // 4)) + lane // U64(4)
        word = self.word(group % U64(self.threads), step, lane % U64(4))
        return self.float_of(word) < np.float32(1 - p)


def attention_keep(kernel, shape, p, seed, offset):
    """The mask of PyTorch's "flash" or "efficient" kernel, for (batch, heads, queries, keys)."""
    b, h, r, c = np.indices(shape, np.uint64).reshape(4, -1)
    head = b * shape[1] + h
    if kernel == "flash":
        low = offset + 32 * head + 4 * (r % 8) + c % 8 // 2
        word = _word(seed, low, r // 16 + (c // 32 << 32), c % 32 // 8, rounds=7)
        byte = word >> 8 * (2 * (r % 16 // 8) + c % 2) & 255
        return (byte <= math.floor(float(1 - np.float32(p)) * 255)).reshape(shape)
    i = (head * shape[2] + r) * shape[3] + c
    word = _word(seed, offset // 4 + i // 4, 0 * i, i % 4)
    return (word.astype(np.float32) * 2**-32 + 2**-33 > np.float32(p)).reshape(shape)
