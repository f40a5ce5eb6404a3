"""Checks record and compare on three trained models. It downloads them, and takes minutes.

Right ports must raise no alarm, and each fault must be blamed on its module. If not, it exits 1.
"""

import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

import porting
import samedice.torch as st

TEXT = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())


def share_used(report):
    """The largest share of an allowance that an error or bias takes."""
    results = [each for each in report.checks if each.allowance and each.bias_allowance]
    results = [each for each in results if each.kind != "weights"]
    return max(max(c.error / c.allowance, abs(c.bias) / c.bias_allowance) for c in results)


def check(family, seeds, shape, path):
    """Print what is found, and return the number of failures."""
    eager, fused = (
        family.kind.from_pretrained(family.name, attn_implementation=attention).train()
        for attention in ("eager", "sdpa")
    )
    wide, narrow = copy.deepcopy(eager).double(), copy.deepcopy(eager).bfloat16()
    ports = {"float32": eager, "fused": fused, "bfloat16": narrow, "autocast": eager}
    tokenizer = transformers.AutoTokenizer.from_pretrained(family.name)
    ids = torch.tensor(tokenizer(TEXT, verbose=False)["input_ids"])
    failures, used, found = 0, dict.fromkeys(ports, 0.0), 0
    for seed in range(seeds):
        batch = ids.roll(-97 * seed)[: shape[0] * shape[1]].view(shape)
        step = porting.step_for(batch)
        st.record(wide if seed % 2 else eager, step, path, seed=seed)
        for name, model in ports.items():
            autocast = torch.bfloat16 if name == "autocast" else None
            report = st.compare(model, porting.step_for(batch, autocast), path)
            used[name] = max(used[name], share_used(report))
            if report.first:
                failures += 1
                print(f"  FALSE ALARM in {name}, seed {seed}: {report.first}", flush=True)
        # Each seed takes its turn of the faults, and puts them in another layer.
        for fault, part, kind, in_16_bits in porting.FAULTS[seed % 8 :: min(seeds, 8)]:
            for model in (eager, narrow)[: 1 + in_16_bits]:
                with porting.faulty(model, family, fault, part, seed % 6) as module:
                    first = st.compare(model, step, path).first
                found += (
                    right := first is not None and (first.module, first.kind) == (module, kind)
                )
                if not right:
                    failures += 1
                    print(f"  MISSED {fault.__name__} in {module}, {model.dtype}: {first}")
    shares = ", ".join(f"{name} {share:.0%}" for name, share in used.items())
    print(f"{family.name}: {failures} failures, {found} faults found; allowance used: {shares}")
    return failures


def seconds(function, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(family, shape, path):
    """Print the cost of each call in plain steps."""
    model = family.kind.from_pretrained(family.name).train()
    step = porting.step_for(torch.arange(1000, 1000 + shape[0] * shape[1]).view(shape))

    def plain():
        step(model).backward()
        model.zero_grad()

    for dtype, calls in ((torch.float32, (st.record, st.compare)), (torch.bfloat16, (st.compare,))):
        model.to(dtype)
        one = seconds(plain)
        costs = [f"{f.__name__} {seconds(f, model, step, path) / one:.1f}" for f in calls]
        print(f"{family.name}, {dtype}: a step takes {one:.2f} s;", *costs, flush=True)
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=porting.FAMILIES, action="append")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--shape", type=int, nargs=2, default=(2, 16), metavar=("ROWS", "TOKENS"))
    parser.add_argument("--time", action="store_true", help="only measure the cost")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.model or porting.FAMILIES:
            family, rest = porting.FAMILIES[name], (arguments.shape, Path(folder) / "reference")
            failures += (
                measure(family, *rest) if arguments.time else check(family, arguments.seeds, *rest)
            )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
