"""Attention with dropout, in memory that is linear in the length."""

from torch import Tensor
from typing_extensions import Unpack

from samedice.torch._draws import attention_call, attention_run
from samedice.torch._draws.dice import Options


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """Do what `torch.nn.functional.scaled_dot_product_attention` does, with samedice's dropout.

    It takes a block of queries at a time, and keeps only its inputs and a summary of each row.
    Backward computes the weights and draws the mask again.

    It also takes `seed`, `offset`, `profile`, `shard` and `generator`, as `dropout` does. A
    portable mask is that of `dropout` on the weights, of shape (..., queries, keys). A GPU's
    profile gives the mask and the layout of the kernel that PyTorch would choose there. `shard`
    places the query, or the weights, in a larger tensor; `is_causal` then counts the whole one's
    queries. A DTensor that is split by batch, heads or queries needs none.
    """
    arguments = attn_mask, dropout_p, is_causal, scale, enable_gqa
    return attention_run.run(attention_call.check(query, key, value, *arguments), **options)
