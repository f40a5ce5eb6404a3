"""What holds for the package as a whole."""

import hashlib
import importlib.resources
import inspect
import os
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import oracles
import samedice as sd
import samedice.torch as st
from samedice import _core


def run(code, **environment):
    command = [sys.executable, "-c", code]
    options = {"capture_output": True, "text": True, "timeout": 120}
    done = subprocess.run(command, env={**os.environ, **environment}, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_needs_numpy_alone():
    code = """if True:
        import sys
        sys.modules["torch"] = sys.modules["ml_dtypes"] = None
        import samedice as sd
        print(sd.dropout([1.0] * 8, 0.5, seed=0)[0].max(), sd.cross_entropy([0.0], 0).loss)
    """
    assert [float(word) for word in run(code)] == [2, 0]


@pytest.mark.parametrize("package", [sd, st])
def test_public_names_are_typed_and_documented(package):
    assert (importlib.resources.files("samedice") / "py.typed").is_file()
    assert (importlib.resources.files("samedice") / "_core.pyi").is_file()
    for name in package.__all__:
        assert inspect.getdoc(getattr(package, name)), name


def test_info():
    info = sd.info()
    assert info["version"] == sd.__version__
    assert info["isa"] in ("plain", "avx2", "avx512", "neon")
    assert info["threads"] >= 1
    assert info["cuda"] is (b"softmax_kernel" in Path(_core.__file__).read_bytes())


@pytest.mark.parametrize("imports", ["samedice, torch", "torch, samedice"])
def test_threads_are_pytorchs_own(imports):
    code = f"""if True:
        import {imports}
        torch.set_num_threads(3)
        runtimes = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
        print(samedice.info()["threads"], len(runtimes))
    """
    assert run(code) == ["3", "1"]


@pytest.mark.skipif(
    Path(sys.base_prefix, "lib/libgomp.so.1").exists(), reason="this Python always finds its own"
)
def test_without_libgomp_one_thread_serves_until_a_runtime_is_loaded(tmp_path):
    (tmp_path / "libgomp.so.1").touch()  # found first, and no library
    pytorchs = Path(torch.__file__).parent / "lib" / "libgomp.so.1"
    code = f"""if True:
        import ctypes, os, numpy as np, samedice as sd
        x = np.ones(1 << 22, "f4")
        alone = sd.dropout(x, 0.5, seed=1)[1]
        print(sd.info()["threads"])
        ctypes.CDLL("{pytorchs}", ctypes.RTLD_GLOBAL)
        before = len(os.listdir("/proc/self/task"))
        assert (sd.dropout(x, 0.5, seed=1)[1] == alone).all()
        print(sd.info()["threads"], len(os.listdir("/proc/self/task")) - before)
    """
    assert run(code, LD_LIBRARY_PATH=str(tmp_path), OMP_NUM_THREADS="3") == ["1", "3", "2"]


@pytest.mark.parametrize(("isa", "threads"), [("plain", "1"), ("avx2", "3"), ("avx512", "2")])
def test_mask_is_the_same_on_every_instruction_set_and_thread_count(isa, threads):
    code = """if True:
        import hashlib, numpy as np, samedice as sd
        mask = sd.dropout(np.ones(1_000_003, "f4"), 0.5, seed=123)[1]
        print(sd.info()["isa"], sd.info()["threads"], hashlib.sha1(mask[:125_001]).hexdigest())
    """
    used_isa, used_threads, digest = run(code, SAMEDICE_ISA=isa, OMP_NUM_THREADS=threads)
    expected = np.packbits(oracles.portable_keep((1_000_003,), 0.5, 123), bitorder="little")
    assert digest == hashlib.sha1(expected).hexdigest()
    assert used_threads == threads
    assert isa != "plain" or used_isa == "plain"


BIG = np.ones((2048, 2048), np.float32)
CALLS = {
    "philox": lambda: sd.philox(BIG.size),
    "dropout": lambda: sd.dropout(BIG.T, 0.5, seed=0),
    "dropout_backward": lambda: sd.dropout_backward(BIG.T, np.zeros(BIG.size // 8, "u1"), 0.5),
    "cross_entropy": lambda: sd.cross_entropy(BIG.T, np.zeros(2048, "i8"), grad=True),
}


@pytest.mark.parametrize("name", CALLS)
def test_inputs_are_not_copied(name):
    tracemalloc.start()
    CALLS[name]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert BIG.nbytes <= peak < 1.1 * BIG.nbytes


def test_other_threads_run_during_a_call():
    """A second thread sees a half-written output, which it could not while the GIL was held."""
    source = np.broadcast_to(np.float32(1), 1 << 24)
    out = np.zeros(source.shape, np.float32)
    probes = out[:: 1 << 16]
    for _ in range(200):
        probes[:] = -1
        options = {"seed": 0, "out": out}
        worker = threading.Thread(target=sd.dropout, args=(source, 0.5), kwargs=options)
        worker.start()
        unwritten = set()
        while worker.is_alive():
            unwritten.add(probes.tolist().count(-1))
        if unwritten - {0, len(probes)}:
            return
    pytest.fail("no other thread ran during 200 calls")


def test_a_forked_child_does_not_hang():
    code = """if True:
        import os, numpy as np, samedice as sd
        x = np.ones(1 << 22, "f4")
        first = sd.dropout(x, 0.5, seed=1)[1]
        if os.fork() == 0:
            os._exit(int((sd.dropout(x, 0.5, seed=1)[1] != first).any()))
        print(os.wait()[1])
    """
    assert run(code, OMP_NUM_THREADS="2") == ["0"]
