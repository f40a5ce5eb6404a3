"""Fills a tensor without autograd: in place where the kernels can, and else by way of a twin."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedice import _core
from samedice._distributions import (
    Bernoulli,
    BernoulliEach,
    Draw,
    Multinomial,
    Normal,
    Uniform,
    multinomial_shape,
)
from samedice._profile import Profile, Shard, shard_lists
from samedice.torch._base import cuda, internals, routing, shards
from samedice.torch._base.tensors import (
    MAX_RANK,
    capsule,
    check_floating,
    fresh,
    has_kernels,
    is_direct,
    is_dtensor,
)
from samedice.torch._draws import dice, generators


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _as_real(tensor: Tensor, draw: Draw, shard: Shard | None) -> tuple[Tensor, Draw, Shard | None]:
    """Draw the two parts of complex numbers as PyTorch does."""
    if isinstance(draw, Normal):
        draw = Normal(draw.mean, draw.std / math.sqrt(2))
    if shard is not None:
        shard = Shard((*shard.global_shape, 2), (*shard.origin, 0))
    return torch.view_as_real(tensor), draw, shard


def _where_drawn(tensor: Tensor) -> torch.device:
    return tensor.device if has_kernels(tensor) else torch.device("cpu")


def _twin(tensor: Tensor, dtype: torch.dtype, same_order: bool) -> Tensor:
    order = list(range(tensor.dim()))
    if same_order:
        order.sort(key=lambda axis: -tensor.stride()[axis])
    device = _where_drawn(tensor)
    return fresh(torch.empty_permuted(tensor.shape, order, dtype=dtype, device=device))


class Given(NamedTuple):
    """A distribution whose parameters are tensors. `make` takes them, once they are plain."""

    make: Callable[..., Draw]
    tensors: dict[str, Tensor]
    elementwise: bool = True  # so they are broadcast to the result


def bernoulli(p: float | Tensor) -> Draw | Given:
    """Return the distribution of coin flips with one probability, or with a tensor of them."""
    if not isinstance(p, Tensor):
        return Bernoulli(p)
    return Given(lambda each: BernoulliEach(capsule(each)), {"p": p})


def _multinomial(weights: Tensor, samples: int, replacement: bool) -> Given:
    """Return the distribution of classes with these weights."""

    def make(rows: Tensor) -> Draw:
        return Multinomial(capsule(rows), rows.numel(), samples, replacement)

    return Given(make, {"input": weights}, elementwise=False)


def _local(name: str, parameter: Any, tensor: Any, elementwise: bool) -> Tensor:
    check_floating(name, parameter)
    if is_dtensor(parameter) != is_dtensor(tensor):
        raise TypeError(f"one of {name} and the result is a DTensor; both must be, or neither")
    if not is_dtensor(parameter):
        parameter = parameter.to(_where_drawn(tensor))
    try:
        parameter = parameter.expand(tensor.shape) if elementwise else parameter
    except RuntimeError:
        raise ValueError(
            f"{name} has shape {list(parameter.shape)}; it must broadcast to {list(tensor.shape)}"
        ) from None
    if is_dtensor(parameter):
        return parameter.redistribute(placements=tensor.placements).to_local()
    return parameter


def _as_plain(
    tensor: Any, draw: Draw | Given, shard: Shard | None
) -> tuple[Tensor, Draw | Given, Shard | None]:
    """Put a call in terms of this rank's real tensors."""
    if isinstance(draw, Given):
        tensors = {n: _local(n, t, tensor, draw.elementwise) for n, t in draw.tensors.items()}
        draw = draw._replace(tensors=tensors)
    if is_dtensor(tensor):
        if shard is not None:
            raise ValueError("shard was given for a DTensor, which knows its own")
        tensor, shard = tensor.to_local(), shards.shard_of(tensor)
    if tensor.is_complex() and isinstance(draw, Uniform | Normal):
        return _as_real(tensor, draw, shard)
    return tensor, draw, shard


def fill(
    tensor: Tensor,
    distribution: Draw | Given,
    profile: str,
    position: generators.Position,
    shard: Shard | None = None,
) -> int:
    """Fill any dense tensor, and return the offset's increment."""
    if is_dtensor(tensor) and not shards.is_held_here(tensor):
        return 0
    tensor, given, shard = _as_plain(tensor, distribution, shard)
    near = _where_drawn(tensor)
    if isinstance(given, Given):
        draw = given.make(*(t.to(near).detach().resolve_neg() for t in given.tensors.values()))
    else:
        draw = given

    global_shape, origin = shard_lists(shard)

    def into(out: Tensor) -> int:
        seed, offset, state = generators.for_kernel(position, out)
        options = _core.RandomOptions(profile, global_shape, origin, seed, offset)
        size = draw.workspace_bytes if out.is_cuda else 0
        workspace = out.new_empty(size, dtype=torch.uint8) if size else None
        increment = draw.into(capsule(out), cuda.placed(options, out, state, workspace))
        if out.is_cuda and isinstance(draw, Multinomial):  # which marks a bad row with -1
            message = "the weights must be finite, at least 0, and not all 0 in a row"
            internals.assert_on_device((out >= 0).all(), message)
        return increment

    drawn_as = draw.storage_type(_name(tensor.dtype), profile, global_shape or tensor.shape)
    fits = tensor.dim() <= MAX_RANK
    if fits and drawn_as == _name(tensor.dtype) and is_direct(tensor):
        increment = into(tensor)
        torch.autograd.graph.increment_version(tensor)
        return increment

    follows_memory = shard is None and _core.Profile.named(profile).family == "cuda"
    with internals.unwatched():
        twin = _twin(tensor, getattr(torch, drawn_as), follows_memory)
        flat = twin if fits or shard else twin.as_strided((twin.numel(),), (1,))
        increment = into(flat)
        if twin.is_cuda and tensor.dtype == torch.bool and isinstance(draw, BernoulliEach):
            # The kernel marks a bad probability with 255, which a bool would pass off as True.
            internals.assert_on_device((twin <= 1).all(), "every element of p must be in [0, 1]")
    tensor.copy_(twin)
    return increment


def fill_from(
    source: routing.RandomSource,
    tensor: Tensor,
    draw: Draw | Given,
    profile: str = "",
    shard: Shard | None = None,
) -> Tensor:
    """Fill a tensor from a replay's source, move that on, and return the tensor."""
    profile = profile or source.profile
    if is_dtensor(tensor) and not shards.is_held_here(tensor):
        return tensor
    local, draw, shard = _as_plain(tensor, draw, shard)
    by_rows = isinstance(draw, Given) and not draw.elementwise  # whose last axis has no samples
    shape = next(iter(draw.tensors.values())).shape if isinstance(draw, Given) else local.shape
    samples = source.samples(shape, shard, -2 if by_rows else None)
    if samples is None:
        source.reserve(fill(local, draw, profile, source.reserve(0), shard))
        return tensor
    for index, position in enumerate(samples.positions):
        one = draw
        if isinstance(draw, Given):
            slices = {n: t.narrow(samples.axis, index, 1) for n, t in draw.tensors.items()}
            one = draw._replace(tensors=slices)
        fill(local.narrow(samples.axis, index, 1), one, profile, position, samples.shard)
    return tensor


@torch.compiler.disable
def filled(
    tensor: Tensor,
    draw: Draw | Given,
    *,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Fill a tensor as a call with these options does, and return it."""
    name, position, source, seeded = dice.choose(seed, offset, profile, generator)
    if tensor.is_meta:
        return tensor
    with torch.no_grad():
        if source is not None:
            return fill_from(source, tensor, draw, name, shard)
        if is_dtensor(tensor) and not seeded:
            position = generators.agreed(tensor, position, name)
        elif position is None:
            position = generators.draw_default(tensor, name)
        fill(tensor, draw, name, position, shard)
    return tensor


def sampled(
    fill: Callable[[Tensor, Given], Tensor],
    input: Any,
    num_samples: int,
    replacement: bool,
    out: Tensor | None = None,
) -> Tensor:
    """Do what `torch.multinomial` does, with this way to fill a tensor."""
    check_floating("input", input)
    shape = multinomial_shape(input.shape, num_samples, replacement)
    if is_dtensor(input):  # a row has to be whole
        whole = sampled(fill, input.full_tensor(), num_samples, replacement)
        found = type(input).from_local(whole, input.device_mesh)
        return found if out is None else out.copy_(found)
    if out is not None and out.device != input.device:
        raise ValueError(f"out is on {out.device}; it must be on the input's, {input.device}")
    out = input.new_empty(shape, dtype=torch.int64) if out is None else out.resize_(shape)
    return fill(out, _multinomial(input, shape[-1], replacement))
