"""Finds out whether the CUDA kernels can run, and points a call at PyTorch's current stream."""

import math
import warnings
from typing import TypeVar

import torch
from torch import Tensor

# Unlike Tensor.__dlpack__, this only describes the memory: it neither waits nor records an event.
from torch.utils.dlpack import to_dlpack

from samedice import _core
from samedice.torch._base import internals

_Options = TypeVar("_Options", bound="_core._Options")
_served: dict[int, bool] = {}


def _obstacle(index: int) -> str | None:
    """Say why the kernels cannot run on this GPU. One small launch meets every reason."""
    if torch.version.hip is not None:
        return "PyTorch is built for ROCm"
    if not torch.cuda.is_available():  # fake tensors are being traced, for another machine
        return None if _core.info()["cuda"] else "this build has no CUDA back end"
    with internals.unwatched():
        out = torch.empty(4, dtype=torch.float32, device=torch.device("cuda", index))
        options = placed(_core.RandomOptions("portable", None, None, 0, 0), out)
        try:
            _core.uniform(to_dlpack(out), 0, 1, options)
        except RuntimeError as error:
            return str(error)
    return None


@torch.compiler.assume_constant_result
def serves(index: int) -> bool:
    """Tell whether the kernels run on this GPU. The first time that they do not, warn why."""
    if index not in _served:
        obstacle = _obstacle(index)
        _served[index] = obstacle is None
        if obstacle is not None:
            warnings.warn(
                f"samedice's kernels cannot run on cuda:{index}, so its operators fall back to "
                f"PyTorch's operations and the host, which is much slower. The reason: {obstacle}",
                RuntimeWarning,
                stacklevel=2,
            )
    return _served[index]


def placed(
    options: _Options,
    tensor: Tensor,
    random_state: Tensor | None = None,
    workspace: Tensor | None = None,
) -> _Options:
    """Return the options for a call on this tensor's device: on a GPU, on its current stream."""
    if not tensor.is_cuda:
        return options
    index = tensor.get_device()
    return options.on_cuda(
        index,
        torch.cuda.current_stream(index).cuda_stream,
        None if random_state is None else to_dlpack(random_state),
        None if workspace is None else to_dlpack(workspace),
    )


def with_workspace(options: _Options, tensor: Tensor, class_axis: int = -1) -> _Options:
    """Do what `placed` does, for a call on these logits.

    The workspace may be freed as soon as the kernels are queued: PyTorch hands it out again only on
    the same stream.
    """
    if not tensor.is_cuda:
        return options
    sizes = list(tensor.shape)
    classes = sizes.pop(class_axis)
    size = _core.cuda_workspace_bytes(math.prod(sizes), classes)
    workspace = tensor.new_empty(size, dtype=torch.uint8)
    return placed(options, tensor, workspace=workspace)


def is_capturing() -> bool:
    """Tell whether a CUDA graph is recording, and would keep any number that the host gives it."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
