"""Fine-tune distilgpt2 on a text file, with and without samedice, and compare time and memory.

    pip install '.[torch]' transformers tqdm
    python examples/finetune_distilgpt2.py LICENSE

The only line that samedice adds to the training loop is `st.accelerate()`.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

import samedice.torch as st


class Report(NamedTuple):
    """What one run measured."""

    step_seconds: float
    peak_mib: float
    first_loss: float
    last_loss: float


def train(arguments: argparse.Namespace, tokens: list[int], accelerated: bool) -> Report:
    """Run an ordinary training loop over consecutive pieces of the text."""
    if accelerated:
        st.accelerate()

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    batches = torch.tensor(tokens).unfold(0, arguments.tokens, arguments.tokens)
    seconds, losses = [], []
    progress = tqdm(range(arguments.steps), "samedice" if accelerated else "PyTorch ", unit="step")
    for step in progress:
        batch = batches[step % len(batches)].unsqueeze(0)
        start = time.perf_counter()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")

    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB
    if accelerated and arguments.output:
        model.save_pretrained(arguments.output)
    # The first step also allocates the optimizer's state.
    return Report(statistics.median(seconds[1:] or seconds), peak_mib, losses[0], losses[-1])


def main() -> None:
    """Train twice and print the comparison."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a UTF-8 text file to train on")
    parser.add_argument("--steps", type=int, default=10, help="steps in each run (default: 10)")
    parser.add_argument("--tokens", type=int, default=512, help="tokens a step (default: 512)")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--output", type=Path, help="a folder to save the tuned model in")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        text = arguments.text.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {arguments.text}: {error}")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(text, verbose=False)["input_ids"]
    most = min(len(tokens), tokenizer.model_max_length)
    if not 2 <= arguments.tokens <= most:
        parser.error(
            f"--tokens is {arguments.tokens}; the text has {len(tokens)} tokens and the model "
            f"takes {tokenizer.model_max_length}, so it must be from 2 to {most}"
        )
    if arguments.output:
        tokenizer.save_pretrained(arguments.output)

    reports = {}
    for name in ("PyTorch", "samedice"):
        # A process's peak memory never goes down, so each run gets a new one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            reports[name] = process.submit(train, arguments, tokens, name == "samedice").result()

    print(f"\n{'':10}{'step time':>12}{'peak memory':>14}   loss")
    for name, report in reports.items():
        print(
            f"{name:10}{report.step_seconds:10.3f} s{report.peak_mib:10.0f} MiB"
            f"   {report.first_loss:.3f} -> {report.last_loss:.3f}"
        )
    speedup = reports["PyTorch"].step_seconds / reports["samedice"].step_seconds
    print(f"samedice is {speedup:.2f} times as fast")


if __name__ == "__main__":
    main()
