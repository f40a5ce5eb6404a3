"""Finds attention's kernel and its random state, and picks a way to run it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from samedice import _core
from samedice._profile import Profile, Shard, shard_lists
from samedice.torch._base import internals, routing
from samedice.torch._base.tensors import (
    MAX_RANK,
    is_direct,
    is_dtensor,
    layout,
    wide_dtype,
)
from samedice.torch._draws import attention_choice, attention_ops, generators
from samedice.torch._draws.attention_blocks import Spec, options_for
from samedice.torch._draws.attention_call import Call
from samedice.torch._draws.dice import Dice, choose
from samedice.torch._draws.dropout_kernels import family_of


@torch.compiler.disable
def _kernel_on_a_gpu(call: Call, dice: Dice, profile: str | Profile | None, queries: int) -> str:
    replay = routing.active_replay() if dice.source is not None else None
    asked = profile or (replay.asked if replay and replay.profile == dice.profile else dice.profile)
    gpu = attention_choice.Gpu(None, (2, 11))
    if family_of(dice.profile) == "cuda":
        gpu = attention_choice.gpu_of(asked, Profile(dice.profile).name, replay is not None)
    seen = attention_choice.Call(*call[:5], queries, call.diagonal == 0, bool(call.diagonal))
    kernel, obstacle, way_round = attention_choice.choose(seen, gpu, call.enable_gqa)
    what = f"the dropout of scaled_dot_product_attention in {obstacle}"
    if obstacle and replay is None:
        raise RuntimeError(f"profile {dice.profile} cannot reproduce {what}. {way_round}.")
    if obstacle and replay is not None:
        replay.refuse(what, way_round)
    return kernel


def run(
    call: Call,
    keeps_copies: bool = False,
    *,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Attend. With `keeps_copies`, the caller may change its tensors before backward."""
    dice = choose(seed, offset, profile, generator)
    kernel = "math"
    if family_of(dice.profile) != "portable" and call.p > 0:
        kernel = _kernel_on_a_gpu(call, dice, profile, _place(call, shard)[0][-2])
    if any(is_dtensor(each) for each in call[:4]):
        if shard is not None:
            raise ValueError("shard was given for a DTensor, which knows its own")
        return _run_distributed(call, dice, kernel)
    if keeps_copies and torch.is_grad_enabled() and is_direct(*call[:4]):
        call = Call(*(each if each is None else _copied(each) for each in call[:4]), *call[4:])  # type: ignore[call-arg, arg-type]
    return _run_block(call, dice, shard, kernel)


def _copied(tensor: Tensor) -> Tensor:
    """Copy a tensor without its broadcasting."""
    if tensor.requires_grad or 0 not in tensor.stride():
        return tensor.clone()
    once = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return once.clone().expand(tensor.shape)


def _place(call: Call, shard: Shard | None) -> tuple[list[int], list[int]]:
    """Return the whole shape and the origin of the weights, from their shard or the query's."""
    whole, origin = shard_lists(shard)
    if whole is None or origin is None:
        return list(call.shape), [0] * len(call.shape)
    whole, origin = list(whole), list(origin)
    if whole and whole[-1] == call.query.shape[-1]:
        whole[-1] = call.shape[-1]
    blocks = zip(origin, call.shape, whole, strict=False)
    if len(whole) != len(call.shape) or origin[-1] or any(a + n > end for a, n, end in blocks):
        raise ValueError(
            f"shard is {shard}; it must place weights of shape {list(call.shape)}, or the query, "
            "from 0 on the last axis"
        )
    return whole, origin


def _state(call: Call, dice: Dice, spec: Spec) -> tuple[Tensor, Spec]:
    if call.p == 0:
        return generators.to_tensor(0, 0), spec
    if dice.source is None and dice.position is None:
        return generators.draw_state(call.query.device, spec.profile), spec
    if dice.position is not None:
        return generators.as_state(dice.position), spec
    assert dice.source is not None
    # Rows of different samples have the same numbers as in eager attention.
    axis = 0 if len(call.shape) > 2 else MAX_RANK
    if samples := dice.source.samples(call.shape, Shard(spec.whole, spec.origin), axis):
        states = torch.stack([generators.to_tensor(*each) for each in samples.positions])
        return states, spec._replace(whole=samples.shard.global_shape, origin=samples.shard.origin)
    whole = layout(spec.weights_dtype, spec.whole, [0] * len(spec.whole))
    options = options_for(spec._replace(origin=[0] * len(spec.whole)), [0] * len(spec.whole))
    increment = _core.softmax_dropout_increment(whole, options)
    return generators.to_tensor(*dice.source.reserve(increment)), spec


def _run_block(call: Call, dice: Dice, shard: Shard | None, kernel: str) -> Tensor:
    query, key, value, mask = call[:4]
    narrow = kernel != "math" or (family_of(dice.profile) == "cuda" and _keeps_16_bits())
    dtype = query.dtype if narrow else wide_dtype(query.dtype)
    spec = Spec(
        call.p, dice.profile, kernel, dtype, call.scale, call.diagonal, *_place(call, shard)
    )
    state, spec = _state(call, dice, spec)
    batch_axes = len(call.batch) - (len(call.batch) > 1 or call.enable_gqa)
    if (
        not internals.is_transformed()
        and query.device.type not in ("lazy", "xla")  # which have no views inside an operator
        and all(each.numel() > 0 for each in (query, key, value))
        and call.batch == call.shape[:-2]
        and (batch_axes == 1 or (state.dim() == 1 and (shard is None or batch_axes == 0)))
    ):
        return _run_in_four(call, batch_axes, state, spec)
    if call.enable_gqa:
        heads = query.shape[-3]
        key, value = (t.repeat_interleave(heads // max(t.shape[-3], 1), -3) for t in (key, value))
    return attention_ops.by_formula(query, key, value, mask, state, spec)


def _run_in_four(call: Call, batch_axes: int, state: Tensor, spec: Spec) -> Tensor:
    """Give the operator one axis of batches and one of heads."""
    batch, heads = call.batch[:batch_axes], call.batch[batch_axes:]

    def in_four(tensor: Tensor, expands: bool = True) -> Tensor:
        tensor = tensor[(None,) * (len(call.shape) - tensor.dim())]
        tensor = tensor if heads else tensor.unsqueeze(-3)
        if expands or batch_axes > 1:
            tensor = tensor.expand(*batch, -1, -1, -1)
        return tensor.flatten(0, -4) if batch else tensor.unsqueeze(0)

    query = in_four(call.query.expand(*call.batch, -1, -1))
    mask = None if call.mask is None else in_four(call.mask, expands=False)
    added = 0 if heads else 1
    whole = [math.prod(spec.whole[:batch_axes]), *[1] * added, *spec.whole[batch_axes:]]
    origin = [sum(spec.origin[:batch_axes]), *[0] * added, *spec.origin[batch_axes:]]
    tensors = query, in_four(call.key), in_four(call.value), mask, state
    out = attention_ops.attention(*tensors, *spec._replace(whole=whole, origin=origin))[0]
    if spec.kernel == "flash" and (spare := -out.shape[3] % 8):  # it works on padded heads
        return functional.pad(out, (0, spare))[..., :-spare]
    return out if len(call.shape) == 4 else out.view(*call.shape[:-1], out.shape[3])


@torch.compiler.assume_constant_result
def _keeps_16_bits() -> bool:
    return bool(torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed())


@torch.compiler.disable
def _run_distributed(call: Call, dice: Dice, kernel: str) -> Tensor:
    from samedice.torch._draws import attention_dtensor  # noqa: PLC0415 (slow)

    return attention_dtensor.run(call, dice, lambda *block: _run_block(*block, kernel))  # type: ignore[call-arg]
