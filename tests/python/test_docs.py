"""Runs the Python samples and the commands in the docs. tests/docs/README.md has the rules."""

import re
import runpy
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import samedice as sd
import samedice.torch as st
from samedice._command.main import main

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
FENCE = re.compile(r"^ *```(\w*)( gpu)?\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
LANGUAGES = {"python", "sh", "console", "cpp", "cmake", "text", ""}
# These install, build, time or start many processes, and are not repeated here.
NOT_RUN = ("pip", "sudo", "samedice_bench", "torchrun", "cmake", "ctest")


def make_targets():
    makefiles = [ROOT / "Makefile", *ROOT.glob("*/*.mk"), *ROOT.glob("tests/*/*.mk")]
    return {name for each in makefiles for name in re.findall(r"(?m)^([\w-]+):", each.read_text())}


def run_command(line, monkeypatch):
    program, *arguments = shlex.split(re.sub(r"^(\w+=\S+ )+", "", line), comments=True)
    if program == "samedice":
        assert main(arguments) == 0
    elif program == "python" and arguments[0].startswith("examples/"):
        monkeypatch.setattr(sys, "argv", arguments)
        assert not runpy.run_path(str(ROOT / arguments[0]))["main"]()
    elif program == "python":
        assert arguments[0] == "-m" or (ROOT / arguments[0]).is_file()
    elif program == "make":
        assert arguments[0] in make_targets()
    else:
        assert program in NOT_RUN, f"nothing runs: {line}"


def words(text):
    """A measured figure may differ between machines."""
    return re.sub(r"\d\.\de-\d\d", "", text).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch, capsys):
    text = page.read_text()
    samples = list(FENCE.finditer(text))
    assert 2 * len(samples) == text.count("```"), "a fence has an unknown mark"
    monkeypatch.chdir(tmp_path)
    setup = ROOT / "tests" / "docs" / f"{page.stem.lower()}.py"
    names = {}
    if setup.exists():
        exec(compile(setup.read_text(), setup, "exec"), names)
    try:
        for sample in samples:
            language, needs_gpu, body = sample[1], sample[2], textwrap.dedent(sample[3])
            assert language in LANGUAGES
            if language == "python":
                code = compile("\n" * text.count("\n", 0, sample.start(3)) + body, page, "exec")
                if not needs_gpu or torch.cuda.is_available():
                    capsys.readouterr()
                    exec(code, names)
            elif language == "text" and text[: sample.start()].endswith("```\n\n"):
                assert words(capsys.readouterr().out) == words(body)
            elif language == "sh" and not needs_gpu and "$PREFIX/" not in body:
                for line in body.replace("\\\n", "").splitlines():
                    if line and not line.startswith("#"):
                        run_command(line, monkeypatch)
            elif language == "console" and not needs_gpu:
                for command, output in re.findall(r"(?m)^\$ (.*)\n((?:[^$\n].*\n)*)", body):
                    capsys.readouterr()
                    run_command(command, monkeypatch)
                    assert words(capsys.readouterr().out) == words(output)
    finally:
        names.get("clean_up", lambda: None)()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())
    ):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        assert not anchor or anchor in anchors(linked), f"{path}#{anchor}"


def test_the_readme_links_every_page_and_sources_name_real_ones():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in PAGES if f"]({p.relative_to(ROOT)}" not in readme] == ["README.md"]
    for folder in ("include", "src", "compat", "python/samedice", "tools", "examples"):
        for file in (ROOT / folder).rglob("*.*"):
            for page in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes()):
                assert file.suffix == ".pyc" or (ROOT / page.decode()).exists(), file


def test_the_reference_has_every_public_name():
    python = (ROOT / "docs/python.md").read_text()
    names = [f"{prefix}.{n}" for prefix, p in (("sd", sd), ("st", st)) for n in p.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", python)] == []

    headers = "".join(each.read_text() for each in (ROOT / "include/samedice").glob("*.h"))
    functions = set(re.findall(r"(?m)^SAMEDICE_API [^(]*?(\w+)\(", headers))
    cpp = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("cpp", "gpu"))
    assert len(functions) > 40
    assert functions - set(re.findall(r"\w+", cpp)) == set()
