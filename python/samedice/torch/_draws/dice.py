"""Chooses a call's random numbers: by its seed, its generator, a replay, or PyTorch's default."""

from typing import NamedTuple, TypedDict

import torch

from samedice import _arguments
from samedice._profile import Profile, Shard, covers, profile_name
from samedice.torch._base import cuda, internals, routing
from samedice.torch._draws import generators
from samedice.torch._draws.device_generator import DeviceGenerator
from samedice.torch._draws.generators import Position


class Options(TypedDict, total=False):
    """Which numbers to draw. These mean what they mean to `dropout`."""

    seed: int | None
    offset: int
    profile: str | Profile | None
    shard: Shard | None
    generator: torch.Generator | None


class Dice(NamedTuple):
    """With neither a position nor a source, the call draws from the default generator."""

    profile: str
    position: Position | None = None
    source: routing.RandomSource | None = None
    seeded: bool = False  # so every rank has the same position


def choose(
    seed: int | None, offset: int, profile: str | Profile | None, generator: torch.Generator | None
) -> Dice:
    """Check these arguments of a call. A generator is drawn from at once."""
    name = "portable" if profile is None else profile_name(profile)
    if seed is not None:
        if generator is not None:
            raise ValueError("seed and generator were both given; pass one of them")
        return Dice(name, _arguments.seed_and_offset(seed, offset), seeded=True)
    if offset != 0:
        raise ValueError(f"offset is {offset!r}, but there is no seed; pass both or neither")
    if generator is not None:
        _check_generator(generator)
        if own := _standing_in(generator):
            if profile is not None and not covers(profile, own.profile):
                raise ValueError(f"profile is {name}; it must be the generator's, {own.profile}")
            return Dice(own.profile, None, own)
    replay = routing.active_replay()
    if replay is not None and (source := replay.source_for(generator)) is not None:
        if profile is None or covers(profile, source.profile):
            return Dice(source.profile, None, source)
        if generator is None:
            replay.refuse(f"a call in profile {name}", "Leave its profile out, or give it a seed")
    return Dice(name, None if generator is None else _draw_from(generator, name))


_standing_in = torch.compiler.disable(DeviceGenerator.behind)


@torch.compiler.disable
def _check_generator(generator: torch.Generator) -> None:
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator is {generator!r}; it must be a torch.Generator")
    if internals.backward_pass() != -1 and not generators.is_default(generator):
        raise RuntimeError(
            "a generator was given during a backward pass. Activation checkpointing does not "
            "restore it, so the numbers would differ from the forward pass's. Pass seed and "
            "offset instead, or use the default generator."
        )


@torch.compiler.disable
def _draw_from(generator: torch.Generator, profile: str) -> Position:
    if generator.device.type != "cuda" and cuda.is_capturing():
        raise RuntimeError(
            f"generator is on {generator.device}, so a CUDA graph would draw the same numbers in "
            "every run; during a capture it must be a CUDA generator"
        )
    return generators.draw(generator, generators.offset_step(profile))
