"""Says where calls go: to PyTorch, to samedice's kernels, or to a replay.

A block changes that for the thread, and the asyncio task, that opened it. Blocks may close in any
order.
"""

import contextvars
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch

from samedice._profile import Profile, Shard
from samedice.torch._base import internals


class Samples(NamedTuple):
    """The numbers of a call in which each index of one axis draws by itself."""

    axis: int
    positions: list[tuple[int, int]]  # a seed and an offset for each index
    shard: Shard  # of each slice


class RandomSource(Protocol):
    """Takes the place of a generator for calls that are given no seed."""

    @property
    def profile(self) -> str:
        """The name of the profile to draw in."""

    def reserve(self, increment: int) -> tuple[int, int]:
        """Return the seed and the offset for one call, then add `increment` to the offset."""

    def samples(
        self, shape: Sequence[int], shard: Shard | None, axis: int | None = None
    ) -> Samples | None:
        """Reserve a call's numbers sample by sample, or else return None and reserve nothing."""
        return None


class Replay(RandomSource, Protocol):
    """Takes the place of the default generators."""

    portable: bool
    asked: str | Profile  # which may say more of a GPU than its canonical name does

    def source_for(self, generator: torch.Generator | None) -> RandomSource | None:
        """Return what stands in for the generator that a call was given, if anything does."""

    def refuse(self, call: str, way_round: str) -> None:
        """Raise, or return if the call may draw from PyTorch's own generator."""

    def intercepting(self) -> AbstractContextManager[Any]:
        """Return a block in which PyTorch's random calls come here."""

    def position(self) -> dict[str, Any]:
        """Return the state as plain values."""

    def rewind(self, position: dict[str, Any] | None, host_state: Any) -> None:
        """Go to the position, if any, that came with a state of the host's generator."""

    def reseed(self, seed: int) -> None:
        """Do what `manual_seed` does to a generator."""


class Routing(NamedTuple):
    """Where calls go.

    Attributes:
        accelerated: Dropout and cross-entropy go to samedice, on devices that it has kernels for.
        replay: Random calls on any device draw from this.
        paused: The replay lets all calls pass.
    """

    accelerated: bool = False
    replay: Replay | None = None
    paused: bool = False

    def is_routed(self) -> bool:
        """Tell whether any switch is on."""
        return self.accelerated or self.replay is not None


class _Process:
    """What holds outside all blocks. Compiled code is guarded by `accelerated`."""

    def __init__(self) -> None:
        self.accelerated = False
        # For the switches that may yet turn out to be blocks. Each returns once that is known.
        self.undecided: tuple[Callable[[], None], ...] = ()


class _Thread(threading.local):
    """What this thread's blocks say, for compiled code, which cannot read a context variable."""

    def __init__(self) -> None:
        self.accelerated: bool | None = None


PROCESS = _Process()
_THREAD = _Thread()
_BLOCKS: contextvars.ContextVar[tuple["Block", ...]] = contextvars.ContextVar("blocks", default=())


def open_blocks() -> list["Block"]:
    """Return the blocks that are in force here, the innermost last."""
    # A task or a thread may have been given a copy of the context.
    thread = threading.get_ident()
    return [block for block in _BLOCKS.get() if block.thread == thread]


def _set_blocks(blocks: list["Block"]) -> None:
    _BLOCKS.set(tuple(blocks))
    said = [block.changes["accelerated"] for block in blocks if "accelerated" in block.changes]
    _THREAD.accelerated = said[-1] if said else None


class Block:
    """Changes these fields of the routing, from now until it is closed."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes
        self.thread: int | None = threading.get_ident()
        self.backward_pass = internals.backward_pass()
        _set_blocks([*open_blocks(), self])

    def __enter__(self) -> "Block":
        return self

    def __exit__(self, *_: object) -> None:
        self.thread = None
        _set_blocks(open_blocks())


@torch.compiler.assume_constant_result
def _decide() -> bool:
    for decide in PROCESS.undecided:
        decide()
    return True


def current() -> Routing:
    """Return the routing for a call made now. Under a replay, nothing is compiled."""
    _decide()
    if torch.compiler.is_dynamo_compiling():
        return Routing(PROCESS.accelerated if _THREAD.accelerated is None else _THREAD.accelerated)
    fields: dict[str, Any] = {"accelerated": PROCESS.accelerated}
    for block in open_blocks():
        fields |= block.changes
    return Routing(**fields)


def active_replay() -> Replay | None:
    """Return the replay that serves random calls now, if there is one."""
    if torch.compiler.is_dynamo_compiling() or not _BLOCKS.get():
        return None
    routing = current()
    return None if routing.paused else routing.replay


def is_untied() -> bool:
    """Tell whether backward is running code that was set up before any block began."""
    running = internals.backward_pass()
    return running != -1 and all(each.backward_pass != running for each in open_blocks())
