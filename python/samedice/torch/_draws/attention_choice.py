"""Which of PyTorch's attention kernels would run on a GPU. Each has a dropout mask of its own."""

import re
from typing import NamedTuple

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend

from samedice._profile import Profile, version_of
from samedice.torch._base import internals

_MATH_ONLY = "Run both sides under torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
_HALVES = (torch.float16, torch.bfloat16)


class Gpu(NamedTuple):
    """The two things that the choice depends on, beside the call."""

    capability: tuple[int, int] | None
    release: tuple[int, ...]


def gpu_of(asked: str | Profile, name: str, replayed: bool) -> Gpu:
    """Describe the GPU that was asked for, whose profile has this canonical name."""
    device, _, era = name.partition("@")
    installed = replayed and Profile(f"{device}@{torch.__version__}").name == name
    version = version_of(asked) or (torch.__version__ if installed else era or "2.11")
    capability = (asked if isinstance(asked, Profile) else Profile(asked)).capability
    return Gpu(capability, tuple(map(int, re.findall(r"\d+", version)[:2])))


class Call(NamedTuple):
    """What the kernels look at."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    p: float
    queries: int  # of the whole tensor, if this is a shard
    is_causal: bool
    lower_right: bool  # a CausalBias, which goes to the two open kernels by itself


class Choice(NamedTuple):
    """With an obstacle, the kernel only stands in for one whose mask is not known."""

    kernel: str
    obstacle: str = ""
    way_round: str = _MATH_ONLY


def _is_fusable(call: Call) -> bool:
    query, key, value = tensors = call[:3]
    if any(each.dim() != 4 or (each.stride(-1) != 1 and each.shape[-1] > 1) for each in tensors):
        return False
    heads = query.shape[1] % key.shape[1] == 0 and key.shape[1] == value.shape[1]
    return len(query) == len(key) == len(value) and heads and call.p < 1


def _flash_takes(call: Call, capability: tuple[int, int], grouped: bool) -> bool:
    query, key, value = call[:3]
    learns = torch.is_grad_enabled() and any(each.requires_grad for each in call[:3])
    small_memory = capability in ((8, 6), (8, 9)) or capability[0] == 12
    return (
        (8, 0) <= capability <= (12, 1)
        and query.dtype in _HALVES
        and call.mask is None
        and query.shape[3] == value.shape[3] <= (192 if learns and small_memory else 256)
        and (not call.is_causal or call.queries == key.shape[2])
        and (grouped or query.shape[1] == key.shape[1])
    )


def _efficient_takes(call: Call, capability: tuple[int, int], grouped: bool) -> bool:
    query, key, value, mask = call[:4]
    recent = capability >= (8, 0)
    tensor_cores = recent or (capability >= (7, 0) and query.dtype == torch.float16)
    unit = 16 // query.dtype.itemsize if tensor_cores else 1
    return (
        (5, 0) <= capability <= (12, 1)
        and query.dtype in (torch.float32, torch.float16, *[torch.bfloat16] * recent)
        and query.shape[3] % unit == value.shape[3] % unit == 0
        and (mask is None or mask.stride(-1) == 1)
        and (grouped or query.shape[1] == key.shape[1])
    )


def _cudnn_takes(call: Call, capability: tuple[int, int], release: tuple[int, ...]) -> bool:
    query, key, value, mask = call[:4]
    widest = 256 if capability[0] in (9, 10) else 128
    return (
        (8, 0) <= capability <= (12, 1)
        and query.dtype in _HALVES
        and (release < (2, 12) or (16 * call.p).is_integer())
        and min(call.queries, key.shape[2]) > 1
        and all(each.shape[3] % 8 == 0 and each.shape[3] <= widest for each in (query, value))
        and not (mask is not None and mask.requires_grad)
        and not (call.lower_right or torch.are_deterministic_algorithms_enabled())
    )


def _enabled_in_order(gpu: Gpu) -> list[str]:
    backends = {
        SDPBackend.FLASH_ATTENTION.value: ("flash", cuda.flash_sdp_enabled()),
        SDPBackend.EFFICIENT_ATTENTION.value: ("efficient", cuda.mem_efficient_sdp_enabled()),
        SDPBackend.MATH.value: ("math", cuda.math_sdp_enabled()),
        SDPBackend.CUDNN_ATTENTION.value: ("cudnn", cuda.cudnn_sdp_enabled()),
    }
    order = [each for each in internals.attention_priorities() if each in backends]
    prefers_cudnn = gpu.release >= (2, 9) and gpu.capability and gpu.capability[0] in (9, 10)
    if order == list(backends) and prefers_cudnn:
        order.insert(0, order.pop())
    return [backends[each][0] for each in order if backends[each][1]]


def choose(call: Call, gpu: Gpu, enable_gqa: bool) -> Choice:
    """Return the first enabled kernel that takes the call."""
    fusable = gpu.release >= (2, 0) and _is_fusable(call) and call.query.dtype != torch.float64
    for kernel in _enabled_in_order(gpu):
        if kernel == "math":
            return Choice("math")
        if not fusable:
            continue
        if gpu.capability is None:
            way = "For a GPU, give Profile.cuda its capability=. Or " + _MATH_ONLY.replace("R", "r")
            return Choice("math", "a fused kernel of a device whose kind is not known", way)
        if gpu.release < (2, 2):
            return Choice("math", "a fused kernel from before PyTorch 2.2")
        if kernel == "flash" and _flash_takes(call, gpu.capability, enable_gqa):
            return Choice(kernel)
        grouped = enable_gqa and gpu.release >= (2, 14)
        if kernel == "efficient" and _efficient_takes(call, gpu.capability, grouped):
            return Choice(kernel)
        if kernel == "cudnn" and _cudnn_takes(call, gpu.capability, gpu.release):
            way = "Call torch.backends.cuda.enable_cudnn_sdp(False) in both runs"
            # It moves the offset as the efficient kernel does, so later draws stay in step.
            return Choice("efficient", "cuDNN's kernel, which is closed", way)
    raise RuntimeError("no enabled attention kernel takes this call on that GPU; enable MATH")
