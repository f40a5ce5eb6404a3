"""These tests run on a GPU or, if SAMEDICE_SIMT_EXTENSION names that build, on a simulated one."""

import os
import sys
from pathlib import Path

import pytest
import torch

import simulated_cuda

sys.path.append(str(Path(__file__).parents[1] / "python"))  # for the oracles
if extension := os.environ.get("SAMEDICE_SIMT_EXTENSION"):
    simulated_cuda.install(extension)


def pytest_configure(config):
    if not torch.cuda.is_available():
        raise pytest.UsageError("PyTorch finds no GPU; `make test-python-cuda` simulates one")
    # The fallback would give the right values too.
    config.addinivalue_line("filterwarnings", "error:samedice's kernels cannot run")
    config.addinivalue_line("markers", "brief: few and small enough for compute-sanitizer")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
