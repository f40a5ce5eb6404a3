"""Runs one step under a replay, and shows an observer what enters and leaves each module."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from samedice._diff.recording import Crossing, Recording
from samedice._profile import Shard
from samedice.torch._base import internals
from samedice.torch._base.routing import RandomSource
from samedice.torch._compare import nested, values
from samedice.torch._compare.observers import Observer
from samedice.torch._compare.operators import aside, watching
from samedice.torch._compare.shaker import Shaker
from samedice.torch._compare.state import Keeper
from samedice.torch._intercept import checkpoints
from samedice.torch._intercept.patch import Changes, Function, Patch
from samedice.torch._intercept.source import Source

Step = Callable[[Any], Tensor]
Labelled = list[tuple[str, Tensor]]
Swaps = list[tuple[Tensor, Tensor, int]]  # an argument, its stand-in, and the stand-in's version
_TRACERS: dict[int, "Tracer"] = {}  # by the id of each module that is being traced


def _calling(original: Function) -> Function:
    @functools.wraps(original)
    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or (tracer := _TRACERS.get(id(module))) is None:
            return original(module, *args, **kwargs)
        return tracer.call(original, module, args, kwargs)

    return call


# Hooks would not enclose the model's own hooks, and some modules refuse them.
_PATCHES = Changes(lambda: [Patch(nn.Module, "__call__", _calling)])


class LoggedSource(Source):
    """Notes the shape of each draw, and which generators are used."""

    draws: list[list[int]]
    keeper: Keeper

    def samples(self, shape: Sequence[int], shard: Shard | None, axis: int | None = None) -> None:
        if internals.backward_pass() == -1:
            self.draws.append(list(shape))

    def source_for(self, generator: torch.Generator | None) -> RandomSource | None:
        if generator is not None:
            self.keeper.keep_generator(generator)
        return super().source_for(generator)


class _Tap(torch.autograd.Function):
    """Goes on with other values, and hands their gradient to a function."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, new: list[Tensor], on_gradient: Function) -> Tensor:
        ctx.on_gradient = on_gradient
        ctx.set_materialize_grads(False)
        return new.pop()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None, None]:
        return None if gradient is None else ctx.on_gradient(gradient), None, None


@dataclasses.dataclass
class _Call:
    """A call. When checkpointing repeats it, the offset and some input values identify it."""

    module: str
    number: int
    offset: int
    glimpse: list[float]
    entry: int = -1  # the indices of its crossings
    exit: int = -1
    repeats: int = 0


def _glimpse(given: Labelled) -> list[float]:
    found = []
    for _, tensor in given[:2]:
        places = torch.arange(0, tensor.numel(), tensor.numel() // 32 + 1, device=tensor.device)
        found += tensor.detach().real.take(places).tolist() if tensor.element_size() > 1 else []
    return [each if math.isfinite(each) else 0 for each in found]


@functools.lru_cache(1024)
def _parameter_names(forward: Function) -> list[str]:
    try:
        formal = list(inspect.signature(forward).parameters.values())[1:]
    except (TypeError, ValueError):
        return []
    return [each.name for each in formal if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _arguments(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Labelled:
    """Label the tensors so that it makes no odds whether they were passed by name."""
    names = _parameter_names(inspect.getattr_static(type(module), "forward"))
    given = {names[k] if k < len(names) else str(k): each for k, each in enumerate(args)}
    given |= {name: kwargs[name] for name in (*names, *sorted(kwargs)) if name in kwargs}
    return [each for name, value in given.items() for each in nested.tensors(value, name)]


class Tracer:
    """Traces one step into `run`. `advance` is called for each crossing, forward and backward."""

    def __init__(
        self,
        run: Recording,
        source: LoggedSource,
        observer: Observer,
        shaker: Shaker | None,
        advance: Callable[[], None],
    ) -> None:
        self._run, self._source, self._observer = run, source, observer
        self._shaker, self._advance = shaker, advance
        self._keeper = Keeper()
        source.draws, source.keeper = [], self._keeper
        self._names: dict[int, str] = {}
        self._calls: dict[str, list[_Call]] = collections.defaultdict(list)
        self._points: dict[int, dict[str, int]] = {}
        self._positions: dict[int, list[int] | None] = {}
        self._stack = [-1]
        self._in_backward = False

    def _arrive(self, module: str, call: int, side: str, given: Labelled) -> int:
        source, run, index = self._source, self._run, len(self._run.crossings)
        position = [source.seed or 0, source.offset]
        run.crossings.append(Crossing(module, call, side, self._stack[-1], source.draws, position))
        source.draws = []
        summed = side in ("weights", "buffers")
        points = [values.point(index, label, tensor, summed) for label, tensor in given]
        self._points[index] = {each.label: k for k, each in enumerate(points, len(run.points))}
        run.points += points
        self._positions[index] = self._observer.arrive(run.crossings[index], points)
        return index

    @aside
    def _look(self, side: str, modules: dict[str, Labelled]) -> dict[int, Tensor]:
        """Show tensors that the run does not go on with, and return them by their points."""
        found: dict[int, Tensor] = {}
        for module, given in modules.items():
            numbers = self._points[self._arrive(module, 0, side, given)]
            for label, tensor in given:
                self._observer.look(self._run.points[numbers[label]], None, tensor, False)
                found[numbers[label]] = tensor
        return found

    @aside
    def _on_gradient(self, numbers: list[int], gradient: Tensor) -> Tensor:
        if not self._in_backward or not values.is_plain(gradient):  # the step's own autograd.grad
            return gradient
        for number in numbers:
            of = self._run.points[number]
            point = values.point(of.crossing, of.label, gradient, False)
            point.size, point.gradient_of = of.size, number
            self._run.points.append(point)
            new = self._observer.look(point, of, gradient, False)
            gradient = gradient if new is None else new
            self._observer.remember(gradient, point.values)
        self._advance()
        return gradient

    def _cross(self, index: int, given: Labelled, again: bool) -> dict[int, Tensor]:
        """Show a crossing's tensors, and return by their ids those to go on with."""
        position = self._positions[index]
        if position and position != [self._source.seed, self._source.offset]:
            self._source.move_to(*position)  # so that one extra draw does not change all later ones
        if self._shaker:
            self._shaker.start_at(zlib.crc32(str(index).encode()))
        numbers = collections.defaultdict(list)  # one tensor may be query, key and value
        for label, tensor in given:
            if label in self._points[index]:
                numbers[id(tensor)].append(self._points[index][label])
        replacements = {}
        for tensor in {id(t): t for _, t in given if id(t) in numbers}.values():
            current, tapped = tensor, tensor.requires_grad and torch.is_grad_enabled()
            for point in (self._run.points[number] for number in numbers[id(tensor)]):
                point.differentiable |= tapped
                new = self._observer.look(point, None, current, again)
                current = current if new is None else new
                self._observer.remember(current, point.values)
            if tapped:
                on_gradient = functools.partial(self._on_gradient, numbers[id(tensor)])
                # An alias that autograd does not know as one, so that it may be changed in place.
                current = _Tap.apply(tensor, [current.data], on_gradient)
                self._observer.remember(current, point.values)
            if current is not tensor:
                vars(current).update(vars(tensor))
                replacements[id(tensor)] = current
        self._advance()
        return replacements

    def _repeated(self, name: str, now: _Call) -> _Call | None:
        def unlikeness(call: _Call) -> tuple[bool, float, int]:
            alike = len(call.glimpse) == len(now.glimpse)
            apart = math.dist(call.glimpse, now.glimpse) if alike else math.inf
            return call.offset != now.offset, apart, call.repeats

        finished = (each for each in reversed(self._calls[name]) if each.exit >= 0)
        if found := min(finished, key=unlikeness, default=None):
            found.repeats += 1
        return found

    @aside
    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[_Call | None, Swaps]:
        name, given = self._names[id(module)], _arguments(module, args, kwargs)
        call = _Call(name, len(self._calls[name]), self._source.offset, _glimpse(given))
        if again := internals.backward_pass() != -1:
            if (earlier := self._repeated(name, call)) is None:
                return None, []
            call = earlier
        else:
            self._calls[name].append(call)
            call.entry = self._arrive(name, call.number, "input", given)
            for _, tensor in given if len(self._stack) == 1 else ():
                self._keeper.watch(tensor)
        new, old = self._cross(call.entry, given, again), {id(t): t for _, t in given}
        return call, [(old[key], each, values.version_of(each)) for key, each in new.items()]

    @aside
    def _leave(self, call: _Call, result: Any) -> dict[int, Tensor]:
        returned, again = list(nested.tensors(result, "output")), call.exit >= 0
        if not again:
            call.exit = self._arrive(call.module, call.number, "output", returned)
        return self._cross(call.exit, returned, again)

    def call(self, original: Function, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Call a module."""
        call, swaps = (
            (None, []) if internals.is_transformed() else self._enter(module, args, kwargs)
        )
        if call is None:
            return original(module, *args, **kwargs)
        with contextlib.ExitStack() as undo:
            self._stack.append(call.entry)
            undo.callback(self._stack.pop)
            inputs = {id(given): used for given, used, _ in swaps}
            args, kwargs = nested.replaced((args, kwargs), inputs, undo)
            result = original(module, *args, **kwargs)
        outputs = self._leave(call, result)
        for given, used, version in swaps:
            if values.version_of(used) != version:  # the caller may count on work in place
                target = given.detach() if given.is_leaf and given.requires_grad else given
                target.copy_(outputs.get(id(used), used))
        return nested.replaced(result, outputs)

    @contextlib.contextmanager
    def _tracing(self, model: nn.Module) -> Iterator[None]:
        self._names = {id(module): name for name, module in model.named_modules()}
        if self._names.keys() & _TRACERS.keys():
            raise RuntimeError("the model is being recorded or compared already")
        with self._keeper as stack:
            stack.keep(model, self._source.checked_seed())
            for key in self._names:
                _TRACERS[key] = self
                stack.callback(_TRACERS.pop, key)
            stack.enter_context(_PATCHES)
            yield

    def trace(self, model: nn.Module, step: Step) -> None:
        """Run the step forward and backward."""
        with self._tracing(model):
            named = _by_module(*model.named_parameters(), *model.named_buffers())
            weights = self._look("weights", named)
            self._source.enter()
            replay = checkpoints.block(replay=self._source, paused=False)
            with replay, watching(self._keeper, self._shaker), torch.enable_grad():
                loss = _checked(step(model))
                self._look("loss", {"": [("loss", loss.reshape(()))]})
                self._look("buffers", _by_module(*model.named_buffers()))
                if loss.requires_grad:
                    self._keeper.keep_gradients(loss)
                    self._in_backward = True
                    loss.backward()
            found = {
                k: each.grad
                for k, each in weights.items()
                if each.is_leaf and each.grad is not None
            }
            for number, gradient in found.items():
                self._on_gradient([number], gradient.to_dense())
            if not self._calls and not found:
                raise ValueError("step did not use the model that it was given as its argument")


def _by_module(*named: tuple[str, Tensor]) -> dict[str, Labelled]:
    found = collections.defaultdict(list)
    for name, tensor in named:
        if values.is_plain(tensor):
            module, _, label = name.rpartition(".")
            found[module].append((label, tensor))
    return found


def _checked(loss: Any) -> Tensor:
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point():
        return loss
    what = f"{loss.dtype} {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
    raise TypeError(
        f"step returned {what}; it must return the loss, a floating tensor of one element"
    )
