"""Makes an unmodified model draw what it would draw on another device."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from samedice._profile import Profile
from samedice.torch._base import internals
from samedice.torch._intercept import checkpoints
from samedice.torch._intercept.source import Policy, ReplayError, Source

_STATE_VERSION = 1


class replay:
    """Make an unmodified model, on any device, draw what it would draw on the named one.

    ::

        model = Model()  # outside: a GPU program initialises its weights on the host
        with st.replay("h100", seed=0) as dice:
            loss = model(batch)

    It covers dropout, `rand`, `randn`, `randint` and `bernoulli`, with their `_like` and in-place
    forms, in this thread or asyncio task. A `DataLoader`'s draws are the host's. So, in a device's
    profile, are those with a generator and those that make a tensor without naming a device.
    `torch.get_rng_state` includes the replay, so a recomputation or a resumed run gets the same
    numbers again. The object may be entered again, and then goes on from where it stopped.

    Args:
        profile: A device such as "h100" or "ascend-950", or "portable". A GPU without a version
            follows the installed PyTorch.
        seed: As given to `torch.manual_seed` on that device. Like that call, a device's profile
            seeds the host's generator too, unless there is an offset.
        offset: Where that device's generator stands.
        unsupported: What to do about any other random call, such as `multinomial` or fused
            attention's dropout: "raise" a `ReplayError`, "warn", or "allow" it.
    """

    def __init__(
        self, profile: str | Profile, seed: int, *, offset: int = 0, unsupported: Policy = "raise"
    ) -> None:
        if unsupported not in ("raise", "warn", "allow"):
            raise ValueError(
                f"unsupported is {unsupported!r}; it must be 'raise', 'warn' or 'allow'"
            )
        self._source = Source(profile, seed, offset, unsupported)
        self._blocks = checkpoints.Switch()
        self._made_in = internals.backward_pass()

    def _refuse_recomputation(self) -> None:
        if internals.backward_pass() not in (-1, self._made_in):
            raise ReplayError(
                "a replay was entered or loaded during a backward pass. Activation checkpointing "
                "does not restore it, so the numbers would differ from the forward pass's. Do that "
                "outside the checkpointed function, or make a new replay inside it."
            )

    @property
    def profile(self) -> str:
        """The profile's canonical name."""
        return self._source.profile

    @property
    def seed(self) -> int:
        """The seed; `torch.manual_seed` inside the block changes it, as on the device."""
        return self._source.seed

    @property
    def offset(self) -> int:
        """The offset of the next call."""
        return self._source.offset

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain values, the same on every rank."""
        return {"version": _STATE_VERSION, **self._source.position()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state that `state_dict` returned for the same profile."""
        if not isinstance(state, Mapping) or set(state) != set(self.state_dict()):
            raise ValueError(f"state is {state!r}; it must come from replay.state_dict()")
        if state["version"] != _STATE_VERSION:
            raise ValueError(f"state has version {state['version']!r}; this release reads 1")
        self._refuse_recomputation()
        self._source.rewind(state)
        # The run is past its beginning, so the host's state is the caller's to restore.
        self._source.host_seeding.end()
        self._source.host_seeding.seed = None

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        """Return a block whose draws are the host's: PyTorch makes them, and the offset stays."""
        return checkpoints.block(paused=True)

    @torch.compiler.disable
    def __enter__(self) -> "replay":
        self._refuse_recomputation()
        self._source.enter()
        self._blocks.open(replay=self._source, paused=False)
        return self

    @torch.compiler.disable
    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        later = self._blocks.close()
        self._source.host_seeding.end()
        if error is None and any("paused" in each.changes for each in later):
            raise ReplayError(
                "a replay's block ended while one that began after it is still open, as in "
                "generators that take turns. Since then, that one has made this block's draws. "
                "Do not yield inside a block: enter the replay again for each step."
            )
