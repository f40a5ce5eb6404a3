"""What this build can do on this machine."""

import warnings
from typing import TypedDict

from samedice import _core


class Info(TypedDict):
    """The result of `info`."""

    version: str
    isa: str
    threads: int
    simd: bool
    cuda: bool


def info() -> Info:
    """Describe the build and the machine.

    Returns:
        A dict. "version" is the package's. "isa" is the instruction set in use: "plain", "avx2",
        "avx512" or "neon", capped by the environment variable SAMEDICE_ISA. "threads" is the most
        that a call would use, set by OMP_NUM_THREADS or `torch.set_num_threads`. "simd" and "cuda"
        say whether those kernels were built.
    """
    return _core.info()


def warn_without_simd() -> None:
    """Say how to get the fast kernels, if this build lacks them."""
    if not info()["simd"]:
        warnings.warn(
            "samedice was built without Highway's headers, so it runs its plain kernels, which are "
            "several times slower. Install them (apt install libhwy-dev), then reinstall samedice "
            "with pip's --force-reinstall --no-cache-dir.",
            RuntimeWarning,
            stacklevel=2,
        )
