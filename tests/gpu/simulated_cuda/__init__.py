"""Gives PyTorch a CUDA device on a machine that has none, for good: it needs its own process.

Its tensors are ordinary ones on "cuda:0", so the package runs unchanged, but their memory is the
host's. PyTorch's kernels are replaced by its CPU ones, and samedice's run in tests/simt. Nothing is
asynchronous, so this shows where a real GPU would make the host wait, but never a race.
"""

import ctypes
import importlib.util
import os
import re
import sys
from pathlib import Path

import torch


def _load_extension(path):
    os.environ["SAMEDICE_SIMT_HOST_MEMORY"] = "1"
    spec = importlib.util.spec_from_file_location("samedice._core", path)
    sys.modules["samedice._core"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["samedice._core"])


def _claim_a_context():
    """Make the CUDA hooks' hasPrimaryContext() true. Autograd asks it, and it needs a driver.

    Python cannot override it, so the hooks get a copy of their virtual table with isBuilt() there.
    """
    root = Path(torch.__file__).parent
    header = (root / "include/ATen/detail/AcceleratorHooksInterface.h").read_text()
    slots = ["deleting destructor", *re.findall(r"^ *virtual [^(]*?(\w+)\(", header, re.MULTILINE)]
    get_hooks = ctypes.CDLL(str(root / "lib/libtorch_cpu.so"))._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = ctypes.POINTER(ctypes.c_size_t)
    hooks, before, word = get_hooks(), 2, ctypes.sizeof(ctypes.c_size_t)
    start = hooks[0] - before * word
    table = (ctypes.c_size_t * 128).from_buffer_copy(ctypes.string_at(start, 128 * word))
    table[before + slots.index("hasPrimaryContext")] = table[before + slots.index("isBuilt")]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # C++ uses it until the process ends
    hooks[0] = ctypes.addressof(table) + before * word


def install(extension):
    """`extension` is the file of a samedice._core that is linked with samedice_simt."""
    assert "samedice" not in sys.modules, "samedice was imported too early"
    assert not torch.cuda.is_available(), "hide the real GPU with CUDA_VISIBLE_DEVICES="
    _load_extension(extension)
    torch._C._ensureCUDADeviceGuardSet()  # one that does nothing
    _claim_a_context()

    from . import operators, runtime  # noqa: PLC0415 (they import samedice)

    operators.install()
    runtime.install()
