"""A case: its contenders, and a check of their results."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gpu_check.report import COPY, OURS

Step = Callable[[], Sequence[Tensor]]
Function = Callable[..., Tensor]
SIMULATED = "simulated" in torch.cuda.get_device_properties(0).name
LARGE_BYTES = 1 << 14 if SIMULATED else 1 << 30
NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
COMPILED = "torch.compile"


@dataclass
class Case:
    """Contenders are made one at a time, so that a peer which cannot run costs only its own row."""

    name: str
    check: Callable[[Sequence[Tensor]], None]
    shapes: Sequence[str] = ()  # values of SAMEDICE_CUDA_TUNING that are worth trying
    contenders: dict[str, tuple[Callable[[], Step], int]] = field(default_factory=dict)

    def add(self, name: str, make: Callable[[], Step], traffic: int = 0) -> None:
        """`traffic` counts the bytes that must be read and written."""
        self.contenders[name] = make, traffic

    def add_copy(self, x: Tensor) -> None:
        """Add the roof."""
        self.add(COPY, lambda: bound(torch.empty_like(x).copy_, x.detach()), 2 * x.nbytes)

    def add_frameworks(
        self, ours: Function, theirs: Function, step: Callable[[Function], Step], traffic: int = 0
    ) -> None:
        """Add samedice, and PyTorch both eager and compiled."""

        def compiled() -> Step:
            torch.compiler.reset()
            backend = "eager" if SIMULATED else "inductor"
            return step(torch.compile(theirs, fullgraph=True, dynamic=False, backend=backend))

        self.add(OURS, functools.partial(step, ours), traffic)
        self.add("eager", functools.partial(step, theirs), traffic)
        self.add(COMPILED, compiled, traffic)


def bound(function: Function, *arguments: object) -> Step:
    """Return a step that only calls the function."""
    return lambda: [function(*arguments)]


def with_gradients(function: Function, *tensors: Tensor, upstream: Tensor | None = None) -> Step:
    """Return a step that gives the result, and the gradients of the tensors that ask for one."""

    def step() -> Sequence[Tensor]:
        out = function(*tensors)
        leaves = [each for each in tensors if each.requires_grad]
        return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]

    return step


def require_near(name: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """Raise unless the error's norm is within that part of the expected one."""
    error = float((actual.double() - expected).norm() / expected.double().norm())
    if not error <= tolerance:
        raise ValueError(f"wrong result: {name} is off by {error:.2g} of its size")


def require_mean(name: str, values: Tensor, mean: float, deviation: float) -> None:
    """Raise unless the mean of independent values is within six of its standard deviations."""
    found = float(values.mean(dtype=torch.float64))
    if not abs(found - mean) <= 6 * deviation / math.sqrt(values.numel()):
        raise ValueError(f"wrong result: {name} is {found}, and not {mean}")
