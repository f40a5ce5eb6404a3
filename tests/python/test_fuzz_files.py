"""A short seeded run of fuzz_files.py, and the limits on what the command reads."""

import io
import json
import random
import zipfile

import numpy as np
import pytest
import torch

import fuzz_files
from samedice._command.main import main


def test_changed_files_get_an_answer_or_a_cause():
    choose = random.Random(0)
    for seed in fuzz_files.seeds():
        fuzz_files.one_input(seed)
        for _ in range(5):
            data = bytearray(seed)
            at = choose.randrange(2, min(len(data), choose.choice([100, 10_000])))
            data[at : at + choose.randrange(3)] = choose.choice(
                [choose.randbytes(1), b"9" * 9, b""]
            )
            fuzz_files.one_input(bytes(data))


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "|b1", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def safetensors(path, count):
    header = json.dumps({"x": {"dtype": "U8", "shape": [count], "data_offsets": [0, count]}})
    sparse(path, 1000 + count, len(header).to_bytes(8, "little") + header.encode())


def inflating(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
        archive.filelist[0].file_size = 17 << 30


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("x.npy", lambda path: path.write_bytes(npy_header((1 << 31, 2))), "2^31 elements"),
        ("x.npy", lambda path: path.write_bytes(npy_header((0, 1 << 70))), "2^31 elements"),
        ("x.npy", lambda path: path.write_bytes(npy_header((1,) * 99) + b"\1"), "99 dimensions"),
        ("x.bin", lambda path: sparse(path, 1 << 33), "2^31 elements"),
        ("x.safetensors", lambda path: safetensors(path, 1 << 33), "2^31 elements"),
        ("x.safetensors", lambda path: sparse(path, 1 << 33, b"\0\0\0\0\1"), "100 MB"),
        ("x.pt", lambda path: torch.save(torch.ones(()).expand(1 << 40), path), "2^31 elements"),
        (
            "x.pt",
            lambda path: torch.save([[[[0] * 999] * 999] * 999] * 999, path),
            "million entries",
        ),
        ("x.pt", inflating, "16 GiB"),
    ],
)
def test_a_file_past_a_limit_is_refused_unread(tmp_path, capsys, name, write, words):
    write(tmp_path / name)
    assert main(["identify", str(tmp_path / name), "-p", "0.5", "--seed", "0"]) == 2
    assert words in capsys.readouterr().err


def test_mask_names_an_input_that_is_not_floating(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.arange(4))
    assert main(f"mask --input {tmp_path}/x.npy -p 0.5 --seed 0 -o {tmp_path}/y.npy".split()) == 2
    assert "x.npy holds int64" in capsys.readouterr().err
