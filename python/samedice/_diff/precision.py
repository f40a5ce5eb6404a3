"""The floating types, and what rounding to each can do."""

from collections.abc import Iterable
from typing import NamedTuple


class Precision(NamedTuple):
    """A floating type. All figures but `step` are relative.

    Attributes:
        name: As in PyTorch.
        unit: The most that one rounding changes a number.
        shake: How far each result is moved to measure the effect of rounding. In the wide types it
            is many units, to stand for long sums in another order and for other approximations.
        bias: The systematic error that the rounding of constants can cause.
        step: The spacing of the subnormal numbers, if a model's values can get that small.
    """

    name: str
    unit: float
    shake: float
    bias: float
    step: float = 0.0


PRECISIONS = {
    each.name: each
    for each in (
        Precision("float64", 2**-53, 2**-46, 2**-49),
        Precision("float32", 2**-24, 2**-17, 2**-20),
        Precision("float16", 2**-11, 2**-10, 2**-10, 2**-24),
        Precision("tfloat32", 2**-10, 2**-9, 2**-8),  # both factors of a product are cut off
        Precision("bfloat16", 2**-8, 2**-7, 1.25 * 2**-8),
    )
}
FLOAT32 = PRECISIONS["float32"]


def coarsest(names: Iterable[str]) -> Precision:
    """Return the least precise of these types. Other names are passed over."""
    known = (PRECISIONS[name] for name in names if name in PRECISIONS)
    return max(known, key=lambda each: each.unit, default=PRECISIONS["float64"])
