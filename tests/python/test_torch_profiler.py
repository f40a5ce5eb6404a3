"""The profiler converts each argument of an autograd function when it records shapes."""

import pytest
import torch
import torch.nn.functional as F

import samedice.torch as st
from oracles import loss_and_grad

TARGET = torch.arange(4)
WEIGHT = torch.eye(8)


def attention(x):
    with st.accelerate():
        return F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.5)


@pytest.mark.parametrize(
    "function",
    [
        st.dropout,
        lambda x: st.dropout(x, seed=1, offset=2**64 - 1, save_mask=False),
        lambda x: st.dropout_add(x, residual=x),
        attention,
        lambda x: st.cross_entropy(x, TARGET, ignore_index=-(2**63)),
        lambda x: st.linear_cross_entropy(x, WEIGHT, TARGET),
        lambda x: st.token_stats(x, TARGET).entropy,
    ],
)
def test_recording_shapes_changes_nothing(function):
    def run():
        torch.manual_seed(2**64 - 1)
        return loss_and_grad(function, torch.linspace(-1, 1, 32).view(4, 8))

    with torch.profiler.profile(record_shapes=True):
        recorded = run()
    torch.testing.assert_close(recorded, run(), rtol=0, atol=0)
