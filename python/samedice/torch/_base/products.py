"""The matrix products of the fused loss and of attention, borrowed from PyTorch."""

import torch
from torch import Tensor

from samedice.torch._base import internals
from samedice.torch._base.tensors import wide_dtype


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def has_bfloat16_products() -> bool:
    """Tell whether this CPU multiplies bfloat16 itself. Emulation is slower than float32."""
    cpu = torch.cpu.get_capabilities()
    return _has_onednn() and any(cpu.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def prefers_onednn() -> bool:
    """Tell whether float32 is quicker through oneDNN: MKL leaves an AMD CPU's AVX-512 unused."""
    cpu = torch.cpu.get_capabilities()
    return bool(
        "AMD" in cpu.get("cpu_name", "")
        and cpu.get("avx512_f")
        and torch.backends.mkl.is_available()
        and _has_onednn()
        and internals.onednn_linear() is not None
    )


class Products:
    """Multiplies matrices of `dtype`, and adds the products up in `wide`."""

    def __init__(self, wanted: torch.dtype, device: torch.device) -> None:
        on_cpu = device.type == "cpu"
        self.wide = wide_dtype(wanted)
        native = not on_cpu or (wanted == torch.bfloat16 and has_bfloat16_products())
        self.dtype = wanted if native else self.wide
        # Only on CUDA can PyTorch add a 16-bit product to float32 sums without rounding it first.
        self.rounds = self.dtype != self.wide and device.type != "cuda"
        self.through_onednn = on_cpu and self.dtype == torch.float32 and prefers_onednn()
        self._by_shape = self.through_onednn or (on_cpu and self.dtype != self.wide)

    def padded(self, rows: int) -> int:
        """Round a count of rows up to one of a few, since oneDNN keeps code for each shape."""
        if not self._by_shape:
            return rows
        unit = 1 << max(rows.bit_length() - 3, 3)
        return -(-rows // unit) * unit

    def product(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        """Multiply two matrices."""
        if self.through_onednn and a.numel() > 0 and b.numel() > 0:
            product: Tensor = internals.onednn_linear()(a, b.t(), bias, "none", [], "")
            return product
        return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)

    def logits(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> None:
        """Apply the linear layer."""
        if self.through_onednn:
            out.copy_(self.product(hidden, weight.t(), bias))
        elif bias is None:
            torch.mm(hidden, weight.t(), out=out)
        else:
            torch.addmm(bias, hidden, weight.t(), out=out)

    def accumulate(self, sums: Tensor, a: Tensor, b: Tensor, first: bool) -> None:
        """Add a product to `sums`; the first one replaces what is there."""
        if self.dtype == self.wide and not self.through_onednn:
            sums.addmm_(a, b, beta=0 if first else 1)
        elif self.dtype != self.wide and not self.rounds:
            torch.addmm(sums, a, b, out_dtype=self.wide, beta=0 if first else 1, out=sums)
        elif first:
            sums.copy_(self.product(a, b))
        else:
            sums.add_(self.product(a, b))
