"""What a replay leaves to the host's generator: loading data, and the seed that both share."""

import functools
import importlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from samedice.torch._base import internals, routing
from samedice.torch._base.routing import Block
from samedice.torch._intercept.patch import Change, Changes, Function, Patch

_SAMPLERS = (
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)


def state() -> Tensor:
    """Return the state of the host's generator."""
    with internals.unwatched():
        return torch.default_generator.get_state()


def is_same(given: Any, known: Tensor) -> bool:
    """Tell whether something is that state."""
    with internals.unwatched():
        return isinstance(given, Tensor) and given.is_cpu and torch.equal(given, known)


class Seeding:
    """Seeds the host's generator for a block, and takes that back if nothing drew from it."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed  # None once the host's draws have begun
        self._states: tuple[Tensor, Tensor] | None = None

    def begin(self) -> None:
        """Seed it, unless an earlier block has drawn."""
        if self.seed is not None and self._states is None:
            before = state()
            torch.default_generator.manual_seed(self.seed)
            self._states = before, state()

    def end(self) -> None:
        """Put its state back, if it is still as it was seeded."""
        states, self._states = self._states, None
        if states is not None and is_same(state(), states[1]):
            torch.default_generator.set_state(states[0])
        elif states is not None:
            self.seed = None


def _paused(original: Function) -> Function:
    @functools.wraps(original)
    def method(*args: Any) -> Any:
        with Block(paused=True):  # forked workers inherit this
            return original(*args)

    return method


def _paused_at_each_step(original: Function) -> Function:
    @functools.wraps(original)
    def method(sampler: Any) -> Iterator[Any]:
        indices = _paused(original)(sampler)
        step = _paused(next)
        return iter(lambda: step(indices), object())

    return method


def _reseeding(original: Function) -> Function:
    @functools.wraps(original)
    def manual_seed(seed: int) -> None:
        original(seed)
        if (replay := routing.active_replay()) is not None:
            replay.reseed(int(seed))

    return manual_seed


def _without_modes(original: Function) -> Any:
    def new(*args: Any, **kwargs: Any) -> Any:
        with internals.without_modes():
            return original(*args, **kwargs)

    return staticmethod(new)


def _changes() -> Iterator[Change]:
    yield Patch(data.DataLoader, "__iter__", _paused)
    yield Patch(internals.loader_iterator_class(), "__next__", _paused)
    yield from (Patch(each, "__iter__", _paused_at_each_step) for each in _SAMPLERS)
    # PyTorch cannot construct this subclass of Tensor under a dispatch mode.
    yield Patch(
        importlib.import_module("torch.nn.attention.bias").CausalBias, "__new__", _without_modes
    )
    # torch.manual_seed calls the first of these.
    yield Patch(torch.cuda, "manual_seed_all", _reseeding)
    yield Patch(torch.cuda, "manual_seed", _reseeding)


PATCHES = Changes(_changes)
