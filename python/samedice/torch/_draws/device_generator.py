"""A stand-in for a GPU's `torch.Generator`, and the format in which PyTorch saves one."""

import struct
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice import _arguments
from samedice._profile import Shard
from samedice.torch._base import internals

_STATE = struct.Struct("<QQ")
_OLD_PADDING = b"\xff" * 800  # which came first until PyTorch 2.0
_ALIVE: "weakref.WeakValueDictionary[int, DeviceGenerator]" = weakref.WeakValueDictionary()


def read_state(state: Any, in_blocks: bool = True) -> tuple[int, int]:
    """Return the seed and the offset in what `torch.cuda.get_rng_state` returned."""
    if isinstance(state, Tensor) and state.dtype == torch.uint8 and state.dim() == 1:
        state = bytes(state[:1000].tolist())
    if not isinstance(state, bytes | bytearray):
        kind = f"{state.dtype} tensor" if isinstance(state, Tensor) else type(state).__name__
        raise TypeError(f"state is a {kind}; a GPU's state is bytes, or a vector of uint8")
    numbers = state.removeprefix(_OLD_PADDING)
    if len(numbers) != _STATE.size:
        raise ValueError(
            "state is not what torch.cuda.get_rng_state() returns: 16 bytes, or those after 800 "
            f"bytes of 0xFF. It has {len(state) if len(state) < 1000 else 'more'} bytes"
        )
    seed, offset = _STATE.unpack(numbers)
    if in_blocks and offset % 4:
        raise ValueError(f"state has offset {offset}; a GPU's is a multiple of 4, so it is damaged")
    return seed, offset


class DeviceGenerator(torch.Generator):
    """A seed and an offset in some profile. PyTorch takes it for a generator of the CPU."""

    profile: str
    _position: tuple[int, int]

    @classmethod
    def seeded(cls, profile: str, seed: int) -> "DeviceGenerator":
        """Make one."""
        made = cls()
        made.profile = profile
        _ALIVE[internals.identity_of(made)] = made
        return made.manual_seed(seed)

    @classmethod
    def behind(cls, generator: torch.Generator | None) -> "DeviceGenerator | None":
        """Return the one that a call was given, if it was given one."""
        return None if generator is None else _ALIVE.get(internals.identity_of(generator))

    def manual_seed(self, seed: int) -> "DeviceGenerator":
        self._position = _arguments.seed_and_offset(seed, 0)
        super().manual_seed(self._position[0])
        return self

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def get_offset(self) -> int:
        return self._position[1]

    def set_offset(self, offset: int) -> "DeviceGenerator":
        self._position = _arguments.seed_and_offset(self._position[0], offset)
        return self

    def get_state(self) -> Tensor:
        return torch.tensor(list(_STATE.pack(*self._position)), dtype=torch.uint8, device="cpu")

    def set_state(self, state: Tensor) -> "DeviceGenerator":
        seed, offset = read_state(state, not self.profile.startswith("portable"))
        return self.manual_seed(seed).set_offset(offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.seeded, (self.profile, 0), self.get_state()

    __setstate__ = set_state  # type: ignore[assignment]

    def reserve(self, increment: int) -> tuple[int, int]:
        """Return the seed and the offset for one call, then add `increment` to the offset."""
        seed, offset = self._position
        self._position = seed, (offset + increment) % _arguments.UINT64_LIMIT
        return seed, offset

    def samples(self, shape: Sequence[int], shard: Shard | None, axis: int | None = None) -> None:
        """Its draws never belong to samples."""
