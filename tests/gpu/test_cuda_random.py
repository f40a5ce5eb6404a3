import pytest
import torch

import samedice as sd
import samedice.torch as st
from on_gpu import SIMULATED, no_waiting, run
from oracles import assert_same_bits

SIZE = (7, 45)
DRAWS = {
    "rand": lambda device, **at: st.rand(SIZE, device=device, **at),
    "rand f64": lambda device, **at: st.rand(SIZE, dtype=torch.float64, device=device, **at),
    "randn bf16": lambda device, **at: st.randn(SIZE, dtype=torch.bfloat16, device=device, **at),
    "randn complex": lambda device, **at: torch.view_as_real(
        st.randn(SIZE, dtype=torch.complex64, device=device, **at)
    ),
    "randint": lambda device, **at: st.randint(-5, 2**40, SIZE, device=device, **at),
    "randint i16": lambda device, **at: st.randint(9, SIZE, dtype=torch.int16, device=device, **at),
    "bernoulli": lambda device, **at: st.bernoulli(torch.ones(SIZE, device=device), 0.3, **at),
    "bernoulli each": lambda device, **at: st.bernoulli(
        torch.arange(256, device=device).expand(3, -1) / 256, **at
    ),
    "uniform_ with gaps": lambda device, **at: st.uniform_(
        torch.zeros(SIZE, device=device).t()[::2], -2, 3, **at
    ),
    "normal_ of a shard": lambda device, **at: st.normal_(
        torch.zeros(SIZE, device=device), 1, 2, shard=st.Shard((9, 99), (1, 3)), **at
    ),
}


@pytest.mark.brief
@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_gives_the_cpus_numbers(name):
    with no_waiting():
        drawn = DRAWS[name]("cuda", seed=2**63 + 1, offset=7)
    assert drawn.is_cuda
    assert_same_bits(drawn.cpu(), DRAWS[name]("cpu", seed=2**63 + 1, offset=7))


@pytest.mark.parametrize("name", DRAWS)
def test_without_a_seed_the_devices_generator_decides(name):
    seed, offset = torch.empty(2, dtype=torch.int64, device="cuda").random_(-(2**63), None).tolist()
    torch.manual_seed(0)
    first, second = run(lambda: [DRAWS[name]("cuda"), DRAWS[name]("cuda")])
    assert_same_bits(first, DRAWS[name]("cpu", seed=seed % 2**64, offset=offset % 2**64))
    assert not torch.equal(first, second)


def test_a_bad_probability_is_marked():
    p = torch.tensor([0.0, 1.5, 1.0, torch.nan])
    assert_same_bits(run(st.bernoulli, p)[0], torch.tensor([0, torch.nan, 1, torch.nan]))


@pytest.mark.skipif(not SIMULATED, reason="the assertion would end the CUDA context")
def test_a_bad_probability_is_not_taken_for_true():
    out, p = torch.empty(2, dtype=torch.bool, device="cuda"), torch.tensor([0.0, 1.0]).cuda()
    with st.replay("h100", seed=0):
        assert out.bernoulli_(p).tolist() == [False, True]
        with pytest.raises(RuntimeError, match="every element of p"):
            out.bernoulli_(p * 2)


def test_the_numpy_functions_refuse_device_memory():
    with pytest.raises((TypeError, ValueError), match=r"cuda|device"):
        sd.dropout(torch.ones(4, device="cuda"), 0.5, seed=0)
