"""The sweep's cases for cross-entropy: forward and backward through autograd."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from sweep_cases import DTYPES, LEAST_ELEMENTS, MILLION, Case, Series, Step, laid_out
from torch import Tensor
from torch.nn import functional

import samedice.torch as st

# Either side of each change of kernel, and the usual vocabularies.
CLASSES = [2, 3, 5, 10, 17, 33, 64, 150, 256, 257, 513, 1000, 4096, 4097, 32000, 50257, 256000]
TYPICAL = [10, 150, 1000, 32000]
LOGITS: dict[str, Callable[[Tensor], Tensor]] = {
    "subnormal": lambda x: x * 1e-40,
    "normal": lambda x: x,
    "half -inf": lambda x: x.masked_fill(x < 0, -math.inf),
    "underflowing": lambda x: 40 * x,
}
OPTIONS: dict[str, dict[str, Any]] = {
    "half ignored": {"ignored": 0.5},
    "per row": {"reduction": "none"},
    "none": {},
    "smoothing": {"label_smoothing": 0.1},
    "weights, smoothing": {"weighted": True, "label_smoothing": 0.1},
    "probabilities": {"soft": True},
    "soft cap": {"softcap": 30.0},
}


def pytorch_loss(x: Tensor, softcap: float | None = None, **options: Any) -> Tensor:
    """Compute the loss with PyTorch's operations."""
    return functional.cross_entropy(
        x if softcap is None else softcap * (x / softcap).tanh(), **options
    )


def steps(
    shape: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    layout: str = "contiguous",
    logits: str = "normal",
    *,
    ignored: float = 0,
    weighted: bool = False,
    soft: bool = False,
    **options: Any,
) -> tuple[Step, Step]:
    """Check the loss and its gradient against float64, then return what to time."""
    target = torch.randint(shape[1], shape[:1] + shape[2:])
    values = LOGITS[logits](torch.randn(shape)).scatter_(1, target.unsqueeze(1), 0)
    x = laid_out(values.to(dtype), layout).requires_grad_()
    target[torch.rand(target.shape) < ignored] = -100
    options = {
        "reduction": "sum",
        "target": values.detach().softmax(1) if soft else target,
        **options,
    }
    if weighted:
        options["weight"] = 0.5 + torch.rand(shape[1])
    wide = {
        k: v.double() if torch.is_tensor(v) and v.is_floating_point() else v
        for k, v in options.items()
    }
    loss, exact = st.cross_entropy(x, **options), pytorch_loss(x.double(), **wide)
    upstream = torch.ones_like(loss)
    torch.testing.assert_close(loss, exact.to(dtype))
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), x)[0] for value in (loss, exact)))
    return (
        lambda: torch.autograd.grad(st.cross_entropy(x, **options), x, upstream),
        lambda: torch.autograd.grad(pytorch_loss(x, **options), x, upstream),
    )


def case(label: object, shape: tuple[int, ...], **options: Any) -> Case:
    """Return the case for these arguments of `steps`."""
    return Case(str(label), math.prod(shape), functools.partial(steps, shape, **options))


def million(classes: int) -> tuple[int, int]:
    """Return a shape of about a million elements."""
    return MILLION[0] // classes, classes


def series() -> Iterator[Series]:
    """Yield every series."""
    for label, dtype in DTYPES.items():
        yield Series(f"loss, {label}, classes", [case(n, million(n), dtype=dtype) for n in CLASSES])
    cases = [case(n, million(n), layout="transposed") for n in CLASSES]
    yield Series("loss, transposed, classes", cases)
    for layout in ("contiguous", "channels-last"):
        cases = [
            case(n, (max(1, million(n)[0] // 4096), n, 64, 64), layout=layout) for n in CLASSES[:12]
        ]
        yield Series(f"loss, {layout} images, classes", cases)
        cases = [
            case(f"{n} x {n}", (million(21 * n * n)[0], 21, n, n), layout=layout)
            for n in (1, 2, 3, 4, 7, 14, 56, 223)
        ]
        yield Series(f"loss, {layout} images, side", cases)
    cases = [case(n, (LEAST_ELEMENTS // n + 1, n)) for n in CLASSES if n <= LEAST_ELEMENTS]
    yield Series("loss, just over 32,000 elements, classes", cases)
    for classes in TYPICAL:
        name, shape = f"loss, {classes} classes", million(classes)
        rows = [1 << k for k in range(27) if classes << k <= 10**8]
        yield Series(f"{name}, rows", [case(n, (n, classes)) for n in rows])
        yield Series(f"{name}, type", [case(label, shape, dtype=t) for label, t in DTYPES.items()])
        layouts = ("misaligned", "contiguous", "transposed")
        yield Series(f"{name}, layout", [case(how, shape, layout=how) for how in layouts])
        yield Series(f"{name}, logits", [case(kind, shape, logits=kind) for kind in LOGITS])
        yield Series(f"{name}, options", [case(label, shape, **o) for label, o in OPTIONS.items()])
