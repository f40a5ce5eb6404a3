"""A stream in which a sample's draws do not depend on the batch that it is in."""

import inspect
import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from samedice import _arguments
from samedice._philox import philox
from samedice._profile import Shard
from samedice.torch._base.routing import RandomSource, Samples
from samedice.torch._draws import generators
from samedice.torch._intercept.source import ReplayError, Source

_STEP_USE, _SAMPLE_USE = 14, 15  # of the portable stream
_COORDINATE_BITS = 59


def _derived(seed: int, use: int, number: int) -> int:
    """Return the first two words of a use's first block, with `number` as the offset."""
    (high, low), (top, bottom) = divmod(seed, 1 << 32), divmod(number, 1 << 32)
    words = philox(2, key=(low, high), counter=(0, use << 28, bottom, top)).tolist()
    return words[1] << 32 | words[0]


def _checked_ids(ids: Any) -> list[int]:
    given = ids.tolist() if isinstance(ids, Tensor) else ids
    numbers = _arguments.integers("ids", given, limit=_arguments.UINT64_LIMIT)
    found = [each % _arguments.UINT64_LIMIT for each in numbers]
    if not found or len(set(found)) < len(found):
        raise ValueError(f"ids is {list(numbers)}; it must hold a different integer for each row")
    return found


def _running_module() -> str:
    frame, modules = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        if isinstance(found := frame.f_locals.get("self"), torch.nn.Module):
            modules.append(found)
    if not modules:
        return "a call outside any module"
    names = {id(each): name for outer in modules for name, each in outer.named_modules()}
    return f"module {names[id(modules[0])]!r} ({type(modules[0]).__name__})"


class SampleSource:
    """Stands in for the default generator in one micro-batch. Its offset counts the calls."""

    portable = True

    def __init__(self, base: Source, ids: Any, step: int, axis: int) -> None:
        if not base.portable:
            raise ValueError(f"the profile is {base.profile}; samples() needs a portable one")
        self._base, self.profile, self.asked = base, base.profile, base.asked
        self._ids, self._axis = _checked_ids(ids), _arguments.integer("axis", axis, -8, 8)
        self._step = _arguments.integer("step", step, 0, _arguments.UINT64_LIMIT)
        self._name = zlib.crc32(repr((self._step, self._ids)).encode())
        self._calls = 0
        self._seeds: dict[int, tuple[int, list[int]]] = {}

    def _next(self, increment: int) -> tuple[int, list[int], int]:
        """Return the seeds of the step and of the samples, and the call's number."""
        seed, call = self._base.checked_seed(), self._calls
        self._calls += increment
        seed, call = generators.as_drawn(seed, call)
        if seed not in self._seeds:
            shared = _derived(seed, _STEP_USE, self._step)
            self._seeds[seed] = shared, [_derived(shared, _SAMPLE_USE, each) for each in self._ids]
        return *self._seeds[seed], call

    def reserve(self, increment: int) -> tuple[int, int]:
        shared, _, call = self._next(increment)
        return shared, call

    def samples(
        self, shape: Sequence[int], shard: Shard | None, axis: int | None = None
    ) -> Samples | None:
        whole, rank = shard.global_shape if shard else shape, len(shape)
        axis = self._axis if axis is None else axis
        if not (-rank <= axis < rank and whole[axis] == len(self._ids)):
            if math.prod(whole) <= 1:
                return None
            raise ReplayError(
                f"{_running_module()} draws numbers of shape {list(whole)}, which does not have "
                f"the {len(self._ids)} samples on axis {axis}. Give samples() the right axis, or "
                "make this draw under the replay's paused() or with a generator of its own."
            )
        # Each sample is the corner of one fixed, huge tensor, so padding moves no element.
        axis, room = axis % rank, 1 << _COORDINATE_BITS // max(rank - 1, 1)
        if any(size > room for k, size in enumerate(whole) if k != axis):
            raise ReplayError(
                f"{_running_module()} draws numbers of shape {list(whole)}; with {rank} axes, a "
                f"sample's must be at most {room} long"
            )
        origin = list(shard.origin) if shard else [0] * rank
        first, origin[axis] = origin[axis], 0
        _, seeds, call = self._next(1)
        corner = Shard([1 if k == axis else room for k in range(rank)], origin)
        return Samples(axis, [(each, call) for each in seeds[first : first + shape[axis]]], corner)

    def source_for(self, generator: torch.Generator | None) -> RandomSource | None:
        source = self._base.source_for(generator)
        return self if source is self._base else source

    def refuse(self, call: str, way_round: str) -> None:
        self._base.refuse(call, way_round)

    def intercepting(self) -> AbstractContextManager[Any]:
        return self._base.intercepting()

    def position(self) -> dict[str, Any]:
        return {**self._base.position(), "samples": self._name, "calls": self._calls}

    def rewind(self, position: Mapping[str, Any] | None, host_state: Any) -> None:
        found = dict(position or {})
        if found.get("samples") == self._name:
            del found["samples"]
        self._base.rewind(found or None, host_state)
        self._calls = found.get("calls", 0)  # without any, it was taken before the block

    def reseed(self, seed: int) -> None:
        self._base.reseed(seed)
        self._calls = 0
