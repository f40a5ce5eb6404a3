"""Time a training step of distilgpt2 under `replay`, against the same step under `accelerate()`."""

import contextlib
import functools
from typing import Any

import torch
import transformers
from timing import THREADS, machine, measure

import samedice.torch as st


def main() -> None:
    """Print each way's time, divided by that under `accelerate()`."""
    torch.set_num_threads(THREADS)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokens = torch.randint(30000, (2, 256))

    def step(name: str) -> float:
        with contextlib.ExitStack() as blocks:
            dice: Any = st.accelerate() if name == "accelerate" else st.replay("portable", seed=0)
            blocks.enter_context(dice)
            if name == "samples":
                blocks.enter_context(dice.samples([3, 5], step=0))
            loss = model(tokens, labels=tokens).loss
            loss.backward()
        model.zero_grad()
        return float(loss.item())

    steps = {name: functools.partial(step, name) for name in ("accelerate", "replay", "samples")}
    assert steps["replay"]() == steps["replay"]() != steps["samples"]()
    times = measure(dict(steps), 15)
    print(f"\n{machine()}; distilgpt2, 2 x 256 tokens")
    for name, seconds in times.items():
        print(f"{name}: {seconds:.2f} s, {seconds / times['accelerate']:.2f}")


if __name__ == "__main__":
    main()
