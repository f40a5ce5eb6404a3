"""The `samedice` command."""

import argparse
import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import samedice as sd
import stream_models
from samedice import _progress
from samedice._command.main import main

N = 1_200_000  # past the first pass of every named GPU
H100 = ["h100", "h100-sxm", "h200"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder; gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        try:
            code = main([*line.split(), *more])
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def identify(command):
    def run(line, p=0.25):
        code, text = command(f"identify -p {p} --seed 7 --offsets 50 --json {line}")
        assert code in (0, 1), text
        result = json.loads(text)
        assert code == (0 if result["matches"] else 1)
        return [(m["offset"], m["profiles"]) for m in result["matches"]] or result["nearest"]

    return run


def dropout(x, profile="h100", p=0.25, offset=48, **options):
    return sd.dropout(x, p, seed=7, offset=offset, profile=profile, **options)


def test_help_and_info(command):
    code, text = command("--help")
    assert code == 0
    assert all(word in text for word in ("info", "mask", "identify", "exit codes"))
    assert command("")[0] == 2
    assert all(word in command("info")[1] for word in (sd.info()["isa"], *sd.Profile.names()))
    assert json.loads(command("info --json")[1])["version"] == sd.__version__


def test_it_runs_as_a_module_with_numpy_alone(tmp_path):
    for name in ("torch", "ml_dtypes", "safetensors"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    x = torch.from_numpy(dropout(np.ones(999, "f4"), "portable")[0]).bfloat16()
    safetensors.torch.save_file({"x": x}, tmp_path / "x.safetensors")
    path = os.pathsep.join([str(tmp_path), *map(os.path.abspath, sys.path)])
    line = f"-m samedice identify {tmp_path}/x.safetensors -p 0.25 --seed 7"
    options = {"env": {**os.environ, "PYTHONPATH": path}, "text": True, "timeout": 120}
    assert "offset 48: portable\n" in subprocess.check_output(
        [sys.executable, *line.split()], **options
    )


def test_a_bfloat16_mask_needs_no_ml_dtypes(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    code, text = command("mask -p 0.25 --shape 8 --dtype bf16 --seed 0 --profile H200 -o out.npy")
    assert (code, text) == (0, "wrote out.npy: bool [8] from h200; the next offset is 4\n")


AT = {"seed": 7, "offset": 48, "profile": "h100"}
X = sd.randn((6, 100), seed=0)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-p 0.25 --shape 6,100", dropout(X)[0] != 0),
        ("-p 0.25 --shape 6x100 --dtype float16", dropout(X.astype("f2"))[0] != 0),
        ("-p 0.25 --shape 6x100 --dtype torch.float16", dropout(X.astype("f2"))[0] != 0),
        ("--op rand --shape 9 --dtype f16", sd.rand(9, dtype="float16", **AT)),
        ("-p 0.25 --shape 600 --packed --inplace", dropout(X, bernoulli_noise=True)[1]),
        ("-p 0.25 --shape 2,9 --global-shape 6,100 --origin 1,3", dropout(X)[0][1:3, 3:12] != 0),
        ("-p 0.25 --input x.npy", dropout(X)[0]),
        ("--op rand --shape 9 --low -1", sd.rand(9, low=-1, **AT)),
        ("--op randn --shape 9 --dtype bfloat16", sd.randn(9, dtype="bfloat16", **AT).astype("f4")),
        ("--op randint --shape 9 --high 5", sd.randint(0, 5, 9, **AT)),
        ("--op bernoulli --shape 9 -p 0.5", sd.bernoulli(0.5, 9, **AT)),
    ],
)
def test_mask(command, line, expected):
    np.save("x.npy", X)
    code, text = command(
        f"mask -o out.npy --seed 7 --offset 48 {line} --profile", "NVIDIA H100 80GB HBM3"
    )
    assert (code, "next offset is 52" in text) == (0, True), text
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-p 0.1 --shape 4 --profile h101", "rtx-4090"),
        ("-p 0.1 --shape 4 --profile H100 --offset 1", "multiple of 4"),
        ("-p 0.1 --shape 4,-1", "list of sizes"),
        ("-p 2 --shape 4", "p is 2"),
        ("--shape 4", "needs --p"),
        ("-p 0.1", "--shape"),
        ("--op rand --shape 4 -p 0", "does not apply"),
        ("--op randint --shape 4 --high 1.5", "--high is '1.5'"),
        ("-p 0.1 --shape 4 --origin 0", "go together"),
        ("-p 0.1 --shape 1,000,000", "list of sizes"),
        ("--op rand --shape 4000000000,4000000000", "below 2^60"),
        ("-p 0.1 --shape 1,1,1,1,1,1,1,1,1", "--shape has 9 dimensions"),
        ("-p 0.1 --shape 4 --global-shape 4,4 --origin 0,0", "--global-shape is [4, 4]"),
        ("--op rand --shape 4 --dtype float", "'float' is not one of float32"),
        ("-p 0.1 --shape 4 --dtype bool", "--dtype is bool"),
        ("-p 0.1 --shape 4 --key x", "--key needs --input"),
        ("-p 0.1 --shape 4 --packed -o out.bin", "only .npy"),
        ("-p 0.1 --shape 4 -o missing/out.npy", "No such file"),
    ],
)
def test_mask_with_bad_arguments(command, line, words):
    code, text = command(f"mask -o out.npy --seed 0 {line}")
    assert (code, words in text, os.listdir()) == (2, True, []), text


def test_mask_needs_the_type_of_a_raw_or_text_input(command):
    X.tofile("x.bin")
    np.savetxt("x.txt", X.ravel())
    for name in ("x.bin", "x.txt"):
        line = f"mask -p 0.25 --seed 7 --offset 48 --profile h100 --input {name} -o out.npy"
        code, text = command(line)
        assert (code, "pass --dtype" in text) == (2, True), text
        assert command(f"{line} --dtype float32")[0] == 0
        np.testing.assert_array_equal(np.load("out.npy"), dropout(X)[0].ravel(), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int32", "bool"])
def test_identify_reads_raw_values_only_in_a_known_type(command, identify, dtype):
    floating = "float" in dtype
    x = np.maximum(X, 0).astype(dtype) if floating else X
    out = dropout(x)[0]
    (out if floating else (out != 0).astype(dtype)).tofile("dump.out")
    x.tofile("x.bin")
    more = "--input x.bin" if floating else "--shape 6,100"
    assert identify(f"dump.out --profile h100 --dtype {dtype} {more}") == [(48, ["h100"])]
    for line in ("", "--shape 6,100") if dtype != "bool" else ("",):
        code, text = command(f"identify dump.out -p 0.25 --seed 8 --offsets 50 {line}")
        assert (code, "--dtype" in text) == (2, True), text
    assert command(f"identify dump.out -p 0.25 --seed 8 --offsets 9 --dtype {dtype}")[0] == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("saved_as", ["i2", "u2", ">i2"])
def test_identify_reads_16_bit_floats_that_were_saved_as_integers(
    command, identify, dtype, saved_as
):
    np.save("out.npy", dropout(X.astype(dtype))[0].view(saved_as[-2:]).astype(saved_as))
    for flag in ("", f"--dtype {dtype}"):
        assert identify(f"out.npy --profile h100 {flag}") == [(48, ["h100"])]
    code, text = command("identify out.npy -p 0.25 --seed 8 --offsets 9")
    assert (code, "--dtype" in text) == (2, True), text


def table(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


Y = dropout(X)[0]
TEXTS = {
    "header": "# Ausgabe für Schicht 1\n" + table(Y, " "),
    "one column": table(Y.reshape(-1, 1)),
    "one row": table([Y.ravel()]),
    "spreadsheet": "\ufeffLayer 1\r\n\r\n" + table([["a"] * 100, *Y], ";", ";\r\n"),
    "truths": table(Y != 0, "\t"),
    "quoted": table([[f'"{each}"' for each in row] for row in Y]),
    "pandas": table([["", *range(100)], *([k, *row] for k, row in enumerate(Y))]),
    "pandas without its index": table([range(100), *Y]),
}


@pytest.mark.parametrize("name", TEXTS)
def test_identify_reads_text(command, identify, name):
    Path("dump.dat").write_text(TEXTS[name], "utf-8")
    for more in ("", "--shape 2,3,100"):
        assert identify(f"dump.dat --profile h100 {more}") == [(48, ["h100"])]
    assert command("identify dump.dat -p 0.25 --seed 8 --offsets 9")[0] == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table(Y.round(1)), "rounded small numbers"),
        (table(Y.reshape(-1, 1)).replace(".", ","), "decimal commas"),
        (table(Y, ";").replace(".", ","), "could not convert string"),
        (table(Y)[:-300], "number of columns changed"),
        ("NA," + table(Y).partition(",")[2], "could not convert string 'NA'"),
        (str(Y), "no table of numbers"),
        ("#DIV/0!,0,1.5,0\n0,1.5,0,1.5\n", "#DIV/0!"),
        ("0,1.5,0,1.5\n#N/A,0,1.5,0\n", "#N/A"),
    ],
)
def test_identify_gives_no_verdict_on_text_that_it_may_misread(command, text, words):
    Path("dump.csv").write_text(text)
    code, printed = command("identify dump.csv -p 0.25 --seed 7 --offsets 50")
    assert (code, words in printed) == (2, True), printed


def test_identify_skips_the_other_entries_of_a_pytorch_file(identify):
    others = [torch.__version__, argparse.Namespace(lr=1), np.ones(2), np.float32(1), Path("a")]
    torch.save({"out": torch.from_numpy(Y), "others": others}, "out.pt")
    assert identify("out.pt --profile h100") == [(48, ["h100"])]


@pytest.mark.parametrize(
    ("start", "size", "line"),
    [
        (b"\7", 1 << 29, "big.bin"),
        (b"", 1 << 29, "big.bin --packed"),
        (b"", 1 << 34, "big.bin --dtype float32"),
        (b"1 0 " * 300, 1 << 32, "big.csv"),
        (b"\x80\x02\x8a\x0a", 1 << 35, "big.pt"),
    ],
)
def test_an_oversized_file_is_refused_before_it_is_read(command, start, size, line):
    with open(line.split()[0], "wb") as file:
        file.write(start)
        file.truncate(size)
    tracemalloc.start()
    code, text = command(f"identify {line} -p 0.25 --seed 7")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (code, "at most" in text, peak < 16 << 20) == (2, True, True), text


def test_identify_reads_every_format(identify):
    out, bits = dropout(np.ones(N, "f4"))
    tensor = torch.from_numpy(out)
    np.save("out.npy", out.astype(">f4"))
    np.save("mask.npy", out != 0)
    np.save("bytes.npy", (out != 0).astype("u1"))
    np.save("bits.npy", bits)
    np.save("words.npy", bits.view("<u4"))
    np.savez_compressed("both.npz", x=X, out=out)
    torch.save(tensor, "out.pt")
    torch.save({"step": 3, "dump": {"out": tensor}}, "nested.pt")
    safetensors.torch.save_file({"mask": tensor != 0, "x": tensor}, "both.safetensors")
    bits.tofile("bits.bin")
    for line in (
        "out.npy",
        "mask.npy",
        "bytes.npy",
        "bits.npy",
        "words.npy --packed",
        "both.npz --key out",
        "out.pt",
        "nested.pt",
        "both.safetensors --key mask",
        "bits.bin",
        f"bits.bin --shape {N}",
    ):
        assert identify(line) == [(48, H100)], line


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "convert",
    [
        lambda out: out.astype("f4"),
        lambda out: out.astype("f8"),
        lambda out: out.astype(np.longdouble),
        lambda out: (out != 0) / np.float32(0.75),
        lambda out: (out != 0) * np.uint8(255),
    ],
)
def test_identify_takes_a_16_bit_tensor_that_was_converted_for_saving(identify, dtype, convert):
    np.save("out.npy", convert(dropout(X.astype(dtype))[0]))
    assert identify("out.npy --profile h200") == [(48, ["h200"])]


def test_a_type_that_the_values_show_rules_out_kernels(identify):
    np.save("out.npy", dropout(X.ravel()[2:-2])[0])  # misaligned, which only a GPU minds
    assert identify("out.npy --profile h20 --profile ascend-950") == [(48, ["h20"])]


def test_the_input_gives_the_order_in_memory_that_a_dump_has_lost(command, identify):
    torch.save(torch.from_numpy(X).view(2, 10, 10, 3).permute(0, 3, 1, 2), "x.pt")
    command("mask --input x.pt -p 0.25 --seed 7 --offset 48 --profile h100 -o out.npy")
    code, text = command("identify out.npy -p 0.25 --seed 7 --offsets 50 --profile h100")
    assert (code, "permuted in memory" in text) == (1, True), text
    assert identify("out.npy --profile h100 --input x.pt") == [(48, ["h100"])]


KEPT = dropout(np.ones(4000, "f4"))[0] != 0


@pytest.mark.parametrize(
    ("dump", "p", "words"),
    [
        (~KEPT, 0.25, "a mask is 1 where kept"),
        (dropout(np.ones(4000, "f4"), p=0.5)[0] == 0, 0.5, "a mask is 1 where kept"),
        (KEPT, 0.75, "p is the probability of dropping"),
        (KEPT, 0.26, "a smaller p"),
        (KEPT, 0.24, "a larger p"),
        (np.packbits(KEPT), 0.25, "bitorder='little'"),
        (KEPT.astype("f4").view("u1"), 0.1, "saved in their own type"),
    ],
)
def test_identify_names_the_likely_mistake(command, dump, p, words):
    np.save("dump.npy", dump)
    code, text = command(f"identify dump.npy -p {p} --seed 7 --offsets 20")
    assert (code, words in text, "--input" in text) == (1, True, False), text


@pytest.mark.parametrize(
    ("x", "options", "profiles"),
    [
        (np.ones(N, "f4"), {"profile": "portable", "offset": 49}, ["portable"]),
        (np.ones(N, "f4"), {"profile": "portable-7"}, ["portable-7"]),
        (np.ones(N, "f4"), {"profile": "h20"}, ["ascend-950", "h20"]),
        (np.ones(N, "f4"), {"profile": "h20", "bernoulli_noise": True}, ["h20"]),
        (np.ones(N + 1, "f4"), {"profile": "t4", "p": 1e-4}, ["t4"]),
        (np.ones(N + 2, "f4")[2:], {"profile": "a100", "p": 0.9}, ["a100"]),
        (np.ones(N, ml_dtypes.bfloat16), {"profile": "t4"}, ["t4"]),
        (np.ones(N, "f2"), {"profile": "v100@2.6"}, ["v100"]),
        (np.ones(N), {"profile": "l4"}, ["l4"]),
        (np.ones(N), {"profile": "l4@2.16"}, ["l4@2.16"]),
        (np.ones(N + 2, "f2"), {"profile": "t4@2.16"}, ["t4@2.16"]),
        (np.ones(N), {"profile": "l4", "bernoulli_noise": True}, ["l4"]),
        (np.ones((1000, 1200), "f4").T, {"profile": "b200"}, ["b200"]),
    ],
)
def test_identify_knows_every_kernel(identify, x, options, profiles):
    np.save("out.npy", dropout(x, **options)[0])
    assert identify("out.npy", options.get("p", 0.25)) == [(options.get("offset", 48), profiles)]


def test_a_small_tensor_fits_all_devices_at_the_last_of_100000_offsets(command, identify):
    dropout(np.ones(1001, "f4"), offset=399_996)[1].tofile("bits")
    assert identify("bits --shape 1001 --offsets 100000") == [(399_996, sd.Profile.names()[2:])]
    assert identify("bits --first-offset 399990 --profile H100") == [(399_996, ["h100"])]
    assert (
        "no nearer than chance" in command("identify bits --packed -p 0.25 --seed 7 --offsets 9")[1]
    )
    assert "but p is 0.5" in command("identify bits --packed -p 0.5 --seed 7 --offsets 9")[1]


def test_a_search_goes_on_past_its_first_million_offsets(identify):
    np.save("y.npy", dropout(np.ones(500, "f4"), "portable", offset=1_500_000)[0])
    found = identify("y.npy --profile portable --offsets 2200000")
    assert found == [(1_500_000, ["portable"])]


@pytest.mark.parametrize("flipped", [0, 5, 1_100_003])
def test_identify_says_where_the_nearest_first_differs(command, identify, flipped):
    mask = dropout(np.ones(N, "f4"))[0] != 0
    mask[[flipped, N - 1]] ^= True
    np.save("mask.npy", mask.reshape(-1, 1000))
    nearest = identify("mask.npy")
    assert (nearest["profiles"], nearest["offset"], nearest["differences"]) == (H100, 48, 2)
    assert nearest["index"] == list(divmod(flipped, 1000))
    code, text = command("identify mask.npy -p 0.25 --seed 7 --offsets 50")
    assert (code, f"first differs at element {flipped} " in text) == (1, True)


def test_a_gpu_without_a_name_is_nearest_to_one_with_the_same_start(identify):
    np.save("out.npy", dropout(np.ones(N, "f4"), "cuda-20x1024")[0])
    nearest = identify("out.npy")
    assert nearest["offset"] == 48
    assert 0 <= nearest["first_difference"] - 4 * 20 * 1024 < 30
    assert identify("out.npy --profile cuda-20x1024") == [(48, ["cuda-20x1024"])]


def test_identify_leaves_out_elements_that_were_zero_already(command, identify):
    x = np.maximum(sd.randn(N, seed=0), 0)
    x[:5000], x[5000:5100] = 0, np.inf
    np.save("x.npy", x)
    np.save("out.npy", dropout(x)[0])
    assert identify("out.npy --input x.npy") == [(48, H100)]
    assert "pass --input" in command("identify out.npy -p 0.25 --seed 7 --offsets 50")[1]


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def write_samples():
    tensor = torch.from_numpy(dropout(X)[0])
    np.save("x.npy", tensor)
    np.savez("x.npz", tensor)
    torch.save(tensor, "x.pt")
    safetensors.torch.save_file({"x": tensor}, "x.safetensors")
    return ["x.npy", "x.npz", "x.pt", "x.safetensors"]


def test_unsuitable_files_get_the_cause(command):
    write_samples()
    np.save("objects.npy", np.array([RunsCode()]))
    torch.save(RunsCode(), "objects.pt")
    torch.save({"a": torch.ones(2), "b": torch.ones(2)}, "two.pt")
    torch.save({"step": 3}, "none.pt")
    torch.save(torch.eye(3).to_sparse(), "sparse.pt")
    arrays = {"text": ["a"], "complex": [1j], "counts": [0, 1, 2], "ones": [1.0] * 99, "empty": []}
    for name, values in arrays.items():
        np.save(name, values)
    for name, data in {"short.bin": b"\7" * 9, "nothing.bin": b""}.items():
        Path(name).write_bytes(data)
    np.savetxt("text.dat", np.eye(5), newline="\r\n")
    Path("utf-16").write_text("True\tFalse\n" * 50, "utf-16")
    Path("pointer.safetensors").write_text("oid sha256:" + "0" * 64)
    saved = Path("x.npy").read_bytes()
    Path("crlf.npy").write_bytes(saved.replace(b"\n", b"\r\n"))
    Path("x.npy.gz").write_bytes(gzip.compress(saved))
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.write("x.pt")
    torch.save(torch.ones(2), "protocol.pt", pickle_protocol=4)
    for line, words in {
        "text.dat --packed": "must be integers",
        "utf-16": "save it as UTF-8",
        "pointer.safetensors": "is text, which starts b'oid sha256",
        "crlf.npy": "longer than its shape",
        "x.npy.gz": "gunzip",
        "other.zip": "unpack it",
        "protocol.pt": "pickle_protocol",
        "x.npy --input short.bin": "pass --dtype",
        "x.npy --input-key x": "needs --input",
        "x.npy --first-offset -4": "--first-offset is -4",
        "objects.npy": "could run code",
        "objects.pt": "could run code",
        "two.pt": "--key (or --input-key): a, b",
        "two.pt --key c": "no tensor named 'c'",
        "none.pt": "holds no tensor",
        "sparse.pt": "no dense tensor",
        "text.npy": "real numbers",
        "complex.npy": "complex128",
        "counts.npy": "not a mask",
        "ones.npy": "known to be dropped",
        "empty.npy": "no elements",
        "short.bin --dtype float32": "no whole number",
        "short.bin --shape 100": "truncated",
        "nothing.bin": "is empty",
        "missing.npy": "No such file",
        ".": "directory",
        "x.npy --input ones.npy": "shape [6, 100]",
        "x.npy --profile h101": "rtx-4090",
        "x.npy -p 1": "--p is 1",
    }.items():
        code, text = command(f"identify -p 0.25 --seed 7 {line}")
        assert (code, words in text) == (2, True), text
    assert not os.path.exists("ran")


def test_a_pipe_is_refused_by_name(command):
    ends = os.pipe()
    code, text = command(f"identify -p 0.25 --seed 7 /dev/fd/{ends[0]}")
    for end in ends:
        os.close(end)
    assert (code, f"/dev/fd/{ends[0]} is a pipe" in text) == (2, True), text


def test_damaged_files_never_crash_it(command):
    random = np.random.default_rng(0)
    for name in write_samples():
        whole = np.fromfile(name, "u1")
        line = f"identify {name} -p 0.25 --seed 7 --offsets 1 --profile portable"
        for length in (1, 3, 7, 9, 40, 200, whole.size - 1):
            whole[:length].tofile(name)
            code, text = command(line)
            assert (code, "truncated" in text) == (2, True), (length, text)
        for _ in range(60):
            damaged = whole.copy()
            damaged[random.integers(-150, 150, 2)] = random.integers(0, 256, 2)
            damaged.tofile(name)
            assert command(line)[0] in (1, 2)


def test_a_long_search_shows_a_progress_bar_on_a_terminal(command, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    np.save("out.npy", dropout(X)[0])
    monkeypatch.setattr(_progress, "_PATIENCE", 0)
    assert "%" not in command("identify out.npy -p 0.25 --seed 7 --offsets 50")[1]
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert command("identify out.npy -p 0.25 --seed 7 --offsets 50")[0] == 0
    assert "100%" in sys.stderr.getvalue()


@pytest.mark.parametrize("shape", [(2, 3, 40, 70), (9, 9, 4, 4), (1, 1, 300, 300)])
@pytest.mark.parametrize("kernel", ["flash", "efficient"])
def test_the_masks_of_fused_attention(kernel, shape, tmp_path, capsys):
    file, at = str(tmp_path / "mask.npy"), ["-p", "0.1", "--seed", "7", "--json"]
    sizes = ["--shape", ",".join(map(str, shape)), "--offset", "400"]
    assert main(["mask", "--op", f"{kernel}_attention", *sizes, *at, "-o", file]) == 0
    step = 32 * shape[0] * shape[1] if kernel == "flash" else np.prod(shape)
    assert json.loads(capsys.readouterr().out)["next_offset"] == 400 + step
    kept = np.load(file)
    assert (kept == stream_models.attention_keep(kernel, shape, 0.1, 7, 400)).all()

    assert main(["identify", file, *at, "--offsets", "2000"]) == 0
    (match,) = json.loads(capsys.readouterr().out)["matches"]
    assert (match["offset"], kernel in match["kernel"]) == (400, True)
    assert ("t4" in match["profiles"]) == (kernel == "efficient")

    kept[0, 0, 1, 2] ^= True
    np.save(file, kept)
    assert main(["identify", file, *at, "--offsets", "2000"]) == 1
    assert json.loads(capsys.readouterr().out)["nearest"]["index"] == [0, 0, 1, 2]
