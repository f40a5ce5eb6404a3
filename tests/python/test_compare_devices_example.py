"""The example's answers to bad input. test_torch_replay.py has its usual runs."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "compare_devices.py"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *line.split()])
        return runpy.run_path(str(EXAMPLE))["main"]()

    return run


def test_a_difference_fails_the_run(run, monkeypatch):
    assert run("--save reference.safetensors") == 0
    monkeypatch.setattr("torch.nn.functional.gelu", lambda x: x.log())
    assert run("--compare reference.safetensors --html page.html") == 1
    assert "the first NaN" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--replay h100", "needs --save or --compare"),
        ("--replay h101 --save gpu.pt", "unknown profile"),
        ("--compare missing.pt", "missing.pt"),
    ],
)
def test_bad_arguments(run, capsys, line, words):
    with pytest.raises(SystemExit, match="2"):
        run(line)
    assert words in capsys.readouterr().err
