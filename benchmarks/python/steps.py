"""Time whole training steps of real models with `accelerate()` and `fuse`, and without samedice.

Each case runs in a process of its own. With names as arguments, only those cases run.
"""

import contextlib
import copy
import ctypes
import functools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import THREADS, Step, machine, measure, peak_mib_of

import samedice.torch as st

CHART = Path("docs/speed.svg")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OURS, EAGER, COMPILED, NO_DROPOUT = "samedice", "eager", "compiled", "no dropout"


def step_of(model: Any, loss: Callable[[], torch.Tensor], ours: bool = False) -> Step:
    """Return a forward and a backward pass, which gives the loss and the gradients' norm."""

    def step() -> tuple[float, float]:
        with st.accelerate() if ours else contextlib.nullcontext():
            value = loss()
            value.backward()
        norm = next(model.parameters()).grad[:1000].norm().item()
        model.zero_grad()
        return value.item(), norm

    return step


def assert_same(ours: Step, theirs: Step) -> None:
    """Check the results of steps without dropout."""
    torch.testing.assert_close(ours(), theirs(), rtol=2e-3, atol=0)


def model_steps(auto: str, name: str, rows: int, length: int, labelled: float) -> dict[str, Step]:
    """Return the steps of a transformers model. `labelled` is the share of tokens with a label."""
    plain = getattr(transformers, auto).from_pretrained(name, dtype=torch.float32)
    plain.config.use_cache = False
    tokens = torch.randint(1000, 30000, (rows, length))
    if plain.config.is_encoder_decoder:
        labels = tokens[:, : int(labelled * length)].contiguous()
    else:
        labels = tokens.masked_fill(torch.rand(tokens.shape) >= labelled, -100)

    def step(model: Any, ours: bool = False) -> Step:
        return step_of(model, lambda: model(input_ids=tokens, labels=labels).loss, ours)

    fused = st.fuse(copy.deepcopy(plain))
    without_dropout = step(copy.deepcopy(fused).eval(), True)
    assert_same(without_dropout, step(plain.eval()))
    return {
        OURS: step(fused.train(), True),
        EAGER: step(plain.train()),
        COMPILED: step(torch.compile(plain)),
        NO_DROPOUT: without_dropout,
    }


def trl_steps(kind: str, rows: int) -> dict[str, Step]:
    """Return the steps of a TRL trainer, on sequences of 512 tokens that are half prompt."""
    import datasets  # noqa: PLC0415 (slow)
    import trl  # noqa: PLC0415

    datasets.disable_progress_bars()
    prompt, good, bad = (f" {word}" * 255 for word in ("why", "yes", "no"))
    row = {"completion": good} if kind == "SFT" else {"chosen": good, "rejected": bad}
    data = datasets.Dataset.from_list([{"prompt": prompt, **row}] * rows)
    steps = {}
    for name in (OURS, EAGER):
        options = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
        args = getattr(trl, f"{kind}Config")(
            tempfile.gettempdir(), per_device_train_batch_size=rows, report_to="none", **options
        )
        trainer = getattr(trl, f"{kind}Trainer")(SMOL, args=args, train_dataset=data)
        if name == OURS:
            st.fuse(trainer)
        model, batch = trainer.model.train(), next(iter(trainer.get_train_dataloader()))
        loss = functools.partial(lambda t, m, b: t.compute_loss(m, dict(b)), trainer, model, batch)
        steps[name] = step_of(model, loss, name == OURS)
    assert_same(*steps.values())
    return steps


def divergence_steps() -> dict[str, Step]:
    """Return `linear_divergence` and TRL's chunked loss, for the Jensen-Shannon divergence."""
    from trl.trainer.distillation_trainer import _chunked_divergence_loss  # noqa: PLC0415 (slow)

    head, teacher = (torch.nn.Linear(576, 49152, bias=False) for _ in range(2))
    own, other = torch.randn(2, 1, 1024, 576)
    weights, mask = (head.weight, teacher.weight.detach()), torch.ones(1, 1024)
    own.requires_grad_()
    losses = {
        OURS: lambda: st.linear_divergence(own, weights[0], other, weights[1], beta=0.5),
        EAGER: lambda: _chunked_divergence_loss(own, other, *weights, mask, 0.5)[0],
    }
    steps = {name: step_of(head, loss) for name, loss in losses.items()}
    assert_same(*steps.values())
    return steps


CASES: dict[str, Callable[[], dict[str, Step]]] = {
    "DistilBERT, masked, 4 x 512": functools.partial(
        model_steps, "AutoModelForMaskedLM", "distilbert/distilbert-base-uncased", 4, 512, 0.15
    ),
    "DistilGPT2, 1 x 1024": functools.partial(
        model_steps, "AutoModelForCausalLM", "distilbert/distilgpt2", 1, 1024, 1
    ),
    "T5-small, 4 x 512 in, 128 out": functools.partial(
        model_steps, "AutoModelForSeq2SeqLM", "google-t5/t5-small", 4, 512, 0.25
    ),
    "TRL's SFT, SmolLM2-135M, 2 x 512": functools.partial(trl_steps, "SFT", 2),
    "TRL's DPO, SmolLM2-135M, 2 x 512": functools.partial(trl_steps, "DPO", 1),
    "TRL's distillation loss, 1024 x 576 x 49,152": divergence_steps,
}


def run(name: str) -> tuple[dict[str, float], dict[str, float]]:
    """Return each step's seconds, and the peak of its memory in MiB."""
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    steps = CASES[name]()
    times, peaks = measure(steps, 5), {}
    for each in steps.keys() - {NO_DROPOUT}:
        st.set_cache_limit()
        ctypes.CDLL(None).malloc_trim(0)  # or a step would reuse what the one before it freed
        peaks[each] = peak_mib_of(steps[each])
    return times, peaks


def draw(times: dict[str, dict[str, float]], path: Path = CHART) -> None:
    """Draw how many times as fast samedice is."""
    import matplotlib  # noqa: PLC0415 (slow)
    from matplotlib.figure import Figure  # noqa: PLC0415

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for shift, peer, label, colour in (
        (-0.19, EAGER, "against eager PyTorch", "#2a6fb0"),
        (0.19, COMPILED, "against torch.compile", "#e69f45"),
    ):
        rows = [(k, each) for k, each in enumerate(times.values()) if peer in each]
        places = [k + shift * (COMPILED in each) for k, each in rows]
        ratios = [each[peer] / each[OURS] for _, each in rows]
        axes.bar_label(axes.barh(places, ratios, 0.36, label=label, color=colour), fmt=" %.2f")
    axes.set_yticks(range(len(times)), list(times))
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Times as fast, forward and backward\n{machine()}")
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "samedice"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main(wanted: list[str]) -> None:
    """Print a table. After all the cases, draw the chart."""
    print(f"\n{machine()}\n")
    print(
        "| Step | Seconds | Times as fast as eager | As `torch.compile` | Time over that without "
        "dropout | Peak MiB: samedice, eager, compiled |\n|---|--:|--:|--:|--:|--:|"
    )
    found = {}
    for name in (each for each in CASES if not wanted or any(map(each.__contains__, wanted))):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times, peaks = process.submit(run, name).result()
        found[name], own = times, times[OURS]
        cells = [f"{times[each] / own:.2f}" if each in times else "" for each in (EAGER, COMPILED)]
        cells.append(f"{own / times[NO_DROPOUT]:.2f}" if NO_DROPOUT in times else "")
        cells.append(", ".join(f"{peaks[each]:.0f}" for each in times if each in peaks))
        print(f"| {name} | {own:.2f} | {' | '.join(cells)} |", flush=True)
    if not wanted:
        draw({name: each for name, each in found.items() if CASES[name] is not divergence_steps})


if __name__ == "__main__":
    main(sys.argv[1:])
