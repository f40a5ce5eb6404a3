"""The recording's file, `samedice diff`, and the page."""

import collections
import json
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as some
from torch import nn

import samedice.torch as st
from porting import high_gradient, other_gelu
from samedice._command.main import main
from samedice._diff import distance, recording
from stored import FOLDER, ramp

# Made by `st.record(network(), step, STORED, seed=5, max_bytes=100_000)`. Never save it again.
STORED = FOLDER / "recording.safetensors"
MARKUP = '</title></svg><img src=x onerror="alert(1)">&amp;é'


def network(activation="act"):
    layers = {"up": nn.Linear(8, 600), activation: nn.GELU(), "drop": nn.Dropout(0.1)}
    model = nn.Sequential(collections.OrderedDict(**layers, down=nn.Linear(600, 2)))
    for weight in model.parameters():
        weight.data = ramp(*weight.shape) / 4
    return model


def step(model):
    return model(ramp(6, 8).to(model.up.weight.dtype)).square().mean()


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    """Runs the command on the stored sample and a model or a file."""
    monkeypatch.chdir(tmp_path)

    def run(other, *flags, seed=5):
        if isinstance(other, nn.Module):
            st.record(other, step, other := "b.safetensors", seed=seed)
        code = main(["diff", str(STORED), str(other), *flags])
        printed = capsys.readouterr()
        return code, printed.err if code == 2 else printed.out

    return run


def test_a_stored_recording():
    report = st.compare(model := network(), step, STORED)
    assert (report.first, len(report.checks)) == (None, 18)
    assert "were sampled" in str(report)
    other_gelu(model.act)
    assert st.compare(model, step, STORED).first.module == "act"


def test_the_file_says_what_made_it(diff):
    diff(network().bfloat16())
    with safetensors.safe_open("b.safetensors", "numpy") as file:
        facts = file.metadata()
    expected = {"version": "1", "profile": "portable", "seed": "5", "device": "cpu"}
    assert (
        facts.items() >= {**expected, "precision": "bfloat16", "torch": torch.__version__}.items()
    )
    open("plain", "w").close()
    assert os.stat("b.safetensors").st_mode == os.stat("plain").st_mode


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_runs_that_agree(diff, dtype):
    code, text = diff(network().to(dtype))
    assert (code, text.splitlines()[0]) == (0, "No difference beyond rounding in 18 checks.")


@pytest.mark.parametrize(("fault", "kind"), [(other_gelu, "forward"), (high_gradient, "backward")])
def test_runs_that_part(diff, fault, kind):
    fault((model := network("gelu")).gelu)
    code, text = diff(model, "--json", "--name", "act=gelu")
    result = json.loads(text)
    assert (code, result["first"]["module"], result["first"]["kind"]) == (1, "gelu", kind)
    assert result["first"]["error"] > result["first"]["allowance"] > 0
    assert result["first"] in result["checks"]


def test_json_has_no_nan(diff):
    (model := network()).down.bias.data[0] = torch.nan
    code, text = diff(model, "--json")
    first = json.loads(text, parse_constant=pytest.fail)["first"]
    assert (code, first["kind"], first["reason"]) == (1, "weights", "has the first NaN")


def test_bad_arguments(diff):
    assert diff(network(), seed=6) == (
        2,
        "samedice diff: error: the seeds are 5 and 6; record both runs with one seed\n",
    )
    shutil.copy(STORED, "copy")
    for other, flags, words in (
        ("missing", [], "missing: No such file"),
        (".", [], "not an ordinary file"),
        ("copy", ["--html", "copy"], "must not be one of the recordings"),
        ("copy", ["--html", "no/page.html"], "a folder that exists"),
        ("copy", ["--name", "left=up"], "the reference has no such module"),
    ):
        code, text = diff(other, *flags)
        assert (code, words in text) == (2, True), text


def rewritten(path, **changes):
    with safetensors.safe_open(STORED, "numpy") as file:
        metadata = file.metadata()
    metadata |= {key: change(metadata[key]) for key, change in changes.items()}
    metadata["checksum"] = recording._checksum(metadata)
    safetensors.numpy.save_file(safetensors.numpy.load_file(STORED), path, metadata)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(STORED.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(STORED.read_bytes()[:500]), "cut short"),
        (lambda path: torch.save(network(), path), "not a recording"),
        (lambda path: safetensors.numpy.save_file({"x": np.ones(1)}, path), "but not a recording"),
        (lambda path: rewritten(path, version=lambda _: "2"), "of version 2"),
        (lambda path: rewritten(path, index=lambda _: "[" * 100_000), "damaged"),
        (lambda path: path.write_bytes(STORED.read_bytes().replace(b"drop", b"drip")), "checksum"),
    ],
)
def test_a_cut_or_foreign_file(diff, tmp_path, write, words):
    write(path := tmp_path / "bad.safetensors")
    code, text = diff(path)
    assert (code, words in text, path.name in text) == (2, True, True), text
    with pytest.raises(ValueError, match=words):
        st.compare(network(), step, path)


def test_a_changed_index_gets_an_answer_or_a_cause(diff, tmp_path):
    choose = random.Random(0)

    def changed(text):
        index = json.loads(text)
        row = choose.choice(index[choose.choice(["points", "crossings"])])
        row[choose.randrange(len(row))] = choose.choice([-1, 0, 3, 1 << 70, "3", "loss", [], None])
        return json.dumps(index)

    codes = set()
    for _ in range(100):
        rewritten(tmp_path / "changed", index=changed)
        codes.add(diff("changed", "--html", "page.html")[0])
    assert codes == {0, 1, 2}


def test_diff_needs_no_pytorch():
    code = "import sys; sys.modules['torch'] = None; import samedice.__main__"
    command = [sys.executable, "-c", code, "diff", STORED, STORED]
    assert b"No difference" in subprocess.run(command, capture_output=True, check=True).stdout


@settings(max_examples=40)
@given(some.integers(1, 200_000), some.integers(-30, 30), some.floats(-0.1, 0.1))
def test_a_distance_is_that_of_the_formulas_at_any_size_and_scale(size, exponent, gain):
    reference = (np.random.default_rng(size).normal(size=size) * 10.0**exponent).astype(np.float32)
    own = reference * np.float32(1 + gain)
    wide, apart = reference.astype(float), own.astype(float) - reference
    found = distance.measure(own, reference)
    expected = [np.sqrt(np.mean(each**2)) for each in (wide, apart)]
    assert [found.scale, found.error] == pytest.approx(expected, rel=1e-3, abs=0)
    assert found.bias == pytest.approx(gain, abs=1e-6)
    assert sorted(distance.sample_indices(size, size)) == list(range(size))


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Debian's chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1100,900"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.mark.slow
def test_the_page_in_a_browser(diff, browser, tmp_path):
    def select(selector):
        return browser.find_elements("css selector", selector)

    def middle(element):
        return element.rect["y"] + element.rect["height"] / 2

    high_gradient((model := network(MARKUP))[1])
    assert diff(model, "--html", "page.html", f"--name=act={MARKUP}")[0] == 1
    browser.get((tmp_path / "page.html").as_uri())
    assert MARKUP in browser.title
    assert MARKUP in select("h1")[0].text
    assert select("img, script, [src], link, [href]:not([href^='#'])") == []
    assert browser.get_log("browser") == []

    assert select("#forward .bad, #forward .first") == []
    assert select("#backward text.first")[0].text == f"first difference: {MARKUP}"
    for link in select("svg a"):  # each dot is on the side of its dash that its colour says
        dot, dash = (link.find_element("xpath", x) for x in ("*", "preceding-sibling::*[@d][1]"))
        assert (middle(dot) < middle(dash)) == (dot.get_attribute("class") == "bad")
    select("#backward circle.bad")[0].click()
    assert [cell.text for cell in select("tr.first:target td")[:2]] == [MARKUP, "backward"]

    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False},
    )
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
