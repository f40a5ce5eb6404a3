"""Fuzzes the command's file readers and the saved replay state: `make fuzz` runs this file.

An input is two bytes of choices and then a file's content. test_fuzz_files.py has the short run.
"""

import contextlib
import io
import json
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import samedice as sd
import samedice.torch as st
from samedice._command.main import main

FORMS = (".npy", ".npz", ".pt", ".safetensors", ".bin", "npz member", "pt member", "state")
OPTIONS = (
    [],
    ["--packed"],
    ["--key", "y"],
    ["--shape", "4,16"],
    ["--packed", "--shape", "64"],
    ["--input", "{}"],
    ["--input", "{}", "--input-key", "x", "--key", "y", "--json"],
    None,  # `samedice mask --input`
)
_FOLDER = tempfile.TemporaryDirectory()


def _saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def _members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


_Y, _MASK = sd.dropout(np.ones((4, 16), np.float32), 0.5, seed=0)
_TENSORS = {"x": torch.ones(4, 16, dtype=torch.bfloat16), "y": torch.from_numpy(_Y)}
_PT = _saved(lambda file: torch.save(_TENSORS, file))
_PT_MEMBERS = _members(_PT)
_PICKLE = next(name for name in _PT_MEMBERS if name.endswith("data.pkl"))


def seeds():
    """Valid files of every form, with every set of options."""
    arrays = (_Y, _Y.T.astype(">f2"), _Y != 0, _MASK, _MASK.view("i8"))
    npy = [_saved(lambda file, array=array: np.save(file, array)) for array in arrays]
    transposed = _saved(lambda file: torch.save([_TENSORS["y"].t()], file))
    files = {
        ".npy": npy,
        ".npz": [_saved(lambda file: np.savez_compressed(file, x=_Y + 1, y=_Y))],
        ".pt": [_PT, transposed],
        ".safetensors": [
            safetensors.torch.save(_TENSORS),
            safetensors.torch.save({"y": _TENSORS["y"]}),
        ],
        ".bin": [_MASK.tobytes()],
        "npz member": npy[:1],
        "pt member": [_PT_MEMBERS[_PICKLE], _members(transposed)[_PICKLE]],
        "state": [json.dumps(st.replay("h100", seed=3, offset=8).state_dict()).encode()],
    }
    return [
        bytes([FORMS.index(form), options]) + content
        for form, contents in files.items()
        for content in contents
        for options in range(len(OPTIONS))
    ]


def _load_state(content):
    try:
        state = json.loads(content)
    except (ValueError, RecursionError):
        return
    dice = st.replay("h100", seed=1, offset=4)
    before = dice.state_dict()
    try:
        dice.load_state_dict(state)
    except (ValueError, TypeError):
        assert dice.state_dict() == before, "a refused state changes nothing"
        return
    assert (dice.seed, dice.offset) == (state["seed"], state["offset"])
    with dice:
        torch.rand(2)


def one_input(data):
    """The command answers or names the cause: it neither raises nor warns."""
    if len(data) < 2:
        return
    form, options, content = FORMS[data[0] % len(FORMS)], OPTIONS[data[1] % len(OPTIONS)], data[2:]
    if form == "state":
        _load_state(content)
        return
    # Checksums would stop nearly every change to an archive's member.
    if form == "npz member":
        form, content = ".npz", _zipped({"y.npy": content})
    if form == "pt member":
        form, content = ".pt", _zipped({**_PT_MEMBERS, _PICKLE: content})
    path = Path(_FOLDER.name, "dump" + form)
    path.write_bytes(content)
    if options is None:
        arguments = ["mask", "--input", "{}", "-o", f"{_FOLDER.name}/out.npy"]
    else:
        arguments = ["identify", "{}", "--offsets", "2", "--profile", "portable", *options]
        arguments += ["--profile", "h100"]
    arguments = [each.format(path) for each in (*arguments, "-p", "0.5", "--seed", "0")]
    errors = io.StringIO()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(errors),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error")
        code = main(arguments)
    causes = (str(path), "dump", "input", "--")
    assert code != 2 or any(word in errors.getvalue() for word in causes), errors.getvalue()


if __name__ == "__main__":
    import atheris

    for module in list(sys.modules.values()):
        wanted = ("samedice", "numpy.lib._format", "zipfile", "torch._weights_only", "torch.serial")
        if getattr(module, "__name__", "").startswith(wanted):
            for value in list(vars(module).values()):
                for function in vars(value).values() if isinstance(value, type) else [value]:
                    if getattr(function, "__globals__", None) is vars(module):
                        atheris.instrument_func(function)
    corpus = Path(sys.argv[1])
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
