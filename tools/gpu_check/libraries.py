"""cuRAND and cuDNN's dropout, which PyTorch does not expose, through ctypes.

A test compiles PROTOTYPES and CONSTANTS against NVIDIA's headers.
"""

import ctypes
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_PASS = ["cudnnHandle_t", "cudnnDropoutDescriptor_t", "cudnnTensorDescriptor_t", "const void*"]
_PASS += ["cudnnTensorDescriptor_t", "void*", "void*", "size_t"]
PROTOTYPES = {
    "curandCreateGenerator": ["curandGenerator_t*", "curandRngType_t"],
    "curandCreateGeneratorHost": ["curandGenerator_t*", "curandRngType_t"],
    "curandGenerateUniform": ["curandGenerator_t", "float*", "size_t"],
    "curandGenerateNormal": ["curandGenerator_t", "float*", "size_t", "float", "float"],
    "cudnnCreate": ["cudnnHandle_t*"],
    "cudnnCreateTensorDescriptor": ["cudnnTensorDescriptor_t*"],
    "cudnnSetTensor4dDescriptor": [
        *("cudnnTensorDescriptor_t", "cudnnTensorFormat_t", "cudnnDataType_t"),
        *["int"] * 4,
    ],
    "cudnnCreateDropoutDescriptor": ["cudnnDropoutDescriptor_t*"],
    "cudnnDropoutGetStatesSize": ["cudnnHandle_t", "size_t*"],
    "cudnnDropoutGetReserveSpaceSize": ["cudnnTensorDescriptor_t", "size_t*"],
    "cudnnSetDropoutDescriptor": [
        *("cudnnDropoutDescriptor_t", "cudnnHandle_t", "float"),
        *("void*", "size_t", "unsigned long long"),
    ],
    "cudnnDropoutForward": _PASS,
    "cudnnDropoutBackward": _PASS,
}
CONSTANTS = {
    "CURAND_RNG_PSEUDO_PHILOX4_32_10": 161,
    "CUDNN_TENSOR_NCHW": 0,
    "CUDNN_DATA_FLOAT": 0,
    "CUDNN_DATA_HALF": 2,
    "CUDNN_DATA_BFLOAT16": 9,
}
# All else is a pointer or a handle.
SCALARS: dict[str, Any] = {
    "float": ctypes.c_float,
    "size_t": ctypes.c_size_t,
    "unsigned long long": ctypes.c_ulonglong,
    **dict.fromkeys(
        ("int", "curandRngType_t", "cudnnTensorFormat_t", "cudnnDataType_t"), ctypes.c_int
    ),
}
_CUDNN_TYPES = {torch.float32: "FLOAT", torch.float16: "HALF", torch.bfloat16: "BFLOAT16"}


class _Library:
    """Calls use the default stream, which is PyTorch's too."""

    def __init__(self, file: str, stand_in: str | None = None) -> None:
        # PyTorch's own copy first, since two copies of cuDNN cannot share a process.
        found = [each for folder in sys.path for each in Path(folder).glob(f"nvidia/*/lib/{file}")]
        if nvcc := shutil.which("nvcc"):
            found += Path(nvcc).resolve().parents[1].glob(f"lib64/{file}")
        self._library = ctypes.CDLL(stand_in or (str(found[0]) if found else file))
        self._prefix = "samedice_" if stand_in else ""

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._library, self._prefix + name)
        function.argtypes = [SCALARS.get(each, ctypes.c_void_p) for each in PROTOTYPES[name]]
        status = function(*(a.data_ptr() if isinstance(a, Tensor) else a for a in arguments))
        if status != 0:
            raise RuntimeError(f"{name} returned {status}")

    def create(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def allocate(self, name: str, argument: ctypes.c_void_p) -> Tensor:
        size = ctypes.c_size_t()
        self.call(name, argument, ctypes.byref(size))
        return torch.empty(size.value, dtype=torch.uint8, device="cuda")


class Curand:
    """cuRAND's Philox. A simulated GPU's memory is the host's."""

    def __init__(self, on_host: bool) -> None:
        self._library = _Library("libcurand.so.10")
        create = "curandCreateGeneratorHost" if on_host else "curandCreateGenerator"
        self._generator = self._library.create(create, CONSTANTS["CURAND_RNG_PSEUDO_PHILOX4_32_10"])

    def rand(self, out: Tensor) -> Tensor:
        """Fill a contiguous float32 tensor."""
        self._library.call("curandGenerateUniform", self._generator, out, out.numel())
        return out

    def randn(self, out: Tensor) -> Tensor:
        """Fill a contiguous float32 tensor of an even size."""
        self._library.call("curandGenerateNormal", self._generator, out, out.numel(), 0, 1)
        return out


class CudnnDropout:
    """Dropout of contiguous matrices like `x`."""

    def __init__(self, x: Tensor, p: float) -> None:
        stand_in = os.environ.get("SAMEDICE_CUDNN_STAND_IN")  # our own layer, in a rehearsal
        self._library = library = _Library("libcudnn.so.9", stand_in)
        self._handle = library.create("cudnnCreate")
        self._tensor = library.create("cudnnCreateTensorDescriptor")
        kind = CONSTANTS["CUDNN_TENSOR_NCHW"], CONSTANTS[f"CUDNN_DATA_{_CUDNN_TYPES[x.dtype]}"]
        library.call("cudnnSetTensor4dDescriptor", self._tensor, *kind, *x.shape, 1, 1)
        self._states = library.allocate("cudnnDropoutGetStatesSize", self._handle)
        self._reserve = library.allocate("cudnnDropoutGetReserveSpaceSize", self._tensor)
        self._dropout = library.create("cudnnCreateDropoutDescriptor")
        states = self._states, len(self._states)
        library.call("cudnnSetDropoutDescriptor", self._dropout, self._handle, p, *states, 0)

    def run(self, direction: str, x: Tensor) -> Tensor:
        """`direction` is "Forward" or "Backward"."""
        out = torch.empty_like(x)
        tensors = self._tensor, x, self._tensor, out, self._reserve, len(self._reserve)
        self._library.call(f"cudnnDropout{direction}", self._handle, self._dropout, *tensors)
        return out
