"""What is timed. A large tensor has 1 GiB, many times any L2 cache; a simulated GPU's are tiny."""

from collections.abc import Callable, Iterator

from gpu_check.cases import draws, losses, training
from gpu_check.cases.case import Case

GROUPS: dict[str, Callable[[], Iterator[Case]]] = {
    "cross_entropy": losses.cross_entropy,
    "dropout": draws.dropout,
    "fused": losses.fused,
    "training": training.steps,
    "draws": draws.others,
    "one_pass": losses.one_pass,
}
