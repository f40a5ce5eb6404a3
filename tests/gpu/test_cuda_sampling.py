"""Sampling, permutations, the variates and attention, against the CPU's kernels."""

import pytest
import torch

import samedice.torch as st
from on_gpu import SIMULATED, differentiate, leaf, run
from oracles import assert_same_bits

pytestmark = pytest.mark.brief


def assert_as_on_the_cpu(function, *tensors):
    for actual, expected in zip(
        run(function, *tensors), differentiate(function, *tensors), strict=True
    ):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("profile", ["portable", "h100"])
@pytest.mark.parametrize(("count", "replacement"), [(1, False), (9, False), (70, True)])
@pytest.mark.parametrize("classes", [33, 1100 if SIMULATED else 50_257])
def test_multinomial(profile, count, replacement, classes):
    weights = torch.rand(2, classes) * (torch.arange(classes) % 3)
    assert_as_on_the_cpu(
        lambda w: st.multinomial(w, count, replacement, seed=5, profile=profile), weights
    )


@pytest.mark.parametrize("profile", ["portable", "h100"])
@pytest.mark.parametrize("n", [1, 511, 513, 1500 if SIMULATED else 100_000])
def test_randperm(profile, n):
    assert_as_on_the_cpu(
        lambda x: st.randperm(n, device=x.device, seed=5, profile=profile), torch.ones(1)
    )


VARIATES = {
    "gamma": torch._standard_gamma,
    "poisson": torch.poisson,
    "binomial": lambda x: torch.binomial(x.round(), x * 0 + 0.25),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", VARIATES)
def test_variates(name, dtype):
    def draw(parameters):
        with st.replay("portable", seed=5):
            return VARIATES[name](parameters)

    assert_as_on_the_cpu(draw, torch.logspace(-2, 3, 300, dtype=dtype))


@pytest.mark.parametrize(
    ("profile", "dtype"),
    [("portable", torch.float64), ("a100", torch.float32), ("a100", torch.float16)],
    ids=["portable", "efficient", "flash"],
)
@pytest.mark.parametrize("causal", [False, True])
def test_attention(profile, dtype, causal):
    def attend(*tensors):
        return st.scaled_dot_product_attention(*tensors, None, 0.3, causal, seed=5, profile=profile)

    tensors = [leaf(1, 2, 37, 8, dtype=dtype) for _ in range(3)]
    bound = 50 * torch.finfo(dtype).eps if dtype != torch.float16 else 1e-2
    torch.testing.assert_close(
        run(attend, *tensors), differentiate(attend, *tensors), rtol=bound, atol=bound
    )
