"""The divergence between the softmaxes of two linear layers, a chunk of whole rows at a time.

Each side is a call for per-token results whose target only marks the rows that count.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from samedice import _arguments, _core
from samedice.torch._base import cuda, internals, library
from samedice.torch._base.products import Products
from samedice.torch._base.tensors import (
    capsule,
    check_dense,
    check_floating,
    has_kernels,
    is_dtensor,
    wide_dtype,
    without_autocast,
)
from samedice.torch._loss import formulas
from samedice.torch._loss import summaries as passes
from samedice.torch._loss.call import Operands, Request, Settings, check, check_device, check_shape
from samedice.torch._loss.layer import (
    Chunk,
    Head,
    Layer,
    chunk_shape,
    dtypes_of,
    empty_gradients,
    finished_gradients,
    makes_gradients_at_once,
)
from samedice.torch._loss.targets import kept_rows

Side = tuple[Operands, Settings]
_TENSORS = 7  # the two heads' three, and the target


def _flat(student: Side, teacher: Side) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the operator's first and last arguments."""
    own = [(each.logit_scale, each.softcap, each.product_dtype) for _, each in (student, teacher)]
    tensors = *student[0][:3], *teacher[0][:4]
    return tensors, (*own[0], *own[1], student[1].total, student[1].memory_budget)


def _sides(tensors: Sequence[Any], options: Sequence[Any]) -> list[Side]:
    common = Settings(-100, "none", 0, 0, 1, None, True, total=options[6], memory_budget=options[7])
    return [
        (
            Operands._make((*tensors[k : k + 3], tensors[6], None)),
            common._replace(
                logit_scale=options[k], softcap=options[k + 1], product_dtype=options[k + 2]
            ),
        )
        for k in (0, 3)
    ]


def _composed(student: Side, teacher: Side, beta: float) -> tuple[Tensor, Tensor]:
    """Return each row's divergence and the student's entropy, from stored logits."""
    a, b = (
        formulas.transformed(formulas.stored_logits(*side), side[1]).log_softmax(-1)
        for side in (student, teacher)
    )

    def relative(first: Tensor, second: Tensor) -> Tensor:
        possible = first.exp() > 0
        return (first.exp() * torch.where(possible, first - second, 0)).sum(-1)

    b = b.detach().to(a.dtype)
    if beta in (0, 1):
        values = relative(a, b) if beta else relative(b, a)
    else:
        mixture = ((1 - beta) * a.exp() + beta * b.exp()).clamp(min=torch.finfo(a.dtype).tiny).log()
        values = beta * relative(b, mixture) + (1 - beta) * relative(a, mixture)
    kept = kept_rows(student[0].target, student[1])
    entropy = -formulas.weighted(a.exp(), a).sum(-1).detach()
    return torch.where(kept, values, 0), torch.where(kept, entropy, 0)


def _composed_in_chunks(student: Side, teacher: Side, beta: float) -> tuple[Tensor, Tensor]:
    """For a device without kernels. Backward computes each chunk again."""
    (input, *_, target, _), settings = student
    products = Products(wide_dtype(settings.product_dtype), input.device)
    rows = chunk_shape(input, settings.total, products, True, settings.memory_budget, 8)[0]

    def some(own: Tensor, other: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        first = student[0]._replace(input=own, target=marks), student[1]
        return _composed(first, (teacher[0]._replace(input=other, target=marks), teacher[1]), beta)

    tensors = [each[0].input.reshape(target.numel(), -1) for each in (student, teacher)]
    pieces = zip(*(each.split(rows) for each in (*tensors, target.reshape(-1))), strict=True)
    found = [checkpoint(some, *each, use_reentrant=False) for each in pieces]
    values, entropy = (torch.cat(each).view(target.shape) for each in zip(*found, strict=True))
    return values, entropy


def _summaries(layer: Layer, chunk: Chunk, target: Tensor, settings: Settings) -> Tensor:
    shape = layer.tile_count, len(target), formulas.FIELDS
    parts = target.new_empty(shape, dtype=torch.float64)
    for part, tile in zip(parts, layer.tiles(chunk), strict=True):
        own = settings._replace(first=tile.columns.start)
        part.copy_(passes.summarize(tile.logits, target, None, own))
    return formulas.merge(parts, settings).contiguous()


def _walk(sides: list[Side], beta: float, upstream: Tensor | None, needs: Sequence[bool]) -> Any:
    """Return each row's divergence, the student's entropy, and the gradients that are needed."""
    (student, settings), (teacher, teachers) = sides
    target = student.target.reshape(-1)
    kept, classes = kept_rows(target, settings), settings.total
    products = [Products(each.product_dtype, target.device) for each in (settings, teachers)]
    rows, columns = zip(
        *(
            chunk_shape(side[0].input, classes, own, True, settings.memory_budget, 2)
            for side, own in zip(sides, products, strict=True)
        ),
        strict=True,
    )
    layers = [
        Layer(Head(*operands[:3]), classes, kept, own, (min(rows), min(columns)), True, wanted)  # type: ignore[arg-type]
        for operands, own, wanted in zip((student, teacher), products, (needs, ()), strict=True)
    ]
    options = cuda.placed(_core.DivergenceOptions(beta, *settings[4:6], *teachers[4:6]), target)
    values, entropy = target.new_zeros((2, len(target)), dtype=torch.float64)
    for chunk, other in zip(layers[0].chunks(), layers[1].chunks(), strict=True):
        marks = torch.zeros_like(chunk.rows)
        own = _summaries(layers[0], chunk, marks, settings)
        both = own, _summaries(layers[1], other, marks, teachers)
        pairs = list(zip(layers[0].tiles(chunk, True), layers[1].tiles(other, True), strict=True))

        def run(backward: bool, pair: Any, *per_row: Tensor, both: Any = both) -> Any:
            arrays = pair[0].logits, pair[1].logits, *both, *per_row
            _core.divergence(backward, *map(capsule, arrays), options)  # type: ignore[call-arg, arg-type]
            return pair[0]

        parts = values.new_empty((len(pairs), 2, len(marks)))
        for pair, part in zip(pairs, parts, strict=True):
            run(False, pair, *part)
        pull, values[chunk.rows] = parts.sum(0)
        entropy[chunk.rows] = passes.results(own, marks, None, settings)[1]
        if upstream is not None and any(needs):
            arriving = torch.where(kept, upstream.expand(student.target.shape).reshape(-1), 0)
            arriving = arriving[chunk.rows]
            layers[0].add_gradients(chunk, (run(True, pair, pull, arriving) for pair in pairs))
    found = (torch.where(kept, each, 0).view(student.target.shape) for each in (values, entropy))
    return *found, *layers[0].gradients[:3]


def _kernel(*arguments: Any) -> tuple[Tensor, ...]:
    upstream, needs, beta, *options = arguments[_TENSORS:]
    with without_autocast(arguments[0].device.type):
        values, *others = _walk(_sides(arguments, options), beta, upstream, needs)
    return values if upstream is None else (values * upstream).sum(), *others


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    upstream, needs, _, *options = arguments[_TENSORS:]
    entropy = arguments[6].new_empty(arguments[6].shape, dtype=torch.float64)
    values = entropy.new_empty(entropy.shape if upstream is None else ())
    return values, entropy, *empty_gradients(arguments[:3], needs, wide_dtype(options[2]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[: _TENSORS + 1])
    ctx.made, ctx.beta, *ctx.options = inputs[_TENSORS + 1 :]
    ctx.gradients, ctx.shared = output[2:], not internals.is_unwatched()


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    *tensors, upstream = ctx.saved_tensors
    needs, rest = ctx.needs_input_grad[:3], [None] * (len(ctx.needs_input_grad) - 3)
    if grad is None:
        return None, None, None, *rest
    arriving = grad if upstream is None else grad * upstream
    if formulas.are_needed_in_backward():

        def again(*head: Tensor | None) -> Tensor:
            student, teacher = _sides((*head, *tensors[3:]), ctx.options)
            return _composed(student, teacher, ctx.beta)[0].double()

        arriving = arriving.expand(tensors[6].shape)
        return *formulas.pulled_back(again, tensors[:3], needs, arriving), *rest
    made, ctx.gradients = ctx.gradients, None
    if made is None or any(need and not has for need, has in zip(needs, ctx.made, strict=True)):
        made, grad = _operator(*tensors, arriving, needs, ctx.beta, *ctx.options)[2:], None
    return *finished_gradients(made, dtypes_of(tensors[:3]), needs, grad, ctx.shared), *rest


# With `upstream`, the first result is the rows' weighted sum, and the last three are its gradients.
_operator = library.define(
    "linear_divergence(Tensor input, Tensor linear_weight, Tensor? linear_bias, "
    "Tensor teacher_input, Tensor teacher_weight, Tensor? teacher_bias, Tensor target, "
    "Tensor? upstream, bool[3] needs, float beta, float logit_scale, float? softcap, "
    "ScalarType product_dtype, float teacher_logit_scale, float? teacher_softcap, "
    "ScalarType teacher_product_dtype, SymInt classes, int? memory_budget) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _kernel,
    _fake,
    save=_save,
    backward=_backward,
)


def _checked(student: Request, teacher: Request, mask: Any) -> tuple[Side, Side]:
    for name, tensor in (("input", student.input), ("teacher_input", teacher.input)):
        check_floating(name, tensor)
    if any(is_dtensor(t) for each in (student, teacher) for t in (each.input, *(each.head or ()))):
        raise TypeError("an input, weight or bias is a DTensor; pass its full_tensor()")
    rows, device = tuple(student.input.shape[:-1]), student.input.device
    check_device("teacher_input", teacher.input, device)
    width = teacher.input.shape[-1:]
    check_shape("teacher_input", teacher.input, (*rows, *width), "with the input's rows")
    target = torch.zeros(rows, dtype=torch.int64, device=device)
    if mask is not None:
        check_dense("mask", mask)
        check_device("mask", mask, device)
        check_shape("mask", mask, rows, "one value for each row")
        if mask.is_floating_point():
            raise TypeError(f"mask is {mask.dtype}; it must be bool or an integer type")
        target = target.masked_fill(mask == 0, -100)
    first = check(student._replace(target=target, stats=True))
    try:
        second = check(teacher._replace(target=target, stats=True))
    except (TypeError, ValueError) as error:
        raise type(error)(f"for the teacher, {error}") from None
    if first.settings.total != second.settings.total or first.settings.total == 0:
        raise ValueError(
            f"teacher_weight has {second.settings.total} classes and linear_weight has "
            f"{first.settings.total}; they must have the same, and at least one"
        )
    frozen = [None if each is None else each.detach() for each in second.operands]
    return (first.operands, first.settings), (Operands._make(frozen), second.settings)


def run(student: Request, teacher: Request, beta: Any, mask: Any) -> tuple[Tensor, Tensor]:
    """Return the divergence, reduced as the student's request says, and each row's entropy."""
    beta = _arguments.probability("beta", beta)
    sides = _checked(student, teacher, mask)
    operands, settings = sides[0]
    dtype, target = wide_dtype(operands.input.dtype), operands.target
    factor = torch.ones((), dtype=formulas.summary_dtype(operands.input), device=target.device)
    if settings.reduction == "mean":
        factor = factor / kept_rows(target, settings).sum().clamp(min=1)
    tensors, options = _flat(*sides)
    call = functools.partial(_operator, *tensors)
    if internals.is_transformed() or target.numel() == 0:
        values, entropy = _composed(*sides, beta)
    elif not has_kernels(target):
        values, entropy = _composed_in_chunks(*sides, beta)
    elif makes_gradients_at_once(operands[:3], settings):
        needs = [each is not None and each.requires_grad for each in operands[:3]]
        loss, entropy = call(factor, needs, beta, *options)[:2]
        return loss.to(dtype), entropy.to(dtype)
    else:
        values, entropy = call(None, [False] * 3, beta, *options)[:2]
    loss = values if settings.reduction == "none" else values.sum() * factor
    return loss.to(dtype), entropy.to(dtype)
