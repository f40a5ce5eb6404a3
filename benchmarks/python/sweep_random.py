"""The sweep's cases for the distributions."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from sweep_cases import DTYPES, LAYOUTS, MILLION, SIZES, WIDTHS, Case, Series, Step, laid_out

import samedice.torch as st

MEANS = {"uniform_": 0.5, "normal_": 0.0, "randint": 0.5, "bernoulli": 0.3}


def steps(
    name: str,
    shape: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    layout: str = "contiguous",
    **options: Any,
) -> tuple[Step, Step]:
    """Check a draw's mean, then return what to time."""
    tensor = laid_out(torch.full(shape, 0.3, dtype=dtype), layout)
    if name == "randint":
        ours = functools.partial(st.randint, 2, shape, dtype=dtype, **options)
        theirs = functools.partial(torch.randint, 2, shape, dtype=dtype)
    else:
        ours = functools.partial(getattr(st, name), tensor, **options)
        theirs = getattr(tensor, name)
    sample = ours().flatten()[-65536:].double()
    assert abs(sample.mean() - MEANS[name]) < 0.005 + 5 / len(sample) ** 0.5
    return ours, theirs


def case(label: object, name: str, shape: tuple[int, ...], *more: Any, **options: Any) -> Case:
    """Return the case for these arguments of `steps`."""
    set_up = functools.partial(steps, name, shape, *more, **options)
    return Case(str(label), math.prod(shape), set_up, judged="profile" not in options)


def series() -> Iterator[Series]:
    """Yield every series."""
    for name in MEANS:
        yield Series(f"{name}, size", [case(n, name, (n,)) for n in SIZES])
        types = DTYPES | ({"int64": torch.int64, "int32": torch.int32} if name == "randint" else {})
        yield Series(f"{name}, type", [case(label, name, MILLION, t) for label, t in types.items()])
        yield Series(f"{name}, h100", [case("f32", name, (1 << 22,), profile="h100")])
    for name in ("uniform_", "normal_", "bernoulli"):
        cases = [case(f"{how} {shape}", name, shape, layout=how) for how, shape in LAYOUTS]
        yield Series(f"{name}, layout", cases)
        cases = [case(n, name, (MILLION[0] // n, n), layout="transposed") for n in WIDTHS]
        yield Series(f"{name}, transposed, width", cases)
