"""`record` and `compare`. Each runs a step twice: as it is, and with every result shaken."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from samedice import _arguments
from samedice._diff import recording
from samedice._diff.distance import Distance
from samedice._diff.judge import Measured, judge
from samedice._diff.pairing import Pairing
from samedice._diff.precision import FLOAT32, PRECISIONS, coarsest
from samedice._diff.recording import Point, Recording
from samedice._diff.report import Report, quoted
from samedice._info import info
from samedice._profile import Profile, covers, profile_name, version_of
from samedice._progress import ProgressBar
from samedice.torch._base import internals
from samedice.torch._compare.observers import Gauge, Observer, Store
from samedice.torch._compare.shaker import Shaker, product_precision
from samedice.torch._compare.trace import LoggedSource, Step, Tracer
from samedice.torch._intercept.source import Policy


def _settings(module: nn.Module) -> dict[str, Any]:
    plain = ((k, v) for k, v in vars(module).items() if type(v) in (bool, int, float, str))
    return {k: v for k, v in plain if k[:1] != "_" and len(str(v)) < 40 and str(v) != "nan"}


def _check(model: Any, step: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    if not callable(step):
        raise TypeError(f"step is a {type(step).__name__}; it must be a function of the model")
    if torch.is_inference_mode_enabled():
        raise RuntimeError("a step cannot run backward under torch.inference_mode; leave its block")
    for name, weight in model.named_parameters():
        if nn.parameter.is_lazy(weight) or weight.is_meta or internals.has_own_operators(weight):
            raise ValueError(
                f"model has the parameter {name!r}, which is lazy, offloaded, sharded or of a "
                "class with operators of its own; it must be a whole tensor in memory"
            )


class _Runs:
    """The two runs of one step."""

    def __init__(
        self, model: nn.Module, step: Step, dice: tuple[Any, ...], bar: ProgressBar
    ) -> None:
        self._model, self._step, self._dice, self._bar = model, step, dice, bar
        self._settings = {name: _settings(each) for name, each in model.named_modules()}
        self._least = product_precision(model)

    def _trace(self, observer: Observer, shaker: Shaker | None) -> Recording:
        run = Recording({}, self._settings)
        share = 1 / (8 * len(self._settings))
        source = LoggedSource(*self._dice)
        Tracer(run, source, observer, shaker, lambda: self._bar.advance(share)).trace(
            self._model, self._step
        )
        return run

    def plain(self, observer: Observer, profile: str) -> Recording:
        """Run the step as it is."""
        run = self._trace(observer, None)
        types = [
            each.dtype for each in run.points if run.crossings[each.crossing].side != "weights"
        ]
        devices = sorted({str(each.device) for each in self._model.parameters()})
        run.about = {
            "profile": profile,
            "seed": str(self._dice[1]),
            "device": ", ".join(devices) or "cpu",
            "precision": coarsest([*types, self._least.name]).name,
            "samedice": info()["version"],
            "torch": str(torch.__version__),
        }
        return run

    def shaken(self, run: Recording, pairing: Pairing, forces: bool) -> dict[Point, Distance]:
        """Run it again with shaken results, and return the distances from the reference."""
        sides = run.about, pairing.reference.about
        own, theirs = (PRECISIONS[each["precision"]] for each in sides)
        least = coarsest([self._least.name, theirs.name * (theirs.unit > own.unit)])
        on_cpu = coarsest(each["precision"] for each in sides if "cpu" in each["device"])
        shaker = Shaker(least, coarsest([own.name, FLOAT32.name]), on_cpu)
        gauge = Gauge(pairing, forces, shaker)
        self._trace(gauge, shaker)
        if own.unit < FLOAT32.unit and FLOAT32.name in shaker.types:  # as in many float64 models
            run.about["precision"] = FLOAT32.name
        return gauge.distances


def _noise(
    reference: Recording, point: Point, plain: Distance | None, shaken: Distance | None
) -> float:
    """Return how far the shaking moved a point. It cannot have moved the step's inputs far."""
    if shaken is None:
        return 0.0
    noise = shaken.error if plain is None else plain.noise(shaken)
    crossing = reference.crossings[point.crossing]
    # The first call's arguments follow the weights.
    before = reference.crossings[max(point.crossing - 1, 0)]
    is_batch = (before.side, crossing.side) == ("weights", "input") and point.gradient_of < 0
    if is_batch and shaken.count >= 16 and noise > 0.3 * shaken.scale:
        raise ValueError(
            f"step gave {quoted(crossing.module)} another {point.label} when it was called again; "
            "it must use the same batch each time"
        )
    return noise


def record(
    model: nn.Module,
    step: Step,
    path: str | os.PathLike[str],
    *,
    seed: int = 0,
    profile: str | Profile = "portable",
    max_bytes: int = 1 << 30,
    unsupported: Policy = "raise",
) -> None:
    """Write what enters and leaves each module in one training step, for `compare`.

    The step runs forward and backward under a `replay`, twice. The model's weights, gradients,
    buffers and hooks, and the random state, are left as they were.

    Args:
        model: The model that is trusted. Call `model.train()` to have dropout on.
        step: Takes the model and returns the loss. It must do the same each time it is called.
        path: The safetensors file. It is written whole or not at all.
        seed: The replay's seed.
        profile: The replay's profile.
        max_bytes: Limits the file, and the memory beyond the step's own. Of the tensors that
            do not fit, only a sample is kept.
        unsupported: As for `replay`.
    """
    _check(model, step)
    max_bytes = _arguments.integer("max_bytes", max_bytes, 1)
    seed, _ = _arguments.seed_and_offset(seed, 0)
    name = LoggedSource(profile, seed, 0, unsupported).profile
    if "@" in name or Profile(name).family == "cuda":  # a GPU's own name says more than that one
        version = version_of(profile) or ".".join(torch.__version__.split(".")[:2])
        name = f"{profile_name(profile).partition('@')[0]}@{version}"
    path = recording.checked_path(path)
    with recording.whole_or_not_at_all(path) as partial, ProgressBar("recording", 1) as bar:
        runs, store = (
            _Runs(model, step, (profile, seed, 0, unsupported), bar),
            Store(max_bytes),
        )
        run = runs.plain(store, name)
        run.read = store.values.__getitem__
        for point, shaken in runs.shaken(run, Pairing(run, run.settings, None), False).items():
            run.noise.setdefault(point.values, float(f"{_noise(run, point, None, shaken):.3g}"))
        recording.write(run, partial)
        if (size := partial.stat().st_size) > max_bytes:
            raise ValueError(f"max_bytes is {max_bytes}; this step needs {4 * size} or so")


def compare(
    model: nn.Module,
    step: Step,
    path: str | os.PathLike[str],
    *,
    names: Mapping[str, str] | None = None,
    profile: str | Profile | None = None,
    unsupported: Policy = "raise",
) -> Report:
    """Find the first module that differs from a recording by more than rounding explains.

    The step runs as in `record`, with the recording's seed and profile. Each module is given the
    recorded inputs and gradients, so that it answers only for its own work.

    Args:
        model: The model on another device, in another type or in another implementation.
        step: Takes the model and returns the loss, for the batch that was recorded.
        path: The file from `record`.
        names: Maps a module's name in the recording to its name in this model. Its submodules
            follow it, so `{"": "base_model.model"}` fits a model that PEFT has wrapped.
        profile: If given, it must be the recording's.
        unsupported: As for `replay`.

    Returns:
        A report whose `first` is None, or has the first difference's `module` and `kind`.
    """
    _check(model, step)
    path = recording.checked_path(path)
    with recording.opened(path) as reference, ProgressBar("comparing", 1) as bar:
        recorded = reference.about["profile"]
        if profile is not None and not covers(profile, recorded):
            raise ValueError(f"profile is {profile!r}; it must be the recording's, {recorded}")
        asked = profile if profile is not None and version_of(profile) else recorded
        runs = _Runs(model, step, (asked, int(reference.about["seed"]), 0, unsupported), bar)
        pairing = Pairing(reference, dict(model.named_modules()), names)
        gauge = Gauge(pairing, True, None)
        run = runs.plain(gauge, recorded)
        shaken = runs.shaken(run, pairing, True)

        def measure(_: Point, theirs: Point) -> Measured | None:
            if (plain := gauge.distances.get(theirs)) is None:
                return None
            noise = _noise(reference, theirs, plain, shaken.get(theirs))
            return Measured(plain, noise)

        return judge(run, pairing, measure)
