"""Seeds and offsets from PyTorch's generators.

Library operators get both as one int64 tensor, the "state". That keeps them pure functions, which a
compiler may merge or recompute at will; only `draw_state` has a side effect.

What a CUDA generator draws stays on its GPU as such a tensor, where the kernels read it.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from samedice._arguments import INT64_LIMIT, UINT64_LIMIT
from samedice.torch._base import internals, library, shards

Position = tuple[int, int] | Tensor  # a seed and an offset, or a state that holds them


class Sealed:
    """A position for an autograd function. The profiler would read a tuple as int64, and raise."""

    __slots__ = ("position",)

    def __init__(self, position: Position) -> None:
        self.position = position


@torch.compiler.assume_constant_result
def _has_generator(device_type: str) -> bool:
    return device_type == "mps" or hasattr(getattr(torch, device_type, None), "default_generators")


def default_generator(device: torch.device) -> torch.Generator:
    """Return the device's generator that `torch.manual_seed` seeds, or else the host's."""
    if not _has_generator(device.type):
        return torch.default_generator
    if device.type == "mps":
        return internals.mps_generator()
    return getattr(torch, device.type).default_generators[device.index or 0]


def is_default(generator: torch.Generator) -> bool:
    """Tell whether this is its device's default generator."""
    default = default_generator(generator.device)
    return internals.identity_of(generator) == internals.identity_of(default)


def offset_step(profile: str) -> int:
    """Return the number that this profile's offsets are multiples of."""
    return 1 if profile.lower().startswith("portable") else 4


def draw(generator: torch.Generator, step: int) -> Position:
    """Draw a position whose offset is a multiple of `step`, without waiting for a GPU."""
    device = generator.device
    if device.type != "cuda":
        word = torch.empty((), dtype=torch.int64, device=device)
        offset = int(word.random_(-INT64_LIMIT, None, generator=generator).item()) % UINT64_LIMIT
        # The generator's draws ignore the upper half of its seed.
        return generator.initial_seed(), offset - offset % step
    # The seed is drawn too: a CUDA graph would keep initial_seed() past the next manual_seed.
    state = torch.empty(2, dtype=torch.int64, device=device)
    state.random_(-INT64_LIMIT, None, generator=generator)
    if step > 1:
        state[1].bitwise_and_(-step)
    return state


def draw_default(tensor: Tensor, profile: str) -> Position:
    """Draw a position for this profile from the default generator of the tensor's device."""
    generator = torch.default_generator if tensor.is_cpu else default_generator(tensor.device)
    return draw(generator, offset_step(profile))


@torch.compiler.disable
def agreed(tensor: Any, position: Position | None, profile: str) -> Position:
    """Return the position of a DTensor's first rank, since ranks are often seeded apart.

    `position` is this rank's; None draws it from the default generator.
    """
    if position is None:
        position = draw_default(tensor, profile)
    mesh = tensor.device_mesh
    state = to_state(position, tensor.device)
    for axis in range(mesh.ndim if shards.is_held_here(tensor) else 0):
        torch.distributed.broadcast(state, group=mesh.get_group(axis), group_src=0)
    return state if state.is_cuda else from_tensor(state)


def _signed(numbers: Sequence[int]) -> list[int]:
    # index() makes a symbolic number a constant: Inductor's own arithmetic stops at 63 bits.
    return [operator.index(n) - UINT64_LIMIT if n >= INT64_LIMIT else n for n in numbers]


def to_tensor(*numbers: int) -> Tensor:
    """Store unsigned 64-bit numbers on the host."""
    return torch.tensor(_signed(numbers), dtype=torch.int64, device="cpu")


def from_tensor(state: Tensor) -> tuple[int, int]:
    """Read a state's seed and offset."""
    seed, offset = state.tolist()
    return seed % UINT64_LIMIT, offset % UINT64_LIMIT


def as_state(position: Position) -> Tensor:
    """Return a position as a library operator takes it."""
    return position if isinstance(position, Tensor) else to_tensor(*position)


def to_state(position: Position, device: torch.device) -> Tensor:
    """Return a position as a state on this device."""
    if isinstance(position, Tensor):
        return position.to(device)
    if device.type != "cuda":
        return to_tensor(*position).to(device)
    # A copy from the host would wait for the stream, but a fill carries its number along.
    fills = [torch.full((), n, dtype=torch.int64, device=device) for n in _signed(position)]
    return torch.stack(fills)


def for_kernel(position: Position, tensor: Tensor) -> tuple[int, int, Tensor | None]:
    """Return the seed, the offset and the state in device memory for a call on this tensor."""
    if not isinstance(position, Tensor):
        return *position, None
    if position.is_cuda and position.device == tensor.device:
        return 0, 0, position
    return *from_tensor(position), None


def _draw_state_vmap(info: Any, dims: Any, anchor: Tensor, step: int) -> tuple[Tensor, int]:
    return torch.stack([_draw_state(one, step) for one in anchor.unbind(dims[0])]), 0


# `anchor` is an empty tensor on the generator's device, new for each call so that no compiler can
# take two draws for one.
_draw_state = library.define(
    "draw_state(Tensor anchor, int step) -> Tensor",
    lambda anchor, step: to_state(draw(default_generator(anchor.device), step), anchor.device),
    lambda anchor, step: anchor.new_empty(2, dtype=torch.int64),
    vmap=_draw_state_vmap,
    tags=(torch.Tag.nondeterministic_seeded,),
)


@torch.compiler.assume_constant_result
def _short_of_memory() -> bool:
    return internals.may_recompute_anything()


def draw_state(device: torch.device, profile: str) -> Tensor:
    """Do what `draw_default` does, in a way that tracers and vmap can follow."""
    step = offset_step(profile)
    if not _has_generator(device.type):
        device = torch.device("cpu")
    if internals.is_transformed():
        # This draws nothing, but vmap refuses or batches it as its `randomness` argument says.
        return _draw_state(torch.randint(1, (0,), device=device), step)
    anchor = torch.empty(0, device=device)
    if torch.compiler.is_dynamo_compiling() and torch.is_grad_enabled() and _short_of_memory():
        # The compiler may then repeat the draw in the backward pass. It restores the generator for
        # that only if the draw is marked as checkpointed.
        return checkpoint(_draw_state, anchor, step, use_reentrant=False)
    return _draw_state(anchor, step)


_as_drawn = library.define(
    "as_drawn(Tensor state) -> Tensor",
    torch.clone,
    torch.empty_like,
    tags=(torch.Tag.nondeterministic_seeded,),
)


def as_drawn(seed: int, offset: int) -> tuple[int, int]:
    """Show a position that Python counted to selective checkpointing, as a random operator's.

    Recomputation skips the draws that the policy saved, and so counts less. A policy that saves the
    random operators must therefore save this position too.
    """
    if any(
        type(mode).__module__ == "torch.utils.checkpoint" for mode in internals.dispatch_modes()
    ):
        return from_tensor(_as_drawn(to_tensor(seed, offset)))
    return seed, offset
