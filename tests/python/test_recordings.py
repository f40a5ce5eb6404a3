"""Replays the recordings of real GPUs in tests/hardware, which the docs' table must follow."""

import copy
import functools
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tools"))

from gpu_check import confirm, record  # noqa: E402

RECORDINGS = confirm.load(ROOT / "tests/hardware")


def replays(large):
    """Those above 2 GiB are left to `make test-large`."""
    return [
        pytest.param(recording, rule, id=f"{name}: {rule}")
        for name, recording in RECORDINGS.items()
        for rule in confirm.RULES
        if confirm.can_replay(recording, rule) and (rule == record.LARGE) == large
    ]


@pytest.mark.parametrize(("recording", "rule"), replays(large=False))
def test_recording(recording, rule):
    assert confirm.faults(recording, rule) == []


def test_no_rehearsal_is_kept_and_the_docs_follow_the_rest():
    assert not [name for name, recording in RECORDINGS.items() if recording["rehearsal"]]
    assert confirm.table(list(RECORDINGS.values())) in (ROOT / "docs/profiles.md").read_text()


@functools.cache
def made_up(seed=record.SEED):
    """What a tiny GPU would record, if our replay were right about it."""
    recording = {"rehearsal": False, "gpu": "Tiny", "torch": str(torch.__version__)}
    recording |= {"multiprocessors": 1, "threads_per_multiprocessor": 1024, "capability": [8, 0]}
    recording |= {"large_bytes": 1 << 16, "choices": {}, "probes": {}}
    for name in record.PROBES:
        outputs, offset = confirm.replayed(recording, name, seed)
        outputs = [record.describe(each) for each in outputs]
        recording["probes"][name] = {"offset": offset, "outputs": outputs}
    return recording


def test_every_probe_notices_other_numbers():
    found = [fault for rule in confirm.RULES for fault in confirm.faults(made_up(1), rule)]
    noticed = {fault.partition(": output 0")[0] for fault in found if ": output 0" in fault}
    noticed |= {name for name in record.PROBES if f"{name}: output 1" in "".join(found)}
    assert noticed >= {name for name, probe in record.PROBES.items() if not probe.offset_only}


def test_another_offset_or_kernel_is_noticed():
    recording, rule = copy.deepcopy(made_up()), record.PROBES["cudnn bf16"].rule
    recording["choices"]["f32 at 0.1"] = {"kernel": "efficient"}
    assert confirm.faults(recording, rule) == confirm.faults(recording, record.CHOICE) == []
    recording["probes"]["cudnn bf16"]["offset"] += 4
    recording["choices"]["f32 at 0.1"] = {"kernel": "flash"}
    assert (
        len(confirm.faults(recording, rule)) == len(confirm.faults(recording, record.CHOICE)) == 1
    )


def test_only_a_real_and_complete_recording_confirms_a_rule():
    def confirmed(recording):
        return "".join(row for row in confirm.table([recording]).splitlines() if "Tiny" in row)

    recording = copy.deepcopy(made_up())
    assert "`randperm`" in confirmed(recording)
    assert record.CHOICE not in confirmed(recording)
    assert not confirmed({**recording, "rehearsal": True})
    recording["probes"]["randperm of 9"] = {"error": "out of memory"}
    assert "`randperm`" not in confirmed(recording)
