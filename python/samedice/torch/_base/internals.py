"""Every private name of PyTorch that the package uses.

Each is looked up when it is used. So if a release lacks one, the package still imports, and only
the feature that needs it fails.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])


def _if_missing(instead: Callable[[Exception], Any]) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        @functools.wraps(function)
        def guarded(*args: Any) -> Any:
            try:
                return function(*args)
            except (AttributeError, ImportError) as error:
                return instead(error)

        return cast(_F, guarded)

    return decorate


def _needed_by(feature: str) -> Callable[[_F], _F]:
    def refuse(error: Exception) -> NoReturn:
        raise RuntimeError(
            f"{feature} does not work with PyTorch {torch.__version__}, which lacks a private name "
            f"that samedice uses: {error}"
        ) from error

    return _if_missing(refuse)


def _otherwise(safe_answer: Any) -> Callable[[_F], _F]:
    """For a function with an answer that is always right, if slower."""
    return _if_missing(lambda _: safe_answer)


# ---- Tensors


@functools.cache
def _all_keys_but(*names: str) -> int:
    keys = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return ~functools.reduce(int.__or__, (each.raw_repr() for each in keys))


@functools.cache
def _unusual_keys(on_cuda: bool) -> int:
    kind = "CUDA" if on_cuda else "CPU"
    return _all_keys_but(kind, "ADInplaceOrView", f"Autograd{kind}", f"Autocast{kind}")


@_otherwise(False)
def is_only_memory(tensor: Tensor) -> bool:
    """Tell whether a CPU or CUDA tensor is no lazy negation, batch or tracer."""
    return not torch._C._dispatch_keys(tensor).raw_repr() & _unusual_keys(tensor.is_cuda)


@_otherwise(False)
def is_unwatched() -> bool:
    """Tell whether no tracer or transform is on, and no mode but those marked `transparent`."""
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    if not keys & _all_keys_but("BackendSelect", "ADInplaceOrView"):
        return True
    if keys & _all_keys_but("BackendSelect", "ADInplaceOrView", "Python", "PythonTLSSnapshot"):
        return False
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return all(getattr(mode, "transparent", False) for mode in modes)


@_needed_by("accelerate() or replay")
def has_own_operators(tensor: Tensor) -> bool:
    """Tell whether a tensor's class overrides the operators, as quantised and sharded ones do."""
    return torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)


@_needed_by("accelerate() or replay")
def is_fake(tensor: Tensor) -> bool:
    """Tell whether a tensor is a tracer's, with no data."""
    return torch._subclasses.fake_tensor.is_fake(tensor)


@_needed_by("working in place")
def base_of(tensor: Tensor) -> Tensor:
    """Return the tensor that this is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


@_otherwise(False)
def is_unused(holder: Any) -> bool:
    """Tell whether `holder.storage` is the only reference to that storage."""
    users = torch._C._storage_Use_Count(holder.storage._cdata)
    return users == 1 and sys.getrefcount(holder.storage) == 2


@_needed_by("checking values on an accelerator")
def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail on the device if a condition is false, without making the host wait."""
    torch._assert_async(condition, message)


@_otherwise(None)
def onednn_linear() -> Any:
    """Return oneDNN's linear layer, if PyTorch has it."""
    return torch.ops.mkldnn._linear_pointwise


@_needed_by("fusing a model")
def map_nested(kind: Any, function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply a function to the values of one type in nested tuples, lists and dictionaries."""
    return torch.utils._pytree.tree_map_only(kind, function, nested)


@_needed_by("fusing a model")
def tensor_without_data(kind: Any, shape: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Make an instance of a tensor class that overrides the operators."""
    return Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)


@_needed_by("fusing a model")
def without_overrides() -> contextlib.AbstractContextManager[Any]:
    """Return a block in which the `__torch_function__` of tensor classes is off."""
    return torch._C.DisableTorchFunctionSubclass()


@_needed_by("fusing a model")
def version_of(tensor: Tensor) -> int:
    """Count a tensor's changes in place."""
    return tensor._version


def is_gathered_for_calls(module: torch.nn.Module) -> bool:
    """Tell whether FSDP or DeepSpeed may free the module's weights when its call ends."""
    fsdp = getattr(module, "_is_fsdp_managed_module", False)
    return fsdp or any(hasattr(each, "ds_id") for each in module.parameters())


@_needed_by("generator=")
def identity_of(generator: torch.Generator) -> int:
    """Tell generators apart. One that is an operator's argument may have been wrapped anew."""
    return generator._cdata  # type: ignore[attr-defined]


@_needed_by("drawing on Apple's GPUs")
def mps_generator() -> torch.Generator:
    """Return the default generator of the device "mps"."""
    return torch.mps._get_default_mps_generator()


# ---- Autograd and transforms


@_otherwise(True)
def is_transformed() -> bool:
    """Tell whether `torch.func` or forward mode is on. A library operator would drop tangents."""
    forward_mode = torch.autograd.forward_ad._current_level >= 0
    return forward_mode or torch._C._are_functorch_transforms_active()


@_needed_by("replay")
def is_batched() -> bool:
    """Tell whether `torch.vmap` is on."""
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    return any(each.key() == torch._C._functorch.TransformType.Vmap for each in transforms)


@_needed_by("accelerate(), replay or generator=")
def backward_pass() -> int:
    """Return the number of this thread's running backward pass, or -1. Later ones are larger."""
    return torch._C._current_graph_task_id()


@_needed_by("accelerate() or replay")
def function_of(node: Any) -> Any:
    """Return the autograd function that made a node."""
    return node._forward_cls


@_needed_by("accelerate() or replay")
def after_backward(callback: Callable[[], None]) -> None:
    """Have the running backward pass call this when it ends."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


@_otherwise(True)
def keeps_graph() -> bool:
    """Tell whether the running backward pass was started with `retain_graph`."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


# ---- Modes and operators


@_needed_by("replay or selective checkpointing")
def dispatch_modes() -> list[Any]:
    """Return the dispatch modes that are on."""
    return torch.utils._python_dispatch._get_current_dispatch_mode_stack()


@_needed_by("replay")
def dispatch_mode_class() -> Any:
    """Return the base class of dispatch modes."""
    return torch.utils._python_dispatch.TorchDispatchMode


@_needed_by("replay")
def gets_default_device(function: Any) -> bool:
    """Tell whether `set_default_device` or `with torch.device` places this function's result."""
    devices = _imported("torch.utils._device")
    modes = torch.overrides._get_current_function_mode_stack()
    is_set = any(isinstance(mode, devices.DeviceContext) for mode in modes)
    return is_set and function in devices._device_constructors()


@_needed_by("replay, or drawing under a mode")
def without_modes() -> contextlib.AbstractContextManager[Any]:
    """Return a block in which the dispatch modes are off."""
    return torch.utils._python_dispatch._disable_current_modes()


@_needed_by("accelerate(), replay, or drawing under a transform")
def _without_transforms() -> contextlib.AbstractContextManager[Any]:
    return torch._C._DisableFuncTorch()


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Hide a block from dispatch modes and `torch.func`."""
    with without_modes(), _without_transforms():
        yield


@_needed_by("record or compare")
def past_all_modes() -> tuple[Any, Any]:
    """Return two blocks, quick to enter, inside which plain tensors' calls reach no mode."""
    return torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch()


@_needed_by("replay")
def formal_arguments(operator: Any) -> Any:
    """Return the arguments in an operator's schema."""
    return operator._schema.arguments


@_needed_by("replay")
def composite_kernel(operator: Any) -> Callable[..., Any] | None:
    """Return an operator's kernel that is made of other operators, if it has one."""
    keys = torch._C.DispatchKey
    explicit = keys.CompositeExplicitAutograd, keys.CompositeExplicitAutogradNonFunctional
    for key in (keys.CompositeImplicitAutograd, *explicit):
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
            return functools.partial(operator._op_dk, key)
    return None


@_needed_by("accelerate() or replay")
def functional_namespaces() -> tuple[Any, Any]:
    """Return where `torch.nn.functional` finds the dropouts, and where the other functions."""
    return torch._VF, torch._C._nn


@_needed_by("attention in a GPU's profile")
def attention_priorities() -> list[int]:
    """Return the values of `SDPBackend`, in the order in which PyTorch tries them."""
    return torch._C._get_sdp_priority_order()


@_needed_by("replay")
def loader_iterator_class() -> Any:
    """Return the base class of a DataLoader's iterators."""
    return torch.utils.data.dataloader._BaseDataLoaderIter


# ---- Compilers


def _imported(name: str) -> Any:
    return importlib.import_module(name)


@_needed_by("accelerate() or replay")
def dynamo_rules() -> tuple[dict[Any, Any], Any]:
    """Return Dynamo's table of how to treat functions, and its rule that steps into one."""
    rules = _imported("torch._dynamo.trace_rules")
    return rules.get_torch_obj_rule_map(), rules.UserFunctionVariable


@_otherwise(None)
def script_as(function: Any, original: Any) -> None:
    """Make TorchScript take a function for the built-in one that it replaces."""
    if (operator := torch.jit._builtins._find_builtin(original)) is not None:
        torch.jit._builtins._register_builtin(function, operator)


@_otherwise(True)
def may_recompute_anything() -> bool:
    """Tell whether the compiler may recompute any operator of the graph that is being traced."""
    annotations = _imported("torch.fx.traceback").get_current_meta().get("custom", {})
    config = _imported("torch._functorch.config")
    return bool(
        annotations.get("_region_activation_memory_budget", config.activation_memory_budget) < 1
        or config.aggressive_recomputation
        or not config.ban_recompute_not_in_allowlist
    )
