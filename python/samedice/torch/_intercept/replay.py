"""Makes an unmodified model draw what it would draw on another device."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from samedice import _arguments
from samedice._profile import Profile
from samedice.torch._base import internals
from samedice.torch._draws.device_generator import DeviceGenerator
from samedice.torch._intercept import checkpoints
from samedice.torch._intercept import trainer as trainers
from samedice.torch._intercept.samples import SampleSource
from samedice.torch._intercept.source import Policy, ReplayError, Source

_STATE_VERSION = 1
_Trainer = TypeVar("_Trainer")


class replay:
    """Make an unmodified model, on any device, draw what it would draw on the named one.

    ::

        model = Model()  # outside: a GPU program initialises its weights on the host
        with st.replay("h100", seed=0) as dice:
            loss = model(batch)

    It covers PyTorch's random calls in this thread or asyncio task. A `DataLoader`'s draws are the
    host's. So, in a device's profile, are those with an ordinary generator and those that make a
    tensor without naming a device. `torch.get_rng_state` includes the replay, so a recomputation or
    a resumed run gets the same numbers again. The object may be entered again, and then goes on
    from where it stopped.

    Args:
        profile: A device such as "h100" or "ascend-950", or "portable". A GPU without a version
            follows the installed PyTorch.
        seed: As given to `torch.manual_seed` on that device. Like that call, a device's profile
            seeds the host's generator too, unless there is an offset. Leave it out if a state or
            a Trainer's checkpoint will be loaded before the first draw.
        offset: Where that device's generator stands.
        unsupported: What to do about a call whose numbers on that device are not known, such as
            cuDNN's dropout in an LSTM: "raise" a `ReplayError`, "warn", or "allow" it.
        rank: The process whose GPU's state a resumed Trainer takes. By default, its own.
    """

    def __init__(
        self,
        profile: str | Profile,
        seed: int | None = None,
        *,
        offset: int = 0,
        unsupported: Policy = "raise",
        rank: int | None = None,
    ) -> None:
        rank = None if rank is None else _arguments.integer("rank", rank, 0)
        self._source = Source(profile, seed, offset, unsupported, rank)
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
    def seed(self) -> int | None:
        """The seed; `torch.manual_seed` inside the block changes it, as on the device."""
        return self._source.seed

    @property
    def offset(self) -> int:
        """The offset of the next call."""
        return self._source.offset

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain values, the same on every rank."""
        return {"version": _STATE_VERSION, **self._source.position()}

    def load_state_dict(self, state: Mapping[str, Any] | Tensor | bytes) -> None:
        """Go on from a state of `state_dict`, or from one of `torch.cuda.get_rng_state`."""
        self._refuse_recomputation()
        if isinstance(state, Tensor | bytes | bytearray):
            self._source.go_on_from(state)
            return
        if not isinstance(state, Mapping) or set(state) != set(self.state_dict()):
            raise ValueError(
                f"state is {state!r}; it must come from replay.state_dict() or "
                "torch.cuda.get_rng_state()"
            )
        if state["version"] != _STATE_VERSION:
            raise ValueError(f"state has version {state['version']!r}; this release reads 1")
        self._source.rewind(state)
        self._source.leave_host_alone()

    def generator(self, seed: int) -> torch.Generator:
        """Return what stands for `torch.Generator("cuda").manual_seed(seed)` inside the block."""
        return DeviceGenerator.seeded(self.profile, seed)

    @contextlib.contextmanager
    def samples(self, ids: Iterable[int], *, step: int, axis: int = 0) -> Iterator[None]:
        """Return a block in which each sample's draws belong to it. The profile must be portable.

        They depend on the seed, the step, the sample's id, the call's number in the block, and an
        element's coordinates in the sample. So the batch, the rank and padding on the right play no
        part. A draw of one number is the same for the whole step.

        Args:
            ids: An integer for each row of this micro-batch, unique within the step.
            step: The number of the optimiser's step.
            axis: The batch's axis in the tensors that are drawn for.
        """
        self._refuse_recomputation()
        with checkpoints.block(replay=SampleSource(self._source, ids, step, axis), paused=False):
            yield

    def follow(self, trainer: _Trainer) -> _Trainer:
        """Put each training step of a transformers Trainer under `samples`, and return it.

        A sample's id is its place in the step's whole batch. So the masks stay the same for any
        number of ranks and of accumulation steps that give the same batch size.
        """
        SampleSource(self._source, [0], 0, 0)  # which checks the profile
        trainers.follow(trainer, self.samples)
        return trainer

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
