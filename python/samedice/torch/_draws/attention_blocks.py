"""Attention without autograd, a block of queries at a time. The weights are never stored whole.

Tensors have the shape (batch, heads, positions, features). Keys and values may have fewer heads,
and the mask may have size 1 on any axis. All products are in float32 or wider, so a 16-bit result
is rounded once.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from samedice import _core
from samedice.torch._base import cuda
from samedice.torch._base.products import Products
from samedice.torch._base.tensors import capsule, has_kernels, layout, wide_dtype
from samedice.torch._draws import generators
from samedice.torch._draws.dropout_kernels import unpacked_bits

SUMMARY_FIELDS = 7
_LARGE_HEAD = 1 << 17  # weights, from which a CPU takes one head at a time
_CPU_BLOCK, _ACCELERATOR_BLOCK = 1 << 20, 1 << 25


class Spec(NamedTuple):
    """What defines a call, but for its tensors and its random state."""

    p: float
    profile: str
    kernel: str
    weights_dtype: torch.dtype
    scale: float
    diagonal: int | None  # causal attention: query q sees keys up to q + diagonal
    # The place of the weights in the whole tensor, or of each sample's if each has its own state.
    whole: Sequence[int]
    origin: Sequence[int]


def options_for(
    spec: Spec, start: Sequence[int], seed: int = 0, offset: int = 0
) -> _core.SoftmaxDropoutOptions:
    """Return the options for the block of weights that starts here."""
    origin = [first + more for first, more in zip(spec.origin, start, strict=True)]
    whole = layout(spec.weights_dtype, spec.whole, [0] * len(origin))
    kernel = _core.AttentionKernel[spec.kernel]
    arguments = spec.p, spec.profile, kernel, whole, origin, spec.diagonal
    return _core.SoftmaxDropoutOptions(*arguments, seed, offset)


def _placed(
    spec: Spec, state: Tensor, start: Sequence[int], tensor: Tensor
) -> _core.SoftmaxDropoutOptions:
    if state.dim() == 2:
        state, start = state[start[0]], [0, *start[1:]]
    seed, offset, on_device = generators.for_kernel(state, tensor)
    size = -(-tensor.numel() // 128) * 16
    workspace = tensor.new_empty(size, dtype=torch.uint8) if tensor.is_cuda else None
    return cuda.placed(options_for(spec, start, seed, offset), tensor, on_device, workspace)


def factors(
    state: Tensor, shape: Sequence[int], dtype: torch.dtype, spec: Spec, start: Sequence[int]
) -> Tensor:
    """Return what dropout multiplies each weight of a block by, on the state's device."""
    if state.dim() == 2 and shape[0] > 1:
        starts = ([start[0] + k, *start[1:]] for k in range(shape[0]))
        return torch.cat([factors(state, [1, *shape[1:]], dtype, spec, each) for each in starts])
    bits = state.new_empty(-(-math.prod(shape) // 128) * 16, dtype=torch.uint8)
    block = layout(dtype, shape, [0] * len(shape))
    scale = _core.softmax_dropout_mask(block, capsule(bits), _placed(spec, state, start, bits))
    return unpacked_bits(bits, shape).to(dtype) * scale


def probabilities(scores: Tensor, mask: Tensor | None, diagonal: int | None) -> Tensor:
    """Do in PyTorch's operations what the kernel does before its dropout."""
    if mask is not None:
        is_added = mask.is_floating_point()
        scores = scores + (mask if is_added else torch.where(mask, 0, -math.inf)).to(scores.dtype)
    if diagonal is not None:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril(diagonal)
        scores = scores.masked_fill(~seen, -math.inf)
    blind = (scores.detach() == -math.inf).all(-1, keepdim=True)  # whose softmax would be NaN
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def empty_output(query: Tensor, value: Tensor, kernel: str) -> Tensor:
    """Allocate the result with that kernel's layout, which a dropout after it follows."""
    if kernel == "flash":
        return torch.empty_like(query)
    order = (0, 2, 1, 3) if kernel == "efficient" else (0, 1, 2, 3)
    shape = (*query.shape[:3], value.shape[3])
    return torch.empty_permuted(shape, order, dtype=query.dtype, device=query.device)


class _Block(NamedTuple):
    place: tuple[slice, slice, slice]  # of its batch, heads and queries
    keys: int  # that it can see
    columns: int  # those, and perhaps more that make a round number


class Walk:
    """One pass over the blocks. Both passes take the same ones, in the same order."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        state: Tensor,
        spec: Spec,
    ) -> None:
        self._query, self._key, self._value, self._mask = query, key, value, mask
        self._state, self._spec = state, spec
        self._products = Products(wide_dtype(query.dtype), query.device)
        _, heads, queries, _ = query.shape
        keys = key.shape[2]
        if query.is_cpu and queries * keys >= _LARGE_HEAD:
            doubled = spec.diagonal is None and keys <= 512 and queries % 512 == 0
            self._steps = 1, 1, 512 if doubled else 256
        else:
            room = (_CPU_BLOCK if query.is_cpu else _ACCELERATOR_BLOCK) // (heads * keys)
            rows = min(queries, max(room, 64))
            self._steps = 1 if state.dim() == 2 else max(room // rows, 1), heads, rows
        # oneDNN keeps code for each shape, so it gets only a few.
        self._rounds = self._products.through_onednn and self._steps[:2] == (1, 1) and keys >= 128
        self._summarised = 0

    def _rounded(self, keys: int) -> int:
        return self._products.padded(-(-keys // 128) * 128) if self._rounds else keys

    def _groups(self) -> Iterator[tuple[tuple[slice, slice], Tensor, Tensor]]:
        """Yield some batches and heads, with their keys and values."""
        ranges = (
            range(0, size, step)
            for size, step in zip(self._query.shape, self._steps[:2], strict=False)
        )
        for batch, head in itertools.product(*ranges):
            group = slice(batch, batch + self._steps[0]), slice(head, head + self._steps[1])
            yield group, self._of_group(self._key, group), self._of_group(self._value, group)

    def _own_heads(self, tensor: Tensor, group: tuple[slice, slice]) -> Tensor:
        if self._steps[1] > 1:
            return tensor[group[0]]
        head = group[1].start * tensor.shape[1] // self._query.shape[1]
        return tensor[group[0], head : head + 1]

    def _of_group(self, tensor: Tensor, group: tuple[slice, slice]) -> Tensor:
        some = self._own_heads(tensor, group).to(self._products.dtype)
        if some.shape[1] < self._steps[1]:
            some = some.repeat_interleave(self._steps[1] // some.shape[1], 1)
        spare = self._rounded(some.shape[2]) - some.shape[2]
        return (functional.pad(some, (0, 0, 0, spare)) if spare else some).contiguous()

    def _blocks(self, group: tuple[slice, slice]) -> Iterator[_Block]:
        queries, keys, diagonal = self._query.shape[2], self._key.shape[2], self._spec.diagonal
        for first in range(0, queries, self._steps[2]):
            end = min(first + self._steps[2], queries)
            seen = keys if diagonal is None else self._spec.origin[2] + end + diagonal
            columns = self._rounded(min(max(seen, 1), keys))
            yield _Block((*group, slice(first, end)), min(columns, keys), columns)

    def _multiplied(self, a: Tensor, b: Tensor, block: _Block) -> Tensor:
        is_full = block.place[2].stop - block.place[2].start == self._steps[2]
        # oneDNN adds a long row in one chain, which would double a float32 result's error.
        is_exact = self._query.dtype.itemsize == 2 or a.shape[3] <= 128
        if self._rounds and is_full and is_exact:
            return self._products.product(a[0, 0], b[0, 0])[None, None]
        return a @ b

    def _rows(self, tensor: Tensor, block: _Block) -> Tensor:
        return tensor[block.place].to(self._products.dtype)

    @staticmethod
    def _under(mask: Tensor, block: _Block) -> Tensor:
        parts = zip((*block.place, slice(block.keys)), mask.shape, strict=True)
        return mask[tuple(part if size > 1 else slice(None) for part, size in parts)]

    def _softmax(
        self, block: _Block, scores: Tensor, grad: Tensor | None, summaries: Tensor
    ) -> None:
        """Turn the scores into weights, and the weights' gradient into the scores', in place."""
        if block.columns > block.keys:  # the other columns hold 0
            scores, grad = (
                scores[..., : block.keys],
                None if grad is None else grad[..., : block.keys],
            )
        spec, start = self._spec, [*(each.start for each in block.place), 0]
        mask = None if self._mask is None else self._under(self._mask, block)
        if has_kernels(scores):
            first, self._summarised = (
                self._summarised,
                self._summarised + math.prod(scores.shape[:3]),
            )
            mask = mask if mask is None or mask.is_floating_point() else mask.view(torch.uint8)
            arrays = scores, grad, mask, summaries[first : self._summarised]
            _core.softmax_dropout(*map(capsule, arrays), _placed(spec, self._state, start, scores))  # type: ignore[call-arg, arg-type]
            return
        diagonal = None if spec.diagonal is None else spec.diagonal + spec.origin[2] + start[2]
        whole = probabilities(scores, mask, diagonal)
        drawn = factors(self._state.cpu(), scores.shape, scores.dtype, spec, start)
        torch.mul(whole, drawn.to(scores.device), out=scores)
        if grad is not None:
            grad.mul_(scores).sub_(whole * grad.sum(-1, keepdim=True))

    def forward(self, summaries: Tensor) -> Tensor:
        """Return the result, and write a summary of each row."""
        out = empty_output(self._query, self._value, self._spec.kernel)
        for group, key, value in self._groups():
            for block in self._blocks(group):
                query = (self._rows(self._query, block) * self._spec.scale).contiguous()
                scores = self._multiplied(query, key[:, :, : block.columns].mT, block)
                self._softmax(block, scores, None, summaries)
                out[block.place] = self._multiplied(scores, value[:, :, : block.columns], block)
        return out

    def backward(self, grad_out: Tensor, summaries: Tensor, needs: Sequence[bool]) -> list[Tensor]:
        """Return the gradients of the query, key, value and mask, or else empty tensors."""
        given = self._query, self._key, self._value, self._mask
        gradients = empty_gradients(given, needs)
        for each in gradients[1:]:
            each.zero_()
        grad_query, *grad_keys, grad_mask = gradients
        for group, key, value in self._groups():
            # Transposed, since the products are quicker with the weights on their right.
            sums = [each.new_zeros(each.mT.shape) for each in (key, value)]
            for block in self._blocks(group):
                query = (self._rows(self._query, block) * self._spec.scale).contiguous()
                arriving, seen = (
                    self._rows(grad_out, block).contiguous(),
                    key[:, :, : block.columns],
                )
                weights = self._multiplied(query, seen.mT, block)
                grad = self._multiplied(arriving, value[:, :, : block.columns].mT, block)
                self._softmax(block, weights, grad, summaries)
                if needs[0]:
                    grad_query[block.place] = self._multiplied(grad, seen, block) * self._spec.scale
                for need, own, left, right in zip(
                    needs[1:3], sums, (query, arriving), (grad, weights), strict=True
                ):
                    if need:
                        own[..., : block.columns] += self._multiplied(left.mT, right, block)
                if needs[3]:
                    under = self._under(grad_mask, block)
                    under += grad[..., : block.keys].sum_to_size(under.shape)
            for need, own, gradient in zip(needs[1:3], sums, grad_keys, strict=True):
                if need:
                    heads = self._own_heads(gradient, group)
                    own = own.mT[:, :, : heads.shape[2]].unflatten(1, (heads.shape[1], -1))  # noqa: PLW2901
                    heads += own[:, :, 0] if own.shape[2] == 1 else own.sum(2)
        return gradients


def empty_gradients(given: Sequence[Tensor | None], needs: Sequence[bool]) -> list[Tensor]:
    """Allocate the four gradients. Those that are sums over several heads or blocks are wide."""
    query = given[0]
    assert query is not None
    return [
        torch.empty_like(
            each,
            dtype=each.dtype
            if k < 3 and each.shape[1] == query.shape[1]
            else wide_dtype(query.dtype),
        )
        if need and each is not None
        else query.new_empty(0)
        for k, (each, need) in enumerate(zip(given, needs, strict=True))
    ]
