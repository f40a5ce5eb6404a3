"""Chooses a call's random numbers: by its seed, its generator, a replay, or PyTorch's default."""

from typing import NamedTuple

import torch

from samedice import _arguments
from samedice._profile import Profile, profile_name
from samedice.torch._base import cuda as _cuda
from samedice.torch._base import routing as _routing
from samedice.torch._base import tensors as _tensors
from samedice.torch._draws import generators as _generators
from samedice.torch._draws.generators import Position


class Dice(NamedTuple):
    """With neither a position nor a source, the call draws from the default generator."""

    profile: str
    position: Position | None = None
    source: _routing.RandomSource | None = None


def choose(
    seed: int | None, offset: int, profile: str | Profile | None, generator: torch.Generator | None
) -> Dice:
    """Check these arguments of a call. A generator is drawn from at once."""
    name = "portable" if profile is None else profile_name(profile)
    if seed is not None:
        if generator is not None:
            raise ValueError("seed and generator were both given; pass one of them")
        return Dice(name, _arguments.seed_and_offset(seed, offset))
    if offset != 0:
        raise ValueError(f"offset is {offset!r}, but there is no seed; pass both or neither")
    if generator is not None:
        return Dice(name, _draw_from(generator, name))
    source = _routing.random_source()
    if source is not None:
        if profile is None or Profile(name).name == source.profile:
            return Dice(source.profile, None, source)
        source.refuse(f"a call in profile {name}", "Leave its profile out, or give it a seed")
    return Dice(name)


@torch.compiler.disable
def _draw_from(generator: torch.Generator, profile: str) -> Position:
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator is {generator!r}; it must be a torch.Generator")
    if _tensors.in_backward() and generator is not _generators.default_generator(generator.device):
        raise RuntimeError(
            "a generator was given during a backward pass. Activation checkpointing does not "
            "restore it, so the numbers would differ from the forward pass's. Pass seed and "
            "offset instead, or use the default generator."
        )
    if generator.device.type != "cuda" and _cuda.is_capturing():
        raise RuntimeError(
            f"generator is on {generator.device}, so a CUDA graph would draw the same numbers in "
            "every run; during a capture it must be a CUDA generator"
        )
    return _generators.draw(generator, _generators.offset_step(profile))
