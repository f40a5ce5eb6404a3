"""What this build can do on this machine."""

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
