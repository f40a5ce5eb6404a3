"""The mean loss and its gradients, of stored logits and of a linear layer."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import samedice.torch as st
from gpu_check.cases.case import (
    LARGE_BYTES,
    NAMES,
    SIMULATED,
    Case,
    Step,
    require_near,
    with_gradients,
)
from gpu_check.report import OURS
from samedice import _core
from samedice.torch._base import cuda
from samedice.torch._base.tensors import capsule

_ROWS = [
    *((classes, torch.bfloat16) for classes in (32_000, 128_256, 256_000)),
    *((classes, torch.float32) for classes in (32_000, 152_064, 256_000, 1000, 10)),
]
_TILES = "tile_kib=16,cluster=16", "tile_kib=32,cluster=16", "tile_kib=32", "tile_kib=64"
_SHAPES = [*(f"threads={n},{tile}" for tile in _TILES for n in (256, 128)), "cluster=1"]


def _add_liger(case: Case, name: str, step: Callable[[Any], Step], traffic: int = 0) -> None:
    def make() -> Step:
        return step(getattr(importlib.import_module("liger_kernel.transformers"), name)())

    if importlib.util.find_spec("liger_kernel") is not None:
        case.add("Liger", make, traffic)


def _logits_case(classes: int, dtype: torch.dtype) -> tuple[Case, Tensor, Tensor]:
    rows = max(LARGE_BYTES // classes // dtype.itemsize, 1)
    x = (3 * torch.randn(rows, classes, device="cuda")).to(dtype).requires_grad_()
    target = torch.randint(classes, (rows,), device="cuda")

    @functools.cache
    def expected() -> tuple[Tensor, Tensor]:
        total, gradient = x.new_zeros((), dtype=torch.float64), torch.empty_like(x.detach().float())
        for logits, labels, out in zip(*(t.chunk(16) for t in (x, target, gradient)), strict=True):
            wide = logits.detach().double().requires_grad_()
            loss = functional.cross_entropy(wide, labels, reduction="none").sum() / rows
            out.copy_(torch.autograd.grad(loss, wide)[0])
            total += loss.detach()
        return total, gradient

    def check(results: Sequence[Tensor]) -> None:
        tolerance = 1e-3 if dtype == torch.float32 else 2e-2
        require_near("the loss", results[0], expected()[0], tolerance)
        for actual, exact in zip(results[1].chunk(16), expected()[1].chunk(16), strict=True):
            require_near("the gradient", actual, exact, tolerance)

    case = Case(f"loss, {rows} x {classes} {NAMES[dtype]}", check, _SHAPES)
    case.add_copy(x)
    return case, x, target


def _through_autograd(classes: int, dtype: torch.dtype) -> Case:
    case, x, target = _logits_case(classes, dtype)
    traffic = 3 * x.nbytes + 2 * target.nbytes
    functions = st.cross_entropy, functional.cross_entropy
    case.add_frameworks(*functions, lambda f: with_gradients(f, x, target), traffic)

    def liger(loss: Any) -> Step:  # it writes the gradient over the logits, so it gets its own
        return with_gradients(loss, x.detach().clone().requires_grad_(), target)

    _add_liger(case, "LigerCrossEntropyLoss", liger, traffic)
    return case


def cross_entropy() -> Iterator[Case]:
    """Forward reads the logits, and backward reads them again."""
    return (_through_autograd(*each) for each in _ROWS)


def _in_one_pass(classes: int, dtype: torch.dtype) -> Case:
    case, x, target = _logits_case(classes, dtype)

    def step() -> Sequence[Tensor]:
        loss, grad = x.new_empty(()), torch.empty_like(x)
        options = _core.CrossEntropyOptions(-100, "mean", 0, 0, 1, None, None, 1)
        outputs = capsule(loss), None, capsule(grad)
        placed = cuda.with_workspace(options, x)
        _core.cross_entropy(capsule(x), capsule(target), None, placed, *outputs)
        return loss, grad

    case.add(f"{OURS}, one pass", lambda: step, 2 * x.nbytes + target.nbytes)
    return case


def one_pass() -> Iterator[Case]:
    """The C++ call, which autograd has no place for. It joins `cross_entropy`'s cases."""
    return (_in_one_pass(*each) for each in _ROWS)


def _head(width: int) -> tuple[Tensor, Tensor]:
    rows, width, classes = (8, width // 128, 100) if SIMULATED else (4096, width, 128_256)
    hidden = torch.randn(rows, width, device="cuda").bfloat16()
    return hidden, (torch.randn(classes, width, device="cuda") / width**0.5).bfloat16()


def _fused_case(
    name: str, ours: Callable[..., Tensor], unfused: Callable[..., Tensor], *tensors: Tensor
) -> Case:
    h, w = (each.requires_grad_() for each in tensors[:2])

    @functools.cache
    def expected() -> Sequence[Tensor]:
        wide = [
            each.detach().float().requires_grad_(each.requires_grad)
            if each.is_floating_point()
            else each
            for each in tensors
        ]
        return with_gradients(unfused, *wide)()

    def check(results: Sequence[Tensor]) -> None:
        names = "the loss", "the input's gradient", "the weight's gradient"
        for name, actual, exact in zip(names, results, expected(), strict=True):
            require_near(name, actual, exact, 2e-2)

    case = Case(f"{name}, {len(h)} x {w.shape[1]} x {len(w)} bf16", check)
    case.add_frameworks(ours, unfused, lambda f: with_gradients(f, *tensors))
    return case


def fused() -> Iterator[Case]:
    """Bound by the matrix products, so these have no share of the copy."""

    def unfused(h: Tensor, w: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(h, w).float(), target)

    def liger(loss: Any) -> Step:
        return with_gradients(lambda h, w: loss(w, h, target), h, w)

    h, w = _head(2048)
    target = torch.randint(len(w), (len(h),), device="cuda")
    case = _fused_case("fused loss", st.linear_cross_entropy, unfused, h, w, target)
    _add_liger(case, "LigerFusedLinearCrossEntropyLoss", liger)
    yield case

    def unfused_divergence(h: Tensor, w: Tensor, *teacher: Tensor) -> Tensor:
        pairs = (h, w), teacher
        ours, theirs = (functional.linear(*each).float().log_softmax(-1) for each in pairs)
        return functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    yield _fused_case("divergence", st.linear_divergence, unfused_divergence, h, w, *_head(1024))
