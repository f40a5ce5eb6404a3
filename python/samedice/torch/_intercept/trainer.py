"""What a replay does for transformers' Trainer: it resumes a GPU's run, and numbers the samples."""

import contextlib
import functools
import itertools
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samedice.torch._base import internals, routing
from samedice.torch._intercept import stamps
from samedice.torch._intercept.patch import LOCK, Changes, Function, Patch


def _saved_states(checkpoint: Path, rank: int) -> Any:
    from transformers.trainer_pt_utils import safe_globals  # noqa: PLC0415 (loaded by now)

    names = [f"rng_state_{rank}.pth", *["rng_state.pth"] * (rank == 0)]
    file = next((checkpoint / name for name in names if (checkpoint / name).is_file()), None)
    if file is None:
        found = sorted(each.name for each in checkpoint.glob("rng_state*.pth"))
        raise ValueError(f"rank is {rank}, but {checkpoint} has no {names[-1]}; it has {found}")
    try:
        with safe_globals():
            states = torch.load(file, "cpu", weights_only=True)
        return {name: states[name] for name in ("python", "numpy", "cpu")} | states
    except Exception as error:  # torch.load lets many kinds through
        raise ValueError(f"{file} is damaged: {type(error).__name__}: {error}") from error


def _resuming(original: Function) -> Function:
    @functools.wraps(original)
    def load_rng_state(trainer: Any, checkpoint: str | None) -> None:
        source: Any = routing.active_replay()
        if checkpoint is None or source is None:
            return original(trainer, checkpoint)
        if source.portable:
            # All ranks have one position. Trainer would load none on another number of them.
            if any(Path(checkpoint).glob("rng_state*.pth")):
                with internals.unwatched():
                    position = stamps.read(_saved_states(Path(checkpoint), 0)["cpu"])
                source.rewind(position or None, None)
            return original(trainer, checkpoint)
        rank = trainer.args.process_index if source.rank is None else source.rank
        states = _saved_states(Path(checkpoint), rank)
        with internals.unwatched():
            stamped = stamps.read(states["cpu"])
        if not stamped and (gpus := states.get("cuda")) is not None:
            # Each process of a distributed run saves the states of all the GPUs that it sees.
            source.go_on_from(gpus[rank % len(gpus)] if type(gpus) is list and gpus else gpus)
        elif not stamped and not source.was_seeded:
            raise ValueError(f"{checkpoint} has no GPU's random state, so the replay needs a seed")
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])  # noqa: NPY002 (the state that Trainer saved)
        with routing.Block(replay=source if stamped else None):
            torch.set_rng_state(states["cpu"])
        return None

    return load_rng_state


class _ResumePatch:
    """Waits for the Trainer to be imported, which may happen inside a block."""

    def __init__(self) -> None:
        self.patch: Patch | None = None

    def install(self) -> None:
        trainer = getattr(sys.modules.get("transformers.trainer"), "Trainer", None)
        if trainer is not None:
            self.patch = self.patch or Patch(trainer, "_load_rng_state", _resuming)
            self.patch.install()

    def remove(self) -> None:
        if self.patch is not None:
            self.patch.remove()


_RESUME = _ResumePatch()
PATCHES = Changes(lambda: [_RESUME])


def look_again() -> None:
    """Call this in a block when the seed is set, as every new Trainer does."""
    with LOCK:
        _RESUME.install()


def _row_count(inputs: Any) -> int:
    values = [inputs.get("input_ids"), *inputs.values()] if isinstance(inputs, Mapping) else []
    rows = next((len(each) for each in values if isinstance(each, Tensor) and each.dim()), None)
    if rows is None:
        raise TypeError(
            f"the trainer's batch is a {type(inputs).__name__} without tensors, so follow() cannot "
            "count its samples. Train inside the replay's own block instead."
        )
    return rows


def follow(trainer: Any, samples: Callable[..., contextlib.AbstractContextManager[Any]]) -> None:
    """Make each training step a block of samples, whose ids are their places in the whole batch."""
    if not (hasattr(trainer, "training_step") and hasattr(trainer, "accelerator")):
        raise TypeError(f"trainer is a {type(trainer).__name__}; it must be a transformers Trainer")
    original = getattr(trainer.training_step, "unfollowed", trainer.training_step)
    counts: dict[tuple[int, int], Iterator[int]] = {}

    @functools.wraps(original)
    def training_step(model: Any, inputs: Any, *others: Any, **named: Any) -> Any:
        args, step = trainer.args, trainer.state.global_step
        if (key := (id(trainer.state), step)) not in counts:
            counts.clear()
            counts[key] = itertools.count()
        # Ranks that split the model, and not the batch, see the same samples.
        size = args.train_batch_size
        ranks = trainer.get_total_train_batch_size(args) // args.gradient_accumulation_steps // size
        rank = args.process_index * ranks // args.world_size
        size //= ranks if trainer.accelerator.split_batches else 1
        first = (next(counts[key]) * ranks + rank) * size
        # A preference trainer stacks several versions of each sample.
        ids = [(row // size << 32) + first + row % size for row in range(_row_count(inputs))]
        with samples(ids, step=step):
            return original(model, inputs, *others, **named)

    training_step.unfollowed = original  # type: ignore[attr-defined]
    trainer.training_step = training_step
