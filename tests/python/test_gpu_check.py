"""The parts of `make gpu-check` that its rehearsal does not reach."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "tools"))

from gpu_check import libraries, report
from gpu_check.steps import Runner, Step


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
    text = report.render(steps[-1], steps, tmp_path, rehearsal=False)
    assert text.startswith("# GPU check: NOT PASSED")
    assert "the reason" in text
    child = Path("/proc", (tmp_path / "child").read_text().strip(), "cmdline")
    assert not child.exists() or not child.read_text()


@pytest.mark.parametrize(
    ("ours", "peer", "peer_error", "verdict"),
    [
        (1.11, 2.0, "", "| 90.1% | met |"),
        (1.12, 2.0, "", "**missed**: under 90% |"),
        (1.05, 1.04, "", "**missed**: cuDNN is faster |"),
        (1.05, 0.0, "OSError", "open: no time for cuDNN |"),
    ],
)
def test_verdicts(tmp_path, ours, peer, peer_error, verdict):
    common = {"case": "dropout", "has_target": True, "bytes": 10**12, "spread": 0.0}
    rows = [(report.COPY, 1.0, ""), (report.OURS, ours, ""), ("cuDNN", peer, peer_error)]
    lines = [json.dumps({**common, "contender": c, "seconds": s, "error": e}) for c, s, e in rows]
    (tmp_path / "dropout.jsonl").write_text("\n".join([*lines, '{"case": "cut o']))
    assert verdict in report.render(Step("machine", []), [], tmp_path, rehearsal=False)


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
