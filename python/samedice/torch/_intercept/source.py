"""What stands in for PyTorch's generators during a replay."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from samedice import _arguments
from samedice._profile import Profile, covers, profile_name, version_of
from samedice.torch._base import cuda, internals
from samedice.torch._base.routing import RandomSource
from samedice.torch._draws import generators
from samedice.torch._draws.device_generator import DeviceGenerator, read_state
from samedice.torch._intercept import host, modes, trainer

Policy = Literal["raise", "warn", "allow"]


class ReplayError(RuntimeError):
    """A random call was made under `replay` that it cannot reproduce."""


def _check_may_draw() -> None:
    if internals.is_batched():
        # One draw would serve the whole batch, whatever vmap's `randomness` says.
        raise ReplayError(
            "replay cannot reproduce dropout or a samedice draw under torch.vmap. Run the "
            "batch without vmap, or under the replay's paused()."
        )
    if cuda.is_capturing():
        raise ReplayError(
            "replay counts its offset on the host, so a CUDA graph would draw the same numbers "
            "in every run. Capture the graph outside the block, or under the replay's paused()."
        )


class _OwnStream(RandomSource):
    """The stream of a `torch.Generator`: its seed, and the count of its calls as the offset.

    The count is kept in the generator, so that `manual_seed` and `set_state` act on it. A CPU's has
    no offset, and is seeded again instead, with a first word from which the count can be read.
    """

    profile = ""
    _STRIDE = 0x9E3779B9  # keeps those words clear of the neighbouring seeds'

    def __init__(self, generator: torch.Generator, profile: str) -> None:
        self._generator, self.profile = generator, profile

    def reserve(self, increment: int) -> tuple[int, int]:
        _check_may_draw()
        generator, seed = self._generator, self._generator.initial_seed()
        if generator.device.type != "cpu":
            offset = generator.get_offset() // 4
            generator.set_offset(4 * (offset + increment))
            return seed, offset
        with internals.unwatched():
            _, _, drawn, first = generator.get_state().numpy().view(np.uint64)[:4].tolist()
            # Draws that PyTorch has made from it lead somewhere far off.
            offset = (first - seed) * pow(self._STRIDE, -1, 1 << 32) % (1 << 32) + (drawn << 22)
            if increment:
                generator.manual_seed((seed + (offset + increment) * self._STRIDE) % (1 << 32))
                state = generator.get_state()
                state.numpy().view(np.uint64)[0] = seed
                generator.set_state(state)
        return seed, offset


class Source(RandomSource):
    """Stands in for the default generator of the profile's device."""

    seed: int | None
    offset: int
    profile = ""

    def __init__(
        self,
        profile: str | Profile,
        seed: int | None,
        offset: int,
        unsupported: Policy,
        rank: int | None = None,
    ) -> None:
        if unsupported not in ("raise", "warn", "allow"):
            raise ValueError(
                f"unsupported is {unsupported!r}; it must be 'raise', 'warn' or 'allow'"
            )
        self.asked, self.unsupported, self.rank = profile, unsupported, rank
        self.was_seeded = seed is not None
        found = Profile(profile_name(profile))
        if found.family == "cuda" and not version_of(profile):
            found = Profile(f"{found.name}@{torch.__version__}")
        self.profile, self.portable = found.name, found.family == "portable"
        self.rewound_in = internals.backward_pass()
        self.move_to(seed, offset)
        # On a GPU, the call that set this seed has seeded the host as well.
        self.host_seeding = host.Seeding(None if self.portable or self.offset else self.seed)
        self._entry: tuple[Tensor, dict[str, Any]] | None = None

    def checked_seed(self) -> int:
        """Return the seed, if a draw may be made now."""
        _check_may_draw()
        if self.seed is None:
            raise ReplayError(
                "the replay has no seed. Pass seed=, or load a state before the first draw."
            )
        if self.rewound_in < internals.backward_pass() and torch.is_grad_enabled():
            raise ReplayError(
                "a backward pass is repeating a random call without having restored the random "
                "state in a way that a replay can see, so it would draw other numbers. Use "
                "torch.get_rng_state and torch.set_rng_state, not a Generator's methods, and leave "
                "preserve_rng_state on."
            )
        return self.seed

    def reserve(self, increment: int) -> tuple[int, int]:
        seed, offset = self.checked_seed(), self.offset
        self.offset = (offset + increment) % _arguments.UINT64_LIMIT
        return generators.as_drawn(seed, offset)

    def source_for(self, generator: torch.Generator | None) -> RandomSource | None:
        if generator is None:
            return self
        if own := DeviceGenerator.behind(generator):
            return own
        if not self.portable:  # a GPU run can have given only a host's generator to any device
            return None
        return self if generators.is_default(generator) else _OwnStream(generator, self.profile)

    def refuse(self, call: str, way_round: str) -> None:
        message = f"replay({self.profile!r}) cannot reproduce {call}. {way_round}."
        if self.unsupported == "raise":
            raise ReplayError(
                f"{message} Or run it under the replay's paused(), or pass unsupported='allow', "
                "and accept that it and later draws differ from the device's."
            )
        if self.unsupported == "warn":
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        with host.PATCHES, trainer.PATCHES, modes.intercepting():
            yield

    def enter(self) -> None:
        """Note where a block begins. A state that was taken just before it leads back here."""
        self._entry = host.state(), self.position()
        self.host_seeding.begin()

    def position(self) -> dict[str, Any]:
        return {"profile": self.profile, "seed": self.seed, "offset": self.offset}

    def rewind(self, position: Mapping[str, Any] | None, host_state: Any = None) -> None:
        if position is None and self._entry and host.is_same(host_state, self._entry[0]):
            position = self._entry[1]
        if position is None:
            return
        if "samples" in position and internals.backward_pass() != -1:
            raise ReplayError(
                "a backward pass is repeating work that first ran under samples(), whose block "
                "has ended. Move backward() into that block."
            )
        profile = Profile(position["profile"]).name
        if not covers(self.asked, profile):
            raise ValueError(f"state is of profile {profile}; it must be {self.profile}")
        self.move_to(position["seed"], position["offset"])
        self.profile = profile

    def go_on_from(self, state: Any) -> None:
        """Go to a state that `torch.cuda.get_rng_state` returned."""
        seed, offset = read_state(state)
        if self.portable:
            raise ValueError(
                f"state is a GPU's; the profile must be that GPU's, not {self.profile}"
            )
        self.move_to(seed, offset)
        self.leave_host_alone()

    def leave_host_alone(self) -> None:
        """The run is past its beginning, so the host's state is the caller's to restore."""
        self.host_seeding.end()
        self.host_seeding.seed = None

    def reseed(self, seed: int) -> None:
        self.move_to(seed, 0)
        trainer.look_again()

    def move_to(self, seed: Any, offset: Any) -> None:
        """Check a seed and an offset, and go there."""
        number, offset = _arguments.seed_and_offset(0 if seed is None else seed, offset)
        if offset % generators.offset_step(self.profile):
            raise ValueError(f"offset is {offset}; profile {self.profile} needs a multiple of 4")
        self.seed, self.offset = None if seed is None else number, offset
        self.rewound_in = max(self.rewound_in, internals.backward_pass())
