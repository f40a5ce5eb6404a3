"""What is timed: for each case, the contenders and a check of their results."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

import samedice.torch as st
from gpu_check.libraries import CudnnDropout, Curand
from gpu_check.report import COPY, OURS
from samedice import _core
from samedice.torch._base import cuda as _cuda
from samedice.torch._base.tensors import capsule

Step = Callable[[], Sequence[Tensor]]
Function = Callable[..., Tensor]
_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
_P = 0.1


@dataclass
class Case:
    """Contenders are made one at a time, so that a peer which cannot run costs only its own row."""

    name: str
    check: Callable[[Sequence[Tensor]], None]
    has_target: bool = False
    contenders: dict[str, tuple[Callable[[], Step], int]] = field(default_factory=dict)

    def add(self, name: str, make: Callable[[], Step], traffic: int = 0) -> None:
        """`traffic` counts the bytes that must be read and written."""
        self.contenders[name] = make, traffic

    def add_copy(self, x: Tensor) -> None:
        """Add the roof."""
        self.add(COPY, lambda: _bound(torch.empty_like(x).copy_, x.detach()), 2 * x.nbytes)


def _bound(function: Function, *arguments: object) -> Step:
    return lambda: [function(*arguments)]


def _with_gradients(function: Function, *tensors: Tensor, upstream: Tensor | None = None) -> Step:
    def step() -> Sequence[Tensor]:
        out = function(*tensors)
        leaves = [each for each in tensors if each.requires_grad]
        return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]

    return step


def _require_near(name: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    error = float((actual.double() - expected).norm() / expected.double().norm())
    if not error <= tolerance:
        raise ValueError(f"wrong result: {name} is off by {error:.2g} of its size")


def _require_mean(name: str, values: Tensor, mean: float, deviation: float) -> None:
    found = float(values.mean(dtype=torch.float64))
    if not abs(found - mean) <= 6 * deviation / math.sqrt(values.numel()):
        raise ValueError(f"wrong result: {name} is {found}, and not {mean}")


class Cases:
    """A large tensor has 1 GiB, many times any L2 cache. On a simulated GPU all are tiny."""

    def __init__(self, simulated: bool) -> None:
        self._simulated = simulated
        self._bytes = 1 << 14 if simulated else 1 << 30

    def _frameworks(self, ours: Function, theirs: Function) -> dict[str, Callable[[], Function]]:
        def compiled() -> Function:
            torch.compiler.reset()
            backend = "eager" if self._simulated else "inductor"
            return torch.compile(theirs, fullgraph=True, dynamic=False, backend=backend)

        return {OURS: lambda: ours, "eager": lambda: theirs, "torch.compile": compiled}

    def _add_frameworks(
        self, case: Case, ours: Function, theirs: Function, step: Callable[..., Step], traffic: int
    ) -> None:
        for name, make in self._frameworks(ours, theirs).items():
            case.add(name, functools.partial(lambda make: step(make()), make), traffic)

    def dropout(self) -> Iterator[Case]:
        """With the mask that backward needs, and with the state drawn from the generator."""
        for dtype in _NAMES:
            rows = self._bytes // 1024 // dtype.itemsize
            for backward in (False, True):
                yield self._dropout(rows, dtype, backward)
        yield self._dropout(1, torch.float32, True)

    def _dropout(self, rows: int, dtype: torch.dtype, backward: bool) -> Case:
        # None is near 0, so a 0 in the result is a dropped element.
        x, upstream = ((torch.rand(rows, 1024, device="cuda") + 1).to(dtype) for _ in range(2))
        x.requires_grad_()

        def check(results: Sequence[Tensor]) -> None:
            kept = results[0] != 0
            _require_mean("the share kept", kept, 1 - _P, math.sqrt(_P * (1 - _P)))
            for actual, source in zip(results, (x.detach(), upstream), strict=False):
                error = float((actual * (1 - _P) - source * kept).abs().max())
                if not error <= 8 * torch.finfo(dtype).eps:
                    raise ValueError(f"wrong result: an element is off by {error:.2g}")

        def step(function: Function) -> Step:
            if backward:
                return _with_gradients(function, x, upstream=upstream)
            return lambda: [function(x).detach()]

        def cudnn() -> Step:
            peer = CudnnDropout(x, _P)
            passes = [("Forward", x), ("Backward", upstream)][: 1 + backward]
            return lambda: [peer.run(*each) for each in passes]

        large, passes = rows > 1, "forward and backward" if backward else "forward"
        case = Case(f"dropout, {rows} x 1024, {_NAMES[dtype]}, {passes}", check, large)
        traffic = (2 * x.nbytes + x.numel() // 8) * (1 + backward) * large
        if large:
            case.add_copy(x)
        functions = (lambda x: st.dropout(x, _P)), (lambda x: functional.dropout(x, _P))
        self._add_frameworks(case, *functions, step, traffic)
        case.add("cuDNN", cudnn, traffic)
        return case

    def cross_entropy(self) -> Iterator[Case]:
        """The mean and its gradient."""
        for classes in (32_000, 128_256, 256_000):
            yield self._cross_entropy(classes, torch.bfloat16)
        for classes in (32_000, 1000, 10):
            yield self._cross_entropy(classes, torch.float32)

    def _cross_entropy(self, classes: int, dtype: torch.dtype) -> Case:
        rows = max(self._bytes // classes // dtype.itemsize, 1)
        x = (3 * torch.randn(rows, classes, device="cuda")).to(dtype).requires_grad_()
        target = torch.randint(classes, (rows,), device="cuda")

        def check(results: Sequence[Tensor]) -> None:
            tolerance, total = (1e-3 if dtype == torch.float32 else 2e-2), 0.0
            pieces = (each.chunk(16) for each in (x.detach(), target, results[1]))
            for logits, classes, grad in zip(*pieces, strict=True):
                wide = logits.double().requires_grad_()
                loss = functional.cross_entropy(wide, classes, reduction="none").sum() / rows
                _require_near("the gradient", grad, torch.autograd.grad(loss, wide)[0], tolerance)
                total += loss.item()
            _require_near("the loss", results[0].cpu(), torch.tensor(total), tolerance)

        def one_pass() -> Sequence[Tensor]:  # the C++ call, which autograd has no place for
            loss, grad = x.new_empty(()), torch.empty_like(x)
            options = _core.CrossEntropyOptions(-100, "mean", 0, 0, 1, None, None, 1)
            outputs = capsule(loss), None, capsule(grad)
            placed = _cuda.with_workspace(options, x)
            _core.cross_entropy(capsule(x), capsule(target), None, placed, *outputs)
            return loss, grad

        case = Case(f"cross-entropy, {rows} x {classes}, {_NAMES[dtype]}", check, True)
        case.add_copy(x)
        case.add(f"{OURS}, one pass", lambda: one_pass, 2 * x.nbytes + target.nbytes)
        self._add_frameworks(
            case,
            st.cross_entropy,
            functional.cross_entropy,
            lambda function: _with_gradients(function, x, target),
            3 * x.nbytes + 2 * target.nbytes,
        )
        return case

    def random(self) -> Iterator[Case]:
        """These only write."""
        yield self._random("rand", 0.5, math.sqrt(1 / 12))
        yield self._random("randn", 0, 1)

    def _random(self, name: str, mean: float, deviation: float) -> Case:
        out = torch.full((self._bytes // 4,), torch.nan, device="cuda")

        def check(results: Sequence[Tensor]) -> None:
            _require_mean("the mean", results[0], mean, deviation)
            squares = ((results[0] - mean) / deviation).square()
            _require_mean("the variance over its expected value", squares, 1, math.sqrt(2))

        case = Case(f"{name}, {len(out)}, f32", check)
        case.add_copy(out)
        for contender, library in ((OURS, st), ("eager", torch)):
            draw = functools.partial(getattr(library, name), len(out), device="cuda")
            case.add(contender, functools.partial(_bound, draw), out.nbytes)
        case.add("cuRAND", lambda: _bound(getattr(Curand(self._simulated), name), out), out.nbytes)
        return case

    def linear_cross_entropy(self) -> Iterator[Case]:
        """Bound by the matrix products, so it has no share of the copy."""
        rows, width, classes = (8, 16, 100) if self._simulated else (4096, 2048, 128_256)
        h = torch.randn(rows, width, device="cuda").bfloat16().requires_grad_()
        w = (torch.randn(classes, width, device="cuda") / width**0.5).bfloat16().requires_grad_()
        target = torch.randint(classes, (rows,), device="cuda")

        def unfused(h: Tensor, w: Tensor, target: Tensor) -> Tensor:
            return functional.cross_entropy(functional.linear(h, w).float(), target)

        wide = (each.detach().float().requires_grad_() for each in (h, w))
        expected = _with_gradients(unfused, *wide, target)()

        def check(results: Sequence[Tensor]) -> None:
            names = "the loss", "the input's gradient", "the weight's gradient"
            for name, actual, exact in zip(names, results, expected, strict=True):
                _require_near(name, actual, exact, 2e-2)

        case = Case(f"linear cross-entropy, {rows} x {width} x {classes}, bf16", check)
        self._add_frameworks(
            case, st.linear_cross_entropy, unfused, lambda f: _with_gradients(f, h, w, target), 0
        )
        yield case
