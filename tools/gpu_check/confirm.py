"""Replays recordings on the CPU, and says which rules they confirm."""

import argparse
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import samedice.torch as st
from gpu_check import record
from gpu_check.record import CHOICE, CHOICES, LARGE, PROBES
from samedice.torch._draws import attention_choice

Recording = Mapping[str, Any]
RULES = [*dict.fromkeys(probe.rule for probe in PROBES.values()), CHOICE]


def load(folder: Path) -> dict[str, Recording]:
    """Return a folder's recordings by their files' names."""
    return {file.name: json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))}


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def profile_of(recording: Recording) -> st.Profile:
    """Return the profile that should reproduce it."""
    sizes = recording["multiprocessors"], recording["threads_per_multiprocessor"]
    return st.Profile.cuda(*sizes, recording["torch"], capability=tuple(recording["capability"]))


def replayed(
    recording: Recording, name: str, seed: int = record.SEED
) -> tuple[Sequence[torch.Tensor], int]:
    """Return a probe's outputs and the offset after it."""
    probe = PROBES[name]
    threads = recording["multiprocessors"] * recording["threads_per_multiprocessor"]
    policy: Any = "allow" if probe.offset_only else "raise"
    with st.replay(profile_of(recording), seed, unsupported=policy) as dice:
        outputs = record.run(probe, record.Place("cpu", threads, recording["large_bytes"]))
    return outputs, dice.offset


def _probe_faults(recording: Recording, name: str) -> Iterator[str]:
    probe, stored = PROBES[name], recording["probes"][name]
    outputs, offset = replayed(recording, name)
    if offset != stored["offset"]:
        yield f"the offset is {offset}, and was {stored['offset']}"
    for k, (output, theirs) in enumerate(zip(outputs, stored["outputs"], strict=True)):
        ours, bound = record.describe(output), probe.tolerance
        if bound is None or not output.is_floating_point():
            same = ours["sha256"] == theirs["sha256"]
        else:
            pairs = zip(ours["values"], theirs["values"], strict=True)
            same = all(math.isclose(a, b, rel_tol=bound, abs_tol=bound) for a, b in pairs)
        if not (same or probe.offset_only):
            yield f"output {k} has {ours['values']}, and had {theirs['values']}"


def _choice_faults(recording: Recording, name: str) -> Iterator[str]:
    query, key, value, mask, p, causal = CHOICES[name].arguments("cpu")
    call = attention_choice.Call(query, key, value, mask, p, query.shape[2], causal, False)
    profile = profile_of(recording)
    choice = attention_choice.choose(
        call, attention_choice.gpu_of(profile, profile.name, False), False
    )
    ours = "cudnn" if "cuDNN" in choice.obstacle else choice.kernel
    if ours != (theirs := recording["choices"][name]["kernel"]):
        yield f"the kernel is {ours}, and was {theirs}"


def _entries(recording: Recording, rule: str) -> dict[str, bool]:
    """Tell, for each of a rule's probes, whether the GPU ran it."""
    stored = recording["choices" if rule == CHOICE else "probes"]
    names = CHOICES if rule == CHOICE else [n for n, probe in PROBES.items() if probe.rule == rule]
    return {name: name in stored and "error" not in stored[name] for name in names}


def can_replay(recording: Recording, rule: str) -> bool:
    """Tell whether the GPU ran some of the rule's probes, and this PyTorch can repeat them."""
    ran = [name for name, has in _entries(recording, rule).items() if has]
    in_python = rule != CHOICE and any(PROBES[name].in_python for name in ran)
    return bool(ran) and not (
        in_python and _release(recording["torch"]) != _release(torch.__version__)
    )


def faults(recording: Recording, rule: str) -> list[str]:
    """Return how the replay of a rule's probes differs from the recording."""
    find = _choice_faults if rule == CHOICE else _probe_faults
    return [
        f"{name}: {fault}"
        for name, ran in _entries(recording, rule).items()
        if ran
        for fault in find(recording, name)
    ]


def table(recordings: Sequence[Recording]) -> str:
    """Return the docs' table, for recordings that the tests reproduce. Rehearsals never count."""
    rows = ["| Rule | Recordings that confirm it |", "|---|---|"]
    for rule in RULES:
        evidence = {
            f"{each['gpu']} with PyTorch {_release(each['torch'])}"
            for each in recordings
            if not each["rehearsal"] and all(_entries(each, rule).values())
        }
        rows.append(f"| {rule} | {'; '.join(sorted(evidence)) or 'none'} |")
    return "\n".join(rows) + "\n"


def main() -> int:
    """Return 1 if a replay differs, or there is nothing to replay."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", action="store_true", help="only print the docs' table")
    arguments = parser.parse_args()
    recordings = load(arguments.folder)
    if arguments.table:
        print(table(list(recordings.values())), end="")
        return 0
    same, different = 0, []
    for recording in recordings.values():
        for rule in sorted(RULES, key=lambda rule: rule == LARGE):  # which is slow
            if not can_replay(recording, rule):
                print(f"not recorded: {rule}")
                continue
            try:
                found = faults(recording, rule)
            except Exception as error:
                found = [f"{type(error).__name__}: {error}"]
            print(f"{'DIFFERENT' if found else 'reproduced'}: {rule}", *found, sep="\n  ")
            same += not found
            different += [rule] * bool(found)
    total = len(RULES) * len(recordings)
    print(f"{same} of {total} rules are reproduced; different: {'; '.join(different) or 'none'}")
    return 1 if different or not same else 0


if __name__ == "__main__":
    sys.exit(main())
