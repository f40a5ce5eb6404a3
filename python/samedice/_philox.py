"""Raw Philox4x32 output."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from samedice import _arguments, _arrays, _core


def _words(name: str, values: Sequence[int], count: int) -> tuple[int, ...]:
    words = _arguments.integers(name, values, 0, 1 << 32)
    if len(words) != count:
        raise ValueError(f"{name} is {words}; it must hold {count} words of 32 bits")
    return words


def philox(
    count: int,
    *,
    key: Sequence[int] = (0, 0),
    counter: Sequence[int] = (0, 0, 0, 0),
    rounds: int = 10,
    dtype: npt.DTypeLike = "uint32",
) -> _arrays.Array:
    """Generate raw Philox4x32 output: number i is word i % 4 of the block at counter + i // 4.

    Args:
        count: How many numbers to make.
        key: Two 32-bit words.
        counter: Four 32-bit words, least significant first. Carries run through all of them.
        rounds: 10 or 7.
        dtype: uint32 or int32 for the words themselves, or float32 for their low 23 bits times
            2**-23, in [0, 1).

    Returns:
        An array of shape (count,).
    """
    element = _arrays.dtype("dtype", dtype)
    if element not in (np.uint32, np.int32, np.float32):
        raise TypeError(f"dtype is {element}; it must be uint32, int32 or float32")
    if _arguments.integer("rounds", rounds) not in (7, 10):
        raise ValueError(f"rounds is {rounds}; it must be 7 or 10")
    out = np.empty(_arguments.integer("count", count, 0, 1 << 60), element)
    _core.philox(out, _words("key", key, 2), _words("counter", counter, 4), rounds)
    return out
