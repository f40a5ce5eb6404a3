"""A linear layer in chunks of rows and tiles of classes: its logits, and its gradients' sums."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from samedice.torch._base import outputs
from samedice.torch._base.products import Products
from samedice.torch._base.tensors import fresh, is_direct, wide_dtype
from samedice.torch._loss.call import Settings

_DEFAULT_BUDGET = 128 << 20
_FEWEST_TILE_CLASSES = 256

# Every chunk reads the whole weight and updates its whole gradient. With fewer rows than this, that
# costs more than computing the logits a second time.
_FEWEST_WHOLE_ROWS = 64


class _Limits(NamedTuple):
    tile_classes: int
    default_rows: int  # the default budget grows to hold these
    most_rows: int


# On a CPU, a tile and its products stay in the last-level cache.
_CPU_LIMITS = _Limits(tile_classes=1024, default_rows=256, most_rows=2048)
_ACCELERATOR_LIMITS = _Limits(tile_classes=16384, default_rows=2048, most_rows=8192)


def affords_whole_rows(settings: Settings) -> bool:
    """Tell whether the budget holds enough whole rows to make gradients during forward."""
    row = settings.total * wide_dtype(settings.product_dtype).itemsize
    return settings.memory_budget is None or settings.memory_budget >= _FEWEST_WHOLE_ROWS * row


def makes_gradients_at_once(head: Sequence[Tensor | None], settings: Settings) -> bool:
    """Tell whether a loss's gradients can be made during forward, and scaled in backward."""
    learnt = [each for each in head if each is not None and each.requires_grad]
    if settings.reduction == "none" or not torch.is_grad_enabled() or not learnt:
        return False
    # float16 gradients underflow until a loss scale arrives, in backward. The CPU widens them.
    return settings.product_dtype != torch.float16 or learnt[0].is_cpu


def take(tensor: Tensor, rows: Tensor) -> Tensor:
    """Copy rows out of a tensor with any leading dimensions and strides."""
    if tensor.dim() <= 2 or tensor.is_contiguous():
        return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1]).index_select(0, rows)
    places: list[Tensor] = []
    for size in reversed(tensor.shape[:-1]):
        places.insert(0, rows % size)
        rows = rows // size
    return tensor[tuple(places)]


def empty_gradients(
    tensors: Sequence[Tensor | None], needs: Sequence[bool], dtype: torch.dtype
) -> list[Tensor]:
    """Allocate gradients for an input and a layer's parameters; without elements if not needed."""
    input = tensors[0]
    assert input is not None
    return [
        input.new_empty(tensor.shape if need and tensor is not None else 0, dtype=dtype)
        for tensor, need in zip(tensors, needs, strict=False)
    ]


def dtypes_of(tensors: Sequence[Tensor | None]) -> list[torch.dtype]:
    """Return the types that their gradients must have."""
    return [torch.float32 if tensor is None else tensor.dtype for tensor in tensors]


def finished_gradients(
    sums: Sequence[Tensor],
    dtypes: Sequence[torch.dtype],
    needs: Sequence[bool],
    factor: Tensor | None = None,
    shared: bool = False,
) -> list[Tensor | None]:
    """Scale and round each sum in one pass at most. Unless they are `shared`, sums are used up."""

    def finished(gradient: Tensor, dtype: torch.dtype) -> Tensor:
        if factor is None:
            return gradient.to(dtype)
        if shared or not (is_direct(factor) if factor.is_cpu else type(factor) is Tensor):
            return (gradient * factor).to(dtype)
        if factor.is_cpu:  # where `out` of another type would cost a temporary
            return (gradient if factor.item() == 1 else gradient.mul_(factor)).to(dtype)
        out = gradient if gradient.dtype == dtype else torch.empty_like(gradient, dtype=dtype)
        return torch.mul(gradient, factor, out=out)

    return [
        finished(gradient, dtype) if need else None
        for gradient, dtype, need in zip(sums, dtypes, needs, strict=True)
    ]


class Head(NamedTuple):
    """Stands for `linear(input, cat([weight, adapter], 1), bias)`."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    adapter: Tensor | None = None


class Chunk(NamedTuple):
    """Some rows of the input."""

    rows: Tensor
    hidden: Tensor  # with rows of zeros after these, if the products want a round number
    is_first: bool


class Tile(NamedTuple):
    """Some classes of a chunk."""

    columns: slice
    logits: Tensor
    padded: Tensor  # the logits, and what the products made of those rows of zeros


def chunk_shape(
    input: Tensor,
    classes: int,
    products: Products,
    whole_rows: bool,
    memory_budget: int | None,
    layers: int = 1,
    most_rows: int | None = None,
) -> tuple[int, int]:
    """Return the rows of a chunk and the classes of a tile, for layers as wide as `input`."""
    limits = _CPU_LIMITS if input.is_cpu else _ACCELERATOR_LIMITS
    width = max(input.shape[-1], 1)
    size, wide = products.dtype.itemsize, products.wide.itemsize
    budget = (memory_budget or _DEFAULT_BUDGET) // layers
    if products.through_onednn:  # which allocates its own results, and leaves gaps in the heap
        budget -= budget // 6
    class_bytes = 2 * width * wide  # a converted weight, and a product on its way to the sums
    tile = min(limits.tile_classes, max(budget // 4 // class_bytes, _FEWEST_TILE_CLASSES))
    tile = max(min(tile, classes), 1)
    row_bytes = (classes if whole_rows else tile) * size + (tile + 3 * width) * wide
    rows = (budget - tile * class_bytes) // row_bytes
    if memory_budget is None:
        rows = max(rows, limits.default_rows)
    rows = max(min(rows, limits.most_rows, most_rows or rows), 1)
    # Matrix kernels like round sizes: keep three significant bits.
    dropped = max(rows.bit_length() - 3, 0)
    return rows >> dropped << dropped, tile


class Layer:
    """One pass over the rows that are kept. `gradients` are those of `Head`, in the wide type."""

    def __init__(
        self,
        head: Head,
        classes: int,
        kept: Tensor,
        products: Products,
        shape: tuple[int, int],
        whole_rows: bool,
        needs: Sequence[bool] = (),
    ) -> None:
        self._head, self._classes, self._kept, self._products = head, classes, kept, products
        (self._chunk_rows, self._tile_classes), self._whole_rows = shape, whole_rows
        self._needs = (*needs, *[False] * (len(head) - len(needs)))
        # Counting the kept rows would make the host wait for an accelerator.
        self._skips = head.input.is_cpu
        self._order = torch.arange(len(kept), device=kept.device)
        if self._skips:
            self._order = self._order[kept]
        if classes == 0:
            self._order = self._order[:0]
        self.tile_count = -(-classes // self._tile_classes)
        self.most_rows = min(self._chunk_rows, len(self._order))

        self.gradients = empty_gradients(head, self._needs, products.wide)
        stored = classes if whole_rows else self._tile_classes
        self._buffer = self._allocate(products.padded(min(self._chunk_rows, len(kept))) * stored)
        grad_input, grad_weight, grad_bias, grad_adapter = self.gradients
        grad_input.zero_()
        grad_bias.zero_()
        for gradient in (grad_weight, grad_adapter):
            gradient[classes if len(self._order) else 0 :].zero_()

    def _allocate(self, count: int) -> Tensor:
        """Return room for logits, and make it and the gradients cheap to write."""
        input, dtype = self._head.input, self._products.dtype
        if not input.is_cpu:
            return input.new_empty(count, dtype=dtype)
        for gradient in self.gradients:
            fresh(gradient)
        if dtype == self._products.wide:
            return fresh(input.new_empty(count, dtype=dtype))
        # Beside 16-bit products, page faults take a fifth of the time, so this memory is kept for
        # the next call. So are the weight's sums, unless they are the caller's gradient.
        if self._head.weight.dtype == dtype:
            self.gradients[1] = outputs.empty_like(self.gradients[1], purpose="sums")
        return outputs.empty_like(input.new_empty(()).expand(count), dtype, "logits")

    def chunks(self) -> Iterator[Chunk]:
        """Go through the rows."""
        for start in range(0, len(self._order), self._chunk_rows):
            rows = self._order[start : start + self._chunk_rows]
            hidden = take(self._head.input, rows).to(self._products.dtype)
            if not self._skips:  # an ignored row may hold NaN
                hidden = torch.where(self._kept[rows, None], hidden, 0)
            if spare := self._products.padded(len(rows)) - len(rows):
                hidden = torch.nn.functional.pad(hidden, (0, 0, 0, spare))
            yield Chunk(rows, hidden, start == 0)

    def _weights(self, classes: slice | Tensor) -> Tensor:
        dtype, adapter = self._products.dtype, self._head.adapter
        weights = self._head.weight[classes].to(dtype)
        if adapter is None:
            return weights.contiguous()
        return torch.cat((weights, adapter[classes].to(dtype)), 1)

    def _weight_sums(self, hidden: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Pair each weight's gradient that is needed with its columns of `hidden`."""
        width = self._head.weight.shape[1]
        for place, columns in ((1, slice(width)), (3, slice(width, None))):
            if self._needs[place]:
                yield self.gradients[place], hidden[:, columns].contiguous()

    def tiles(self, chunk: Chunk, computed: bool = False) -> Iterator[Tile]:
        """Go through a chunk's classes. With whole rows, a second time they are `computed`."""
        rows, bias = len(chunk.hidden), self._head.bias
        for first in range(0, self._classes, self._tile_classes):
            count = min(self._tile_classes, self._classes - first)
            columns = slice(first, first + count)
            start = first * rows if self._whole_rows else 0
            logits = self._buffer[start : start + rows * count].view(rows, count)
            if not computed:
                added = None if bias is None else bias[columns].to(logits).contiguous()
                self._products.logits(chunk.hidden, self._weights(columns), added, logits)
            yield Tile(columns, logits[: len(chunk.rows)], logits)

    def add_gradients(self, chunk: Chunk, tiles: Iterator[Tile]) -> None:
        """Add to the sums, from tiles whose logits have been replaced by their gradient."""
        products, rows = self._products, len(chunk.rows)
        grad_hidden = torch.empty_like(chunk.hidden, dtype=products.wide)
        weight_sums = list(self._weight_sums(chunk.hidden))
        for columns, grad, padded in tiles:
            if len(padded) > rows:  # a bias of minus infinity would turn the sums NaN
                padded[rows:].zero_()
            if self._needs[0]:
                products.accumulate(grad_hidden, padded, self._weights(columns), columns.start == 0)
            for sums, hidden in weight_sums:
                products.accumulate(sums[columns], padded.t(), hidden, chunk.is_first)
            if self._needs[2]:
                self.gradients[2][columns] += grad.sum(0, dtype=products.wide)
        if self._needs[0]:
            self._input_sums().index_copy_(0, chunk.rows, grad_hidden[:rows])

    def add_entries(self, chunk: Chunk, classes: Tensor, terms: Tensor) -> None:
        """Add the gradient of one more logit in each row, with no matrix product."""
        terms = terms.to(self._products.wide)
        if self._needs[0]:
            # Rounded as the products saw it: what the classes' weights share has to cancel.
            self._input_sums().index_add_(0, chunk.rows, terms[:, None] * self._weights(classes))
        for sums, hidden in self._weight_sums(chunk.hidden[: len(terms)]):
            sums.index_add_(0, classes, terms[:, None] * hidden)
        if self._needs[2]:
            self.gradients[2].index_add_(0, classes, terms)

    def _input_sums(self) -> Tensor:
        return self.gradients[0].view(len(self._kept), self._head.input.shape[-1])
