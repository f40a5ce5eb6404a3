"""The sweep's cases for dropout and dropout_add: forward and backward through autograd."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from sweep_cases import DTYPES, LAYOUTS, MILLION, SIZES, WIDTHS, Case, Series, Step, laid_out
from torch import Tensor
from torch.nn import functional

import samedice.torch as st


def steps(
    shape: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    layout: str = "contiguous",
    *,
    p: float = 0.1,
    scale: float = 1.0,
    adds: bool = False,
    profile: str = "portable",
) -> tuple[Step, Step]:
    """Check a call on values from `scale` to twice that, then return what to time."""
    pattern = (scale * (1 + torch.rand(4099, dtype=torch.float64))).to(dtype)
    count = math.prod(shape)
    x = laid_out(pattern.repeat(count // 4099 + 1)[:count].view(shape), layout).requires_grad_()
    grad = x.detach().clone()
    leaves = [x]
    if adds:
        leaves += [x.new_zeros(shape[-1], requires_grad=True), torch.zeros_like(x).requires_grad_()]

    def ours() -> Tensor:
        if adds:
            return st.dropout_add(x, p, bias=leaves[1], residual=leaves[2], profile=profile)
        return st.dropout(x, p, profile=profile)

    def theirs() -> Tensor:
        return (
            functional.dropout(x + leaves[1], p) + leaves[2] if adds else functional.dropout(x, p)
        )

    out = ours()
    results = out.detach(), torch.autograd.grad(out, x, grad)[0], grad
    got, back, given = (each.flatten()[-65536:].double() for each in results)
    kept = got != 0
    assert abs(kept.double().mean() - (1 - p)) <= 3 / len(kept) ** 0.5
    rounding = 2 * torch.finfo(dtype).eps
    for each in (got, back):
        tolerance = {"rtol": rounding, "atol": rounding * torch.finfo(dtype).tiny}
        torch.testing.assert_close(each, given * kept / (1 - p), **tolerance)
    return (
        lambda: torch.autograd.grad(ours(), leaves, grad),
        lambda: torch.autograd.grad(theirs(), leaves, grad),
    )


def case(label: object, shape: tuple[int, ...], *arguments: Any, **options: Any) -> Case:
    """Return the case for these arguments of `steps`."""
    set_up = functools.partial(steps, shape, *arguments, **options)
    return Case(str(label), math.prod(shape), set_up, judged="profile" not in options)


def series() -> Iterator[Series]:
    """Yield every series."""
    for name, dtype in DTYPES.items():
        yield Series(f"dropout, {name}, size", [case(n, (n,), dtype) for n in SIZES])
        odd = [n + step for n in (1 << 15, 1 << 20) for step in (-1, 0, 1, 7)]
        yield Series(f"dropout, {name}, odd size", [case(n, (n,), dtype) for n in odd[:4]])
        yield Series(f"dropout, {name}, odd size", [case(n, (n,), dtype) for n in odd[4:]])
        chances = (1e-6, 1e-3, 0.1, 0.5, 0.9, 0.999)
        yield Series(f"dropout, {name}, p", [case(p, MILLION, dtype, p=p) for p in chances])
        scales = {"normal": 1.0, "subnormal": torch.finfo(dtype).tiny / 4}
        values = [case(label, MILLION, dtype, scale=scale) for label, scale in scales.items()]
        yield Series(f"dropout, {name}, values", values)
        for operator, adds in (("dropout", False), ("dropout_add", True)):
            cases = [case(f"{how} {shape}", shape, dtype, how, adds=adds) for how, shape in LAYOUTS]
            yield Series(f"{operator}, {name}, layout", cases)
    for operator, adds in (("dropout", False), ("dropout_add", True)):
        types = [case(name, MILLION, dtype, adds=adds) for name, dtype in DTYPES.items()]
        yield Series(f"{operator}, type", types)
        for layout in ("contiguous", "transposed"):
            cases = [case(n, (MILLION[0] // n, n), layout=layout, adds=adds) for n in WIDTHS]
            yield Series(f"{operator}, {layout}, width", cases)
    for profile in ("h100", "ascend-950"):
        cases = [case(n, (n,), profile=profile) for n in (1 << 22, (1 << 22) + 1, (1 << 22) + 2)]
        yield Series(f"dropout, {profile}, size", cases)
