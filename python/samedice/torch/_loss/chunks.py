"""Walks the logits of a linear layer for the loss and for per-token results."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from samedice.torch._base.products import Products
from samedice.torch._loss import formulas
from samedice.torch._loss import summaries as passes
from samedice.torch._loss.call import Operands, Settings
from samedice.torch._loss.layer import Chunk, Head, Layer, Tile, chunk_shape, take
from samedice.torch._loss.targets import kept_rows


def _within(columns: slice, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the classes' nearest places in a tile, and which of them are in it."""
    wanted = classes - columns.start
    places = wanted.clamp(0, columns.stop - columns.start - 1)
    return places, places == wanted


def _clear(tile: Tile, classes: Tensor) -> None:
    """Zero one entry in each row of a 16-bit tile, if its class is in the tile."""
    bits = tile.logits.view(torch.int16)  # scatter_ would copy a floating tile to float32 and back
    places, inside = _within(tile.columns, classes.unsqueeze(1))
    bits.scatter_(1, places, bits.gather(1, places).masked_fill_(inside, 0))


class Walk:
    """One pass over the rows that are not ignored. Gradients are left in the wide type."""

    def __init__(
        self,
        operands: Operands,
        settings: Settings,
        needs: Sequence[bool] = (),
        whole_rows: bool = False,
        adapter: Tensor | None = None,
    ) -> None:
        input, linear_weight, linear_bias, target, _ = operands
        assert linear_weight is not None
        self._operands, self._settings = operands, settings
        self._products = products = Products(settings.product_dtype, input.device)
        self._classes = classes = settings.classes_among(operands.columns())
        self._row_shape = input.shape[:-1]
        self._kept = kept_rows(target, settings).reshape(-1)
        shape = chunk_shape(
            input, classes, products, whole_rows, settings.memory_budget, 1, settings.most_rows
        )
        head = Head(input, linear_weight, linear_bias, adapter)
        self._layer = Layer(head, classes, self._kept, products, shape, whole_rows, needs)
        self.gradients = self._layer.gradients[: len(needs)]

    def summaries(self, upstream: Tensor | None = None) -> Tensor:
        """Summarise the rows. With an upstream gradient that all share, make gradients too."""
        return self._summarize([self._settings], upstream)[0]

    def summaries_and_logits(
        self, kinds: Sequence[Settings], chosen: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Summarise the rows in several ways, and pick each row's logits of the chosen classes."""
        classes = chosen.reshape(len(self._kept), chosen.shape[-1])
        picked = torch.zeros_like(classes, dtype=self._products.wide)
        return self._summarize(kinds, None, (classes, picked)), picked.view(chosen.shape)

    def differentiate(
        self, summaries: Tensor, upstream: Tensor, chosen: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """Make gradients from the summaries of whole rows, computing the logits again.

        `chosen` are some classes of each row, and what is added to their logits' gradients.
        """
        summaries = summaries.reshape(len(self._kept), formulas.FIELDS)
        upstream = upstream.reshape(len(upstream), len(self._kept))
        for chunk in self._layer.chunks():
            rows = chunk.rows
            some = None if chosen is None else (take(chosen[0], rows), take(chosen[1], rows))
            self._differentiate(chunk, False, summaries[rows], upstream[:, rows], some)

    def _summarize(
        self,
        kinds: Sequence[Settings],
        upstream: Tensor | None,
        chosen: tuple[Tensor, Tensor] | None = None,
    ) -> list[Tensor]:
        layer, weight = self._layer, self._operands.weight
        found = [formulas.empty_summaries(self._kept.shape, self._operands.input) for _ in kinds]
        # Nothing that a tile allocates may outlive it: between the products' freed results, even a
        # small block keeps malloc from reusing them, which cost 60 MiB.
        parts = found[0].new_empty((len(kinds), layer.tile_count, layer.most_rows, formulas.FIELDS))
        for chunk in layer.chunks():
            rows = len(chunk.rows)
            for k, (tile, target) in enumerate(self._tiles(chunk, False)):
                for own, kind in zip(parts, kinds, strict=True):
                    own[k, :rows] = passes.summarize(tile.logits, target, weight, _at(tile, kind))
                if chosen is not None and chosen[0].shape[1]:
                    places, inside = _within(tile.columns, chosen[0][chunk.rows])
                    chosen[1][chunk.rows] += torch.where(inside, tile.logits.gather(1, places), 0)
            for summaries, own, kind in zip(found, parts, kinds, strict=True):
                summaries.index_copy_(0, chunk.rows, formulas.merge(own[:, :rows], kind))
            if upstream is not None:
                shared = upstream[:, None].expand(-1, rows)
                self._differentiate(chunk, True, found[0][chunk.rows], shared)
        return [each.view(*self._row_shape, formulas.FIELDS) for each in found]

    def _tiles(self, chunk: Chunk, computed: bool) -> Iterator[tuple[Tile, Tensor]]:
        target = self._operands.target
        classes = None if target.is_floating_point() else target.reshape(-1)[chunk.rows]
        for tile in self._layer.tiles(chunk, computed):
            yield tile, take(target[..., tile.columns], chunk.rows) if classes is None else classes

    def _differentiate(
        self,
        chunk: Chunk,
        computed: bool,
        summaries: Tensor,
        upstream: Tensor,
        chosen: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        settings, weight = self._settings, self._operands.weight
        # Where a 16-bit product is rounded before it joins the sums, the targets' terms, which are
        # most of a gradient, go round the products and are rounded only once, at the very end.
        apart = self._products.rounds and not self._operands.target.is_floating_point()

        def gradients() -> Iterator[Tile]:
            for tile, target in self._tiles(chunk, computed):
                grad, own = tile.logits, _at(tile, settings)
                passes.write_gradient(grad, target, weight, own, summaries, upstream, grad)
                if apart:
                    _clear(tile, target - settings.first)
                if chosen is not None and chosen[0].shape[1]:
                    places, inside = _within(tile.columns, chosen[0])
                    grad.scatter_add_(1, places, torch.where(inside, chosen[1], 0).to(grad.dtype))
                yield tile

        self._layer.add_gradients(chunk, gradients())
        if apart:
            target = self._operands.target.reshape(-1)[chunk.rows]
            terms = formulas.target_gradient(summaries, target, weight, upstream, settings)
            places, inside = _within(slice(0, self._classes), target - settings.first)
            terms = torch.where(inside & self._kept[chunk.rows], terms, 0)
            self._layer.add_entries(chunk, places, terms)


def _at(tile: Tile, settings: Settings) -> Settings:
    return settings._replace(first=settings.first + tile.columns.start)
