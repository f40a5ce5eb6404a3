"""The matrix products of the fused loss, borrowed from PyTorch."""

import functools
from pathlib import Path

import torch
from torch import Tensor

from samedice.torch._base.tensors import wide_dtype


@functools.cache
def _cpu_description() -> frozenset[str]:
    try:
        return frozenset(Path("/proc/cpuinfo").read_text().partition("\n\n")[0].split())
    except OSError:
        return frozenset()


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def has_bfloat16_products() -> bool:
    """Tell whether this CPU multiplies bfloat16 itself. Emulation is slower than float32."""
    return (
        not _cpu_description().isdisjoint(("avx512_bf16", "amx_bf16", "bf16"))
        and _has_onednn()
        and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def prefers_onednn() -> bool:
    """Tell whether float32 is quicker through oneDNN: MKL leaves an AMD CPU's AVX-512 unused."""
    return (
        {"AuthenticAMD", "avx512f"} <= _cpu_description()
        and torch.backends.mkl.is_available()
        and _has_onednn()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


class Products:
    """Multiplies matrices of `dtype`, and adds the products up in `wide`."""

    def __init__(self, wanted: torch.dtype, device: torch.device) -> None:
        on_cpu = device.type == "cpu"
        self.wide = wide_dtype(wanted)
        native = not on_cpu or (wanted == torch.bfloat16 and has_bfloat16_products())
        self.dtype = wanted if native else self.wide
        self.through_onednn = on_cpu and self.dtype == torch.float32 and prefers_onednn()

    def _product(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.through_onednn and a.numel() > 0 and b.numel() > 0:
            product: Tensor = torch.ops.mkldnn._linear_pointwise(a, b.t(), bias, "none", [], "")
            return product
        return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)

    def logits(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
        """Apply the linear layer."""
        if self.through_onednn:
            out.copy_(self._product(hidden, weight.t(), bias))
        elif bias is None:
            torch.mm(hidden, weight.t(), out=out)
        else:
            torch.addmm(bias, hidden, weight.t(), out=out)

    def accumulate(self, sums: Tensor, a: Tensor, b: Tensor, first: bool) -> None:
        """Add a product to `sums`; the first one replaces what is there."""
        if self.dtype == self.wide and not self.through_onednn:
            sums.addmm_(a, b, beta=0 if first else 1)
        elif first:
            sums.copy_(self._product(a, b))
        else:
            sums.add_(self._product(a, b))
