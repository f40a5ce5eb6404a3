"""Walks the logits of a linear layer in chunks of rows, and each chunk in tiles of classes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from samedice.torch._base import internals, outputs
from samedice.torch._base.products import Products
from samedice.torch._base.tensors import fresh, wide_dtype
from samedice.torch._loss import formulas
from samedice.torch._loss import summaries as passes
from samedice.torch._loss.call import Operands, Settings
from samedice.torch._loss.targets import kept_rows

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


def affords_whole_rows(classes: int, dtype: torch.dtype, budget: int | None) -> bool:
    """Tell whether the budget holds enough whole rows to make gradients during forward."""
    return budget is None or budget >= _FEWEST_WHOLE_ROWS * classes * wide_dtype(dtype).itemsize


def _chunk_shape(
    operands: Operands, settings: Settings, products: Products, whole_rows: bool
) -> tuple[int, int]:
    """Return the rows of a chunk and the classes of a tile."""
    limits = _CPU_LIMITS if operands.input.is_cpu else _ACCELERATOR_LIMITS
    classes, width = settings.classes_among(operands.columns()), max(operands.input.shape[-1], 1)
    size, wide = products.dtype.itemsize, products.wide.itemsize
    budget = settings.memory_budget or _DEFAULT_BUDGET
    if products.through_onednn:  # which allocates its own results, and leaves gaps in the heap
        budget -= budget // 6
    class_bytes = 2 * width * wide  # a converted weight, and a product on its way to the sums
    tile = min(limits.tile_classes, max(budget // 4 // class_bytes, _FEWEST_TILE_CLASSES))
    tile = max(min(tile, classes), 1)
    row_bytes = (classes if whole_rows else tile) * size + (tile + 3 * width) * wide
    rows = (budget - tile * class_bytes) // row_bytes
    if settings.memory_budget is None:
        rows = max(rows, limits.default_rows)
    rows = max(min(rows, limits.most_rows, settings.most_rows or rows), 1)
    # Matrix kernels like round sizes: keep three significant bits.
    dropped = max(rows.bit_length() - 3, 0)
    return rows >> dropped << dropped, tile


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    """Copy rows out of a tensor with any leading dimensions and strides."""
    if tensor.dim() <= 2 or tensor.is_contiguous():
        return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1]).index_select(0, rows)
    places: list[Tensor] = []
    for size in reversed(tensor.shape[:-1]):
        places.insert(0, rows % size)
        rows = rows // size
    return tensor[tuple(places)]


def _clear(tile: Tensor, columns: Tensor) -> None:
    """Zero one entry in each row of a 16-bit tile, if its column is in the tile."""
    bits = tile.view(torch.int16)  # scatter_ would copy a floating tile to float32 and back
    wanted = columns.unsqueeze(1)
    inside = wanted.clamp(0, tile.shape[1] - 1)
    bits.scatter_(1, inside, bits.gather(1, inside).masked_fill_(inside == wanted, 0))


def _add_rows(sums: Tensor, rows: Tensor, values: Tensor) -> None:
    """Do what `index_add_` does, in a fixed order: on a GPU, that one uses atomic additions."""
    if sums.is_cuda:
        internals.add_rows_in_order(sums, rows, values)
    else:
        sums.index_add_(0, rows, values)


def empty_gradients(operands: Operands, needs: Sequence[bool], dtype: torch.dtype) -> list[Tensor]:
    """Allocate gradients for the input, weight and bias; without elements where not needed."""
    return [
        operands.input.new_empty(tensor.shape if need and tensor is not None else 0, dtype=dtype)
        for tensor, need in zip(operands[:3], needs, strict=True)
    ]


class _Chunk(NamedTuple):
    rows: Tensor
    hidden: Tensor  # with rows of zeros after these, if the products want a round number
    target: Tensor | None  # None for probabilities, which are taken a tile at a time
    is_first: bool


class _Tile(NamedTuple):
    columns: slice
    padded: Tensor  # the logits, and what the products made of those rows of zeros
    logits: Tensor
    target: Tensor
    settings: Settings


class Walk:
    """One pass over the rows that are not ignored. Gradients are left in the wide type."""

    def __init__(
        self,
        operands: Operands,
        settings: Settings,
        needs: Sequence[bool] = (False, False, False),
        whole_rows: bool = False,
    ) -> None:
        assert operands.linear_weight is not None
        self._operands, self._settings, self._weight = operands, settings, operands.linear_weight
        self._needs, self._whole_rows = needs, whole_rows
        input = operands.input
        self._products = Products(settings.product_dtype, input.device)
        self._classes = settings.classes_among(operands.columns())
        self._chunk_rows, self._tile_classes = _chunk_shape(
            operands, settings, self._products, whole_rows
        )
        self._row_shape = input.shape[:-1]
        self._kept = kept_rows(operands.target, settings).reshape(-1)
        self._row_count = len(self._kept)
        # Counting the kept rows would make the host wait for an accelerator.
        self._skips = input.is_cpu
        self._order = torch.arange(self._row_count, device=input.device)
        if self._skips:
            self._order = self._order[self._kept]
        if self._classes == 0:
            self._order = self._order[:0]

        self.gradients = empty_gradients(operands, needs, self._products.wide)
        stored = self._classes if whole_rows else self._tile_classes
        self._buffer = self._allocate(
            self._products.padded(min(self._chunk_rows, self._row_count)) * stored
        )
        grad_input, grad_weight, grad_bias = self.gradients
        grad_input.zero_()
        grad_weight[self._classes if len(self._order) else 0 :].zero_()
        grad_bias.zero_()

    def _allocate(self, count: int) -> Tensor:
        """Return room for logits, and make it and the gradients cheap to write."""
        input, dtype = self._operands.input, self._products.dtype
        if not input.is_cpu:
            return input.new_empty(count, dtype=dtype)
        for gradient in self.gradients:
            fresh(gradient)
        if dtype == self._products.wide:
            return fresh(input.new_empty(count, dtype=dtype))
        # Beside 16-bit products, page faults take a fifth of the time, so this memory is kept for
        # the next call. So are the weight's sums, unless they are the caller's gradient.
        if self._weight.dtype == dtype:
            self.gradients[1] = outputs.empty_like(self.gradients[1], purpose="sums")
        return outputs.empty_like(input.new_empty(()).expand(count), dtype, "logits")

    def summaries(self, upstream: Tensor | None = None) -> Tensor:
        """Summarise the rows. With an upstream gradient that all share, make gradients too."""
        summaries = formulas.empty_summaries((self._row_count,), self._operands.input)
        weight = self._operands.weight
        # Nothing that a tile allocates may outlive it: between the products' freed results, even a
        # small block keeps malloc from reusing them, which cost 60 MiB.
        shape = (-(-self._classes // self._tile_classes), min(self._chunk_rows, len(self._order)))
        parts = summaries.new_empty((*shape, formulas.FIELDS))
        for chunk in self._chunks():
            rows = len(chunk.rows)
            for k, tile in enumerate(self._tiles(chunk)):
                parts[k, :rows] = passes.summarize(tile.logits, tile.target, weight, tile.settings)
            merged = formulas.merge(parts[:, :rows], self._settings)
            summaries.index_copy_(0, chunk.rows, merged)
            if upstream is not None:
                stored = self._tiles(chunk, computed=True)
                self._differentiate(chunk, stored, merged, upstream[:, None].expand(-1, rows))
        return summaries.view(*self._row_shape, formulas.FIELDS)

    def differentiate(self, summaries: Tensor, upstream: Tensor) -> None:
        """Make gradients from the summaries of whole rows, computing the logits again."""
        summaries = summaries.reshape(self._row_count, formulas.FIELDS)
        upstream = upstream.reshape(len(upstream), self._row_count)
        for chunk in self._chunks():
            rows = chunk.rows
            self._differentiate(chunk, self._tiles(chunk), summaries[rows], upstream[:, rows])

    def _chunks(self) -> Iterator[_Chunk]:
        target = self._operands.target
        classes = None if target.is_floating_point() else target.reshape(-1)
        for start in range(0, len(self._order), self._chunk_rows):
            rows = self._order[start : start + self._chunk_rows]
            hidden = _take(self._operands.input, rows).to(self._products.dtype)
            if not self._skips:  # an ignored row may hold NaN
                hidden = torch.where(self._kept[rows, None], hidden, 0)
            if spare := self._products.padded(len(rows)) - len(rows):
                hidden = torch.nn.functional.pad(hidden, (0, 0, 0, spare))
            yield _Chunk(rows, hidden, None if classes is None else classes[rows], start == 0)

    def _weight_tile(self, columns: slice) -> Tensor:
        return self._weight[columns].to(self._products.dtype).contiguous()

    def _tiles(self, chunk: _Chunk, computed: bool = False) -> Iterator[_Tile]:
        rows, bias = len(chunk.hidden), self._operands.linear_bias
        for first in range(0, self._classes, self._tile_classes):
            count = min(self._tile_classes, self._classes - first)
            columns = slice(first, first + count)
            start = first * rows if self._whole_rows else 0
            logits = self._buffer[start : start + rows * count].view(rows, count)
            if not computed:
                added = None if bias is None else bias[columns].to(logits).contiguous()
                self._products.logits(chunk.hidden, self._weight_tile(columns), added, logits)
            target = chunk.target
            if target is None:
                target = _take(self._operands.target[..., columns], chunk.rows)
            settings = self._settings._replace(first=self._settings.first + first)
            yield _Tile(columns, logits, logits[: len(chunk.rows)], target, settings)

    def _differentiate(
        self, chunk: _Chunk, tiles: Iterable[_Tile], summaries: Tensor, upstream: Tensor
    ) -> None:
        products, weight = self._products, self._operands.weight
        grad_input, grad_weight, grad_bias = self.gradients
        needs_input, needs_weight, needs_bias = self._needs
        grad_hidden = torch.empty_like(chunk.hidden, dtype=products.wide)
        # A 16-bit product is rounded before it joins the sums. The targets' terms are most of a
        # gradient, so they go round the products and are rounded only once, at the very end.
        apart = None if products.dtype == products.wide else chunk.target
        rows = len(chunk.rows)
        for columns, padded, grad, target, settings in tiles:
            if len(padded) > rows:  # a bias of minus infinity would turn the sums NaN
                padded[rows:].zero_()
            passes.write_gradient(grad, target, weight, settings, summaries, upstream, grad)
            if apart is not None:
                _clear(grad, apart - settings.first)
            if needs_input:
                products.accumulate(
                    grad_hidden, padded, self._weight_tile(columns), columns.start == 0
                )
            if needs_weight:
                products.accumulate(grad_weight[columns], padded.t(), chunk.hidden, chunk.is_first)
            if needs_bias:
                grad_bias[columns] += grad.sum(0, dtype=products.wide)
        grad_hidden = grad_hidden[:rows]
        if apart is not None:
            terms = formulas.target_gradient(summaries, apart, weight, upstream, self._settings)
            self._add_target_terms(chunk, apart, terms, grad_hidden)
        if needs_input:
            grad_input.view(self._row_count, grad_hidden.shape[1]).index_copy_(
                0, chunk.rows, grad_hidden
            )

    def _add_target_terms(
        self, chunk: _Chunk, target: Tensor, terms: Tensor, grad_hidden: Tensor
    ) -> None:
        _, grad_weight, grad_bias = self.gradients
        needs_input, needs_weight, needs_bias = self._needs
        place = target - self._settings.first
        inside = place.clamp(0, self._classes - 1)
        terms = torch.where((inside == place) & self._kept[chunk.rows], terms, 0).to(grad_hidden)
        if needs_input:
            # Rounded as the products saw it: what the classes' weights share has to cancel.
            weights = self._weight.index_select(0, inside).to(self._products.dtype)
            grad_hidden.addcmul_(terms.unsqueeze(1), weights)
        if needs_weight:
            _add_rows(grad_weight, inside, terms.unsqueeze(1) * chunk.hidden[: len(terms)])
        if needs_bias:
            _add_rows(grad_bias, inside, terms)
