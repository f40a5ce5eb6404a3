"""Attention's library operators, and its formula for what they cannot differentiate.

The operators end with the fields of `Spec`. A state with two axes has a row for each sample.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals, library
from samedice.torch._base.tensors import has_kernels, wide_dtype, without_autocast
from samedice.torch._draws import attention_blocks as blocks
from samedice.torch._draws.attention_blocks import Spec, Walk

_TENSORS = "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor state"
_SPEC = (
    "float p, str profile, str kernel, ScalarType weights_dtype, float scale, SymInt? diagonal, "
    "SymInt[] whole, SymInt[] origin"
)


def by_formula(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, state: Tensor, spec: Spec
) -> Tensor:
    """Attend in PyTorch's operations, with tensors of any rank. This stores the weights."""
    dtype, wide = query.dtype, wide_dtype(query.dtype)
    query, key, value = (each.to(wide) for each in (query, key, value))
    diagonal = None if spec.diagonal is None else spec.diagonal + spec.origin[-2]
    with without_autocast(query.device.type):
        weights = blocks.probabilities((query * spec.scale) @ key.mT, mask, diagonal)
        near = state.to(query.device if has_kernels(query) else "cpu")
        factors = _factors(near, weights.shape, wide, *spec).to(query.device)
        return ((weights * factors) @ value).to(dtype)


def _empty_summaries(query: Tensor) -> Tensor:
    rows = query.shape[0] * query.shape[1] * query.shape[2] if has_kernels(query) else 0
    device = query.device if has_kernels(query) else "cpu"
    return torch.empty((rows, blocks.SUMMARY_FIELDS), dtype=torch.float64, device=device)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    query = arguments[0]
    summaries = _empty_summaries(query)
    with without_autocast(query.device.type):
        return Walk(*arguments[:5], Spec(*arguments[5:])).forward(summaries), summaries  # type: ignore[call-arg]


def _fake_forward(query: Tensor, key: Tensor, value: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return blocks.empty_output(query, value, Spec(*others[2:]).kernel), _empty_summaries(query)


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    with without_autocast(arguments[0].device.type):
        return tuple(Walk(*arguments[:5], Spec(*arguments[8:])).backward(*arguments[5:8]))  # type: ignore[call-arg]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:5], output[1])
    ctx.spec = Spec(*inputs[5:])


def _gradients_by_formula(
    given: list[Any], needs: Sequence[bool], state: Tensor, spec: Spec, grad: Tensor
) -> list[Any]:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that each has its own gradient even if they are one tensor.
        query, key, value, mask = given = [t if t is None else t.view_as(t) for t in given]
        key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
        out = by_formula(query, key, value, mask, state, spec)
    wanted = [each for each, need in zip(given, needs, strict=True) if need]
    made = iter(torch.autograd.grad(out, wanted, grad, create_graph=again))
    return [next(made) if need else None for need in needs]


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    *given, state, summaries = ctx.saved_tensors
    needs, found = ctx.needs_input_grad[:4], [None] * (5 + len(ctx.spec))
    if grad is None:
        return tuple(found)
    if torch.is_grad_enabled() or internals.is_transformed():
        gradients = _gradients_by_formula(given, needs, state, ctx.spec, grad)
    else:
        gradients = _attention_backward(*given, state, grad, summaries, needs, *ctx.spec)
    parts = zip(gradients, given, needs, strict=True)
    return *(made.to(each.dtype) if need else None for made, each, need in parts), *found[4:]


def _factors_kernel(
    state: Tensor, shape: Sequence[int], dtype: torch.dtype, *fields: Any
) -> Tensor:
    return blocks.factors(state, shape, dtype, Spec(*fields), [0] * len(shape))


def _factors_vmap(info: Any, dims: Any, states: Tensor, *others: Any) -> tuple[Tensor, int]:
    return torch.stack([_factors(state, *others) for state in states.unbind(dims[0])]), 0


attention = library.define(
    f"attention({_TENSORS}, {_SPEC}) -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
    save=_save,
    backward=_differentiate,
)
_attention_backward = library.define(
    f"attention_backward({_TENSORS}, Tensor grad, Tensor summaries, bool[4] needs, {_SPEC}) -> "
    "(Tensor, Tensor, Tensor, Tensor)",
    _backward,
    lambda *arguments: tuple(blocks.empty_gradients(arguments[:4], arguments[7])),
)
_factors = library.define(
    f"attention_factors(Tensor state, SymInt[] shape, ScalarType dtype, {_SPEC}) -> Tensor",
    _factors_kernel,
    lambda state, shape, dtype, *_: state.new_empty(shape, dtype=dtype),
    vmap=_factors_vmap,
)
