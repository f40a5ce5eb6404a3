"""Replaces PyTorch's CUDA kernels by its CPU ones, and says when a real one would wait."""

import contextlib
import functools
import warnings

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree

import samedice.torch as st
from samedice.torch._draws.attention_choice import Call, choose, gpu_of
from samedice.torch._draws.device_generator import DeviceGenerator
from samedice.torch._intercept.modes import bound
from samedice.torch._intercept.random_operators import stand_in_for

from . import runtime

aten = torch.ops.aten
_LIBRARIES = {name: torch.library.Library(name, "IMPL") for name in ("aten", "c10d")}
# These have no CUDA kernel of their own, but go to one without the dispatcher.
_ALSO = {"aten::copy_", "aten::flip", "aten::complex", "aten::repeat_interleave.Tensor"}
_INDEXING = (aten.index, aten.index_put_, aten._index_put_impl_)
_WIDE_PRODUCTS = (aten.mm.dtype, aten.mm.dtype_out, aten.addmm.dtype, aten.addmm.dtype_out)
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _on_device(tensor, device):
    host = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())
    storage.host = host
    layout = {"size": tensor.shape, "stride": tensor.stride(), "dtype": tensor.dtype}
    layout["storage_offset"] = tensor.storage_offset()
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not (isinstance(value, Tensor) and value.is_cuda):
        return value
    memory = value.untyped_storage().host, value.storage_offset(), value.shape, value.stride()
    return torch.empty(0, dtype=value.dtype, device="cpu").set_(*memory)


def _tensors(values):
    return [each for each in _pytree.tree_leaves(values) if isinstance(each, Tensor)]


def _check(operator, args, tensors):
    packet = operator.overloadpacket
    on_host = [each for each in tensors if not each.is_cuda]
    if packet in _INDEXING:
        waits = on_host or any(each.dtype == torch.bool for each in _tensors(args[1]))
    elif packet in (aten.copy_, aten.where):  # where() copies even a scalar to the device
        waits = on_host
    elif any(each.dim() > 0 for each in on_host) or len({t.device for t in tensors}) > 2:
        raise RuntimeError(f"{operator} expected all tensors to be on the same device")
    else:
        waits = not _READING.isdisjoint(operator.tags)
    if waits:
        runtime.host_waits(str(operator))


def _wide_product(operator, args, kwargs):
    """mm or addmm with `out_dtype`, which the CPU lacks, and with the CUDA kernel's checks."""
    *addend, a, b, dtype = args
    options = dict(kwargs)
    out = options.pop("out", None)
    widens = dtype == torch.float32 and a.dtype in (torch.float16, torch.bfloat16)
    if a.dtype != b.dtype or not (dtype == a.dtype or widens):
        raise RuntimeError(f"{operator} cannot make {dtype} of {a.dtype} and {b.dtype}")
    if any(each.dtype not in (dtype, a.dtype) for each in addend):
        raise RuntimeError(f"{operator} cannot add {addend[0].dtype} to this product")
    product = operator.overloadpacket(*(each.to(dtype) for each in (*addend, a, b)), **options)
    if out is not None and (out.dtype, out.shape) != (dtype, product.shape):
        raise RuntimeError(f"{operator} needs an `out` of the product's type and shape")
    return product if out is None else out.copy_(product)


def _compute(operator, args, kwargs):
    if operator in _WIDE_PRODUCTS:
        return _wide_product(operator, args, kwargs)
    # Drawn as a GPU would, by samedice's CPU kernels.
    if stand_in := stand_in_for(operator, "h100"):
        arguments = bound(operator, args, kwargs)
        generator = torch.cuda.default_generators[0]
        assert (arguments.pop("generator", None) or generator)._cdata == generator._cdata
        return stand_in(generator, *arguments.values())
    packet, formal = operator.overloadpacket, operator._schema.arguments
    has_number = any(  # which C++ had wrapped in a tensor, and another overload takes as it is
        isinstance(value, int | float) and str(each.type) == "Tensor"
        for each, value in zip(formal, args, strict=False)
    )
    if packet is aten._efficientzerotensor:  # which has no memory to share
        return aten.zeros(*args, **kwargs)
    result = (packet if has_number else operator)(*args, **kwargs)
    if packet in (aten.empty, aten.empty_strided):
        result.untyped_storage().fill_(0xFF)  # NaN, where a kernel should have written
    return result


def _kernel(operator):
    def kernel(*args, **kwargs):
        tensors = _tensors((args, kwargs))
        _check(operator, args, tensors)
        device = next((t.device for t in tensors if t.is_cuda), None) or kwargs["device"]
        device = torch.device("cuda", device.index or 0)
        host_args, host_kwargs = _pytree.tree_map(_on_host, (args, kwargs))
        twins = _tensors((host_args, host_kwargs))
        first = []

        def work():
            result = _compute(operator, host_args, host_kwargs)
            first.append(result)
            for kept, new in zip(_tensors(first[0]), _tensors(result), strict=True):
                if kept is not new:
                    kept.copy_(new)  # a graph writes to the same memory in every run
            return result

        def returned(result):
            for tensor, twin in zip(tensors, twins, strict=True):
                if twin is result:
                    if tensor.shape != twin.shape:  # an `out` argument was resized
                        tensor.data = _on_device(twin, device)
                    return tensor
            return _on_device(result, device)

        return _pytree.tree_map_only(Tensor, returned, runtime.submit(work))

    return kernel


@functools.cache
def _node_named(kernel):
    """An identity that autograd shows under the name of that fused kernel's node."""
    methods = {"forward": lambda ctx, x: x.clone(), "backward": lambda ctx, grad: grad}
    members = {name: staticmethod(method) for name, method in methods.items()}
    return type(f"ScaledDotProduct{kernel.title()}Attention", (torch.autograd.Function,), members)


def _attention(query, key, value, mask=None, dropout_p=0.0, is_causal=False, **options):
    call = Call(query, key, value, mask, dropout_p, query.shape[-2], is_causal, False)
    gpu = gpu_of(runtime.PROFILE, runtime.PROFILE.name, False)
    kernel, obstacle, _ = choose(call, gpu, options.get("enable_gqa", False))
    generator = torch.cuda.default_generators[0]
    seed, offset = generator.position
    stream = DeviceGenerator.seeded(generator.profile, seed).set_offset(offset)
    options |= {"generator": stream, "profile": runtime.PROFILE}
    # cuDNN's mask is not known, and it moves the offset as the efficient kernel does.
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION) if obstacle else contextlib.nullcontext():
        out = st.scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, **options
        )
    generator.set_offset(stream.get_offset())
    return out if kernel == "math" else _node_named("cudnn" if obstacle else kernel).apply(out)


def install():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are being overridden
        for name in torch._C._dispatch_get_all_op_names():
            namespace, _, rest = name.partition("::")
            has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA")
            if namespace in _LIBRARIES and (has_kernel or name in _ALSO):
                packet, _, overload = rest.partition(".")
                packet = getattr(getattr(torch.ops, namespace), packet)
                operator = getattr(packet, overload or "default")
                if not operator.is_view:
                    _LIBRARIES[namespace].impl(operator, _kernel(operator), "CUDA")
        # Its choice of a kernel would ask the driver.
        _LIBRARIES["aten"].impl("scaled_dot_product_attention", _attention, "AutogradCUDA")
