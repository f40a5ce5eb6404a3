"""The parts of `make gpu-check` that its rehearsal does not reach."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
sys.path.append(str(TOOLS))

from gpu_check import libraries, report  # noqa: E402
from gpu_check.plan import PHASES, Plan  # noqa: E402
from gpu_check.steps import Runner, Stage, Step  # noqa: E402


def shell(name, script, **options):
    return Step(name, ["sh", "-c", script], **options)


def test_a_failure_or_an_overrun_loses_no_other_step(tmp_path):
    broken = shell("broken", "echo the reason; exit 3")
    steps = [
        shell("hangs", f"(trap '' TERM; sleep 600) & echo $! >{tmp_path}/child; wait"),
        broken,
        shell("needs it", "true", needs=[broken]),
        Step("absent", [tmp_path / "no such program"]),
        shell("excused", "echo Device not supported; exit 1", excuse="Device not supported"),
        *(shell(f"works {k}", "true") for k in range(5)),
    ]
    reports = []
    runner = Runner(tmp_path, lambda: reports.append(report.has_passed(steps)))
    runner.run(steps, time.monotonic() + 5, share=True)

    expected = ["out of time", "failed", "skipped", "failed", "skipped", *["passed"] * 5]
    assert [step.status for step in steps] == expected
    assert reports == [False] * len(steps)
    text = report.Report(steps[-1], steps, tmp_path, rehearsal=False).in_full()
    assert text.startswith("# GPU check: NOT PASSED")
    assert "the reason" in text
    child = Path("/proc", (tmp_path / "child").read_text().strip(), "cmdline")
    assert not child.exists() or not child.read_text()


def test_a_stage_cannot_take_a_later_ones_time(tmp_path):
    slow, late, timed = shell("slow", "sleep 600"), shell("late", "true"), shell("timed", "true")
    stages = [Stage([[slow, late]], 1), Stage([[timed]], 29, alone=True)]
    Runner(tmp_path, lambda: None).run_stages(stages, time.monotonic() + 15)
    assert [step.status for step in (slow, late, timed)] == ["out of time"] * 2 + ["passed"]


def test_each_phase_runs_alone_and_the_recording_needs_no_build():
    def names(*phases):
        return [step.name for step in Plan(None, 1, "", phases).steps]

    assert names("record") == ["record", "machine"]
    assert not Plan(None, 1, "", PHASES).steps[0].needs
    own = [set(names(phase)) - set(names("build")) for phase in PHASES if phase != "build"]
    assert all(own)
    assert sorted(name for each in own for name in each) == sorted(
        set(names(*PHASES)) - set(names("build")) - {"replay the recording"}
    )


@pytest.mark.parametrize("request_to_end", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_short_leaves_one_archive(tmp_path, request_to_end):
    shutil.copytree(TOOLS / "gpu_check", tmp_path / "tools/gpu_check")
    (tmp_path / "python/samedice").mkdir(parents=True)
    started = tmp_path / "started"
    programs = {
        "nvcc": "",
        "cmake": "echo configured",
        "ninja": f"echo $$ >{started}; exec sleep 99",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": tmp_path / "tools"}
    command = [sys.executable, "-m", "gpu_check", "--report", tmp_path / "out", "--phases=test"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as check:
        while not (started.exists() and started.read_text()):
            assert check.poll() is None
            time.sleep(0.02)
        check.send_signal(request_to_end)
        output = check.communicate()[0]
    if request_to_end == signal.SIGKILL:
        os.kill(int(started.read_text()), signal.SIGKILL)

    assert check.returncode != 0
    (archive,) = (file for file in (tmp_path / "out").iterdir() if file.suffix != ".partial")
    with tarfile.open(archive) as packed:
        assert all(re.fullmatch(r"[\w./-]+", name, re.ASCII) for name in packed.getnames())
        assert b"configured" in packed.extractfile("logs/configure.log").read()
        summary = packed.extractfile("summary.txt").read().decode()
    assert "NOT PASSED" in summary
    if request_to_end == signal.SIGTERM:
        assert output.endswith(f"{summary}All of it is in {archive}\n")


def summary_of(folder, rows, steps=()):
    common = {"bytes": 10**12, "spread": 0.0, "peak": 0}
    fields = "case", "contender", "shape", "seconds", "error"
    lines = [json.dumps({**common, **dict(zip(fields, row, strict=True))}) for row in rows]
    (folder / "timings").mkdir()
    (folder / "timings/some.jsonl").write_text("\n".join([*lines, '{"case": "cut o']))
    return report.Report(Step("machine", []), steps, folder, rehearsal=False).summary()


def test_the_summary_names_the_fastest_peer_and_the_best_shape_that_is_right(tmp_path):
    contenders = [(report.COPY, 1e-3, ""), (report.OURS, 1.25e-3, ""), ("eager", 3e-3, "")]
    contenders += [("Liger", 2e-3, ""), ("cuDNN", 0.0, "OSError")]
    shapes = [
        (report.DEFAULT, 1.25e-3, ""),
        ("threads=64", 1.1e-3, ""),
        ("threads=32", 0.0, "wrong"),
    ]
    rows = [("loss", name, "", *rest) for name, *rest in contenders]
    lines = summary_of(tmp_path, rows + [("loss", report.OURS, *each) for each in shapes])
    assert "loss: 1250 (80%) | Liger 2000 (50%) | cuDNN failed\n" in lines
    assert "loss: threads=64 1100 | default 1250 | threads=32 FAILED\n" in lines


def test_the_summary_stays_short(tmp_path):
    rows = [(f"case {k} " * 40, report.OURS, "", 1.0, "") for k in range(200)]
    summary = summary_of(tmp_path, rows, [Step(f"{k}", [], status="failed") for k in range(200)])
    assert len(summary.splitlines()) < 100
    assert len(summary) < 12_000
    assert "case 0" in summary


def test_foreign_calls_match_nvidias_headers():
    nvcc = shutil.which("nvcc")
    folders = [Path(nvcc).resolve().parents[1] / "include"] if nvcc else []
    folders += [each for root in sys.path for each in Path(root).glob("nvidia/cudnn/include")]
    if not all(any((each / name).exists() for each in folders) for name in ("curand.h", "cudnn.h")):
        pytest.skip("cuRAND's or cuDNN's headers are not installed")
    facts = [f"{name} == {value}" for name, value in libraries.CONSTANTS.items()]
    for name, types in libraries.PROTOTYPES.items():
        status = "curandStatus_t" if name.startswith("curand") else "cudnnStatus_t"
        facts.append(f"std::is_same_v<decltype({name}), {status}({', '.join(types)})>")
        facts += [
            f"sizeof({each}) == {libraries.ctypes.sizeof(libraries.SCALARS[each])}"
            if each in libraries.SCALARS
            else f"std::is_pointer_v<{each}>"
            for each in types
        ]
    lines = [f"#include <{name}>" for name in ("type_traits", "curand.h", "cudnn.h")]
    source = "\n".join(lines + [f"static_assert({fact});" for fact in facts])
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", "-xc++", "-"]
    subprocess.run(command + [f"-I{each}" for each in folders], input=source, text=True, check=True)
