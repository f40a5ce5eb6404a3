"""Dropout, the distributions, sampling, and attention with its dropout."""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

import samedice.torch as st
from gpu_check.cases.case import (
    LARGE_BYTES,
    NAMES,
    SIMULATED,
    Case,
    Function,
    Step,
    bound,
    require_mean,
    with_gradients,
)
from gpu_check.libraries import CudnnDropout, Curand
from gpu_check.report import OURS

_P = 0.1
_KEPT = 1 - _P, math.sqrt(_P * (1 - _P))  # the mean and the deviation of a decision
_SMALLER_BLOCKS = "threads=64", "threads=32"
_LIBRARIES = {OURS: st, "eager": torch}


def dropout() -> Iterator[Case]:
    """With the mask that backward needs, and with the state drawn from the generator."""
    for dtype in NAMES:
        for backward in (False, True):
            yield _dropout(LARGE_BYTES // 1024 // dtype.itemsize, dtype, backward)
    yield _dropout(1, torch.float32, True)


def _dropout(rows: int, dtype: torch.dtype, backward: bool) -> Case:
    # None is near 0, so a 0 in the result is a dropped element.
    x, upstream = ((torch.rand(rows, 1024, device="cuda") + 1).to(dtype) for _ in range(2))
    x.requires_grad_()

    def check(results: Sequence[Tensor]) -> None:
        kept = results[0] != 0
        require_mean("the share kept", kept, *_KEPT)
        for actual, source in zip(results, (x.detach(), upstream), strict=False):
            error = float((actual * (1 - _P) - source * kept).abs().max())
            if not error <= 8 * torch.finfo(dtype).eps:
                raise ValueError(f"wrong result: an element is off by {error:.2g}")

    def step(function: Function) -> Step:
        if backward:
            return with_gradients(function, x, upstream=upstream)
        return lambda: [function(x).detach()]

    def cudnn() -> Step:
        peer = CudnnDropout(x, _P)
        passes = [("Forward", x), ("Backward", upstream)][: 1 + backward]
        return lambda: [peer.run(*each) for each in passes]

    large, passes = rows > 1, "and backward" if backward else "forward"
    shapes = _SMALLER_BLOCKS if large and dtype != torch.float16 else ()
    case = Case(f"dropout {passes}, {rows} x 1024 {NAMES[dtype]}", check, shapes)
    traffic = (2 * x.nbytes + x.numel() // 8) * (1 + backward) * large
    if large:
        case.add_copy(x)
    functions = (lambda x: st.dropout(x, _P)), (lambda x: functional.dropout(x, _P))
    case.add_frameworks(*functions, step, traffic)
    case.add("cuDNN", cudnn, traffic)
    return case


def others() -> Iterator[Case]:
    """The other kernels that draw."""
    yield _distribution("rand", 0.5, math.sqrt(1 / 12))
    yield _distribution("randn", 0, 1)
    yield _multinomial()
    yield _randperm()
    yield _poisson()
    yield _attention()


def _distribution(name: str, mean: float, deviation: float) -> Case:
    out = torch.full((LARGE_BYTES // 4,), torch.nan, device="cuda")

    def check(results: Sequence[Tensor]) -> None:
        require_mean("the mean", results[0], mean, deviation)
        squares = ((results[0] - mean) / deviation).square()
        require_mean("the variance over its expected value", squares, 1, math.sqrt(2))

    case = Case(f"{name}, {len(out)} f32", check, _SMALLER_BLOCKS)
    case.add_copy(out)
    for contender, library in _LIBRARIES.items():
        draw = functools.partial(getattr(library, name), len(out), device="cuda")
        case.add(contender, functools.partial(bound, draw), out.nbytes)
    case.add("cuRAND", lambda: bound(getattr(Curand(SIMULATED), name), out), out.nbytes)
    return case


def _multinomial() -> Case:
    rows, classes = (64, 32) if SIMULATED else (256, 128_256)
    weights = (torch.arange(classes, device="cuda") % 4).float().repeat(rows, 1)

    def check(results: Sequence[Tensor]) -> None:
        drawn = weights.gather(1, results[0])
        require_mean("the weight that is drawn", drawn, 14 / 6, math.sqrt(5) / 3)

    case = Case(f"multinomial, {rows} x {classes} f32", check, ("threads=256", "threads=128"))
    for contender, library in _LIBRARIES.items():
        case.add(contender, functools.partial(bound, library.multinomial, weights, 1))
    return case


def _randperm() -> Case:
    ordered = torch.arange(100 if SIMULATED else 1 << 20, device="cuda")

    def check(results: Sequence[Tensor]) -> None:
        if not torch.equal(results[0].sort().values, ordered):
            raise ValueError("wrong result: it is no permutation")
        require_mean("the share of rises", results[0].diff() > 0, 0.5, math.sqrt(1 / 12))

    case = Case(f"randperm, {len(ordered)}", check)
    for contender, library in _LIBRARIES.items():
        draw = functools.partial(library.randperm, len(ordered), device="cuda")
        case.add(contender, functools.partial(bound, draw))
    return case


def _poisson() -> Case:
    rates = torch.full((LARGE_BYTES // 64,), 25.0, device="cuda")

    def ours() -> Tensor:
        with st.replay("portable", seed=0):
            return torch.poisson(rates)

    def check(results: Sequence[Tensor]) -> None:
        require_mean("the mean", results[0], 25, 5)
        require_mean("the variance", (results[0] - 25).square(), 25, math.sqrt(25 + 2 * 25**2))

    case = Case(f"poisson, {len(rates)} f32", check, _SMALLER_BLOCKS)
    case.add(OURS, lambda: bound(ours))
    case.add("eager", lambda: bound(torch.poisson, rates))
    return case


def _attention() -> Case:
    """Even weights on values of 1 give the share of each row that is kept."""
    shape = (1, 2, 16, 8) if SIMULATED else (8, 12, 1024, 64)
    key = torch.randn(shape, device="cuda").bfloat16()
    query, value = torch.zeros_like(key), torch.ones_like(key).requires_grad_()

    def check(results: Sequence[Tensor]) -> None:
        for name, result in zip(("the output", "the gradient"), results, strict=True):
            # Flash keeps 230 in 256, and bfloat16 rounds the weights.
            shares, spread = result[..., 0].double() * _KEPT[0], _KEPT[1] / math.sqrt(shape[2])
            require_mean(name, shares, _KEPT[0], spread + 1e-3 * math.sqrt(shares.numel()))
            if not spread / 2 < float(shares.std()) < 2 * spread:
                raise ValueError(f"wrong result: {name} does not vary as dropout makes it")

    name = f"attention and backward, {' x '.join(map(str, shape))} bf16"
    case = Case(name, check, ("threads=128", "threads=64"))
    upstream = torch.ones_like(value)
    for contender, library in ((OURS, st), ("eager", functional)):
        attend = functools.partial(library.scaled_dot_product_attention, dropout_p=_P)
        step = functools.partial(with_gradients, attend, query, key, value, upstream=upstream)
        case.add(contender, step)
    return case
