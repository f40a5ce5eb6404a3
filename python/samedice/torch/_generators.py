"""Seeds and offsets from PyTorch's generators.

Library operators get both as one int64 tensor, the "state". That keeps them pure functions, which a
compiler may merge or recompute at will; only `draw_state` has a side effect.
"""

import operator
from typing import Any

import torch
import torch._functorch.config
import torch.fx.traceback
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from samedice._arguments import INT64_LIMIT, UINT64_LIMIT
from samedice.torch import _tensors


@torch.compiler.assume_constant_result
def _has_generator(device_type: str) -> bool:
    return device_type == "mps" or hasattr(getattr(torch, device_type, None), "default_generators")


def default_generator(device: torch.device) -> torch.Generator:
    """Return the device's generator that `torch.manual_seed` seeds, or else the host's."""
    if not _has_generator(device.type):
        return torch.default_generator
    if device.type == "mps":
        return torch.mps._get_default_mps_generator()
    return getattr(torch, device.type).default_generators[device.index or 0]


def offset_step(profile: str) -> int:
    """Return the number that this profile's offsets are multiples of."""
    return 1 if profile.lower().startswith("portable") else 4


def draw(generator: torch.Generator, step: int) -> tuple[int, int]:
    """Return the generator's seed, since its draws ignore the upper half, and one 64-bit draw."""
    word = torch.empty((), dtype=torch.int64, device=generator.device)
    offset = int(word.random_(-INT64_LIMIT, None, generator=generator).item()) % UINT64_LIMIT
    return generator.initial_seed(), offset - offset % step


def draw_default(device: torch.device, profile: str) -> tuple[int, int]:
    """Draw a seed and an offset for this profile from the device's default generator."""
    return draw(default_generator(device), offset_step(profile))


def to_tensor(*numbers: int) -> Tensor:
    """Store unsigned 64-bit numbers on the host."""
    # index() makes a symbolic number a constant: Inductor's own arithmetic stops at 63 bits.
    signed = [operator.index(n) - UINT64_LIMIT if n >= INT64_LIMIT else n for n in numbers]
    return torch.tensor(signed, dtype=torch.int64, device="cpu")


def from_tensor(state: Tensor) -> list[int]:
    """Undo `to_tensor`."""
    return [value % UINT64_LIMIT for value in state.tolist()]


# `anchor` is an empty tensor on the generator's device, new for each call so that no compiler can
# take two draws for one.
_tensors.LIBRARY.define(
    "draw_state(Tensor anchor, int step) -> Tensor", tags=(torch.Tag.nondeterministic_seeded,)
)
_draw_state = torch.ops.samedice.draw_state.default


@torch.library.impl("samedice::draw_state", "default", lib=_tensors.LIBRARY)
def _draw_state_kernel(anchor: Tensor, step: int) -> Tensor:
    return to_tensor(*draw(default_generator(anchor.device), step)).to(anchor.device)


@torch.library.register_fake("samedice::draw_state", lib=_tensors.LIBRARY)
def _draw_state_fake(anchor: Tensor, step: int) -> Tensor:
    return anchor.new_empty(2, dtype=torch.int64)


def _draw_state_vmap(info: Any, dims: Any, anchor: Tensor, step: int) -> tuple[Tensor, int]:
    return torch.stack([_draw_state(one, step) for one in anchor.unbind(dims[0])]), 0


torch.library.register_vmap("samedice::draw_state", _draw_state_vmap, lib=_tensors.LIBRARY)


@torch.compiler.assume_constant_result
def _short_of_memory() -> bool:
    """Tell whether the graph that is being traced has an activation memory budget below 1."""
    annotations = torch.fx.traceback.get_current_meta().get("custom", {})
    default = torch._functorch.config.activation_memory_budget
    return bool(annotations.get("_region_activation_memory_budget", default) < 1)


def draw_state(device: torch.device, step: int) -> Tensor:
    """Do what `draw` does with the default generator, in a way that tracers and vmap can follow."""
    if not _has_generator(device.type):
        device = torch.device("cpu")
    if _tensors.is_transformed():
        # This draws nothing, but vmap refuses or batches it as its `randomness` argument says.
        return _draw_state(torch.randint(1, (0,), device=device), step)
    anchor = torch.empty(0, device=device)
    if torch.compiler.is_dynamo_compiling() and torch.is_grad_enabled() and _short_of_memory():
        # The compiler may then repeat the draw in the backward pass. It restores the generator for
        # that only if the draw is marked as checkpointed.
        return checkpoint(_draw_state, anchor, step, use_reentrant=False)
    return _draw_state(anchor, step)
