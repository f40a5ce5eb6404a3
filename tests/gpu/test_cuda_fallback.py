"""A GPU that the kernels cannot run on."""

import functools
import subprocess
import sys
import warnings
from unittest import mock

import pytest
import torch
from torch.nn import functional

import linear_oracles as exact
import oracles
import samedice as sd
import samedice.torch as st
import test_cuda_losses as losses
from on_gpu import differentiate, ends_a_real_context, leaf, to_gpu
from samedice import _core
from samedice.torch._base import cuda as _cuda

REASON = "the NVIDIA driver serves CUDA 11"


def run_waiting(function, *tensors):
    return [each.cpu() for each in differentiate(function, *to_gpu(*tensors))]


@pytest.fixture
def _refused(monkeypatch):
    """Fail the first launch, and any later attempt at one."""
    monkeypatch.setattr(_cuda, "_served", {})
    with (
        mock.patch.object(_core, "uniform", side_effect=RuntimeError(REASON)),
        pytest.warns(RuntimeWarning, match=f"cannot run on cuda:0.*{REASON}"),
    ):
        st.dropout(torch.ones(1, device="cuda"))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", None)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.mark.usefixtures("_refused")
def test_the_operators_still_work():
    x, drop = leaf(6, 30), functools.partial(st.dropout, seed=3)
    for got, want in zip(run_waiting(drop, x), differentiate(drop, x), strict=True):
        oracles.assert_same_bits(got, want)
    assert torch.equal(st.rand(9, device="cuda", seed=3).cpu(), st.rand(9, seed=3))
    assert not torch.equal(st.rand(9, device="cuda"), st.rand(9, device="cuda"))
    target = losses.targets(30, 6)
    losses.check(st.cross_entropy, oracles.cross_entropy, x, target, runner=run_waiting)
    fused = st.linear_cross_entropy, exact.linear_cross_entropy
    losses.check(*fused, *losses.layer(), runner=run_waiting)


@pytest.mark.usefixtures("_refused")
@pytest.mark.parametrize("way", losses.WAYS_TO_A_LOSS)
@ends_a_real_context
def test_a_bad_target_still_fails_an_assertion(way):
    losses.assert_bad_targets_fail(way, run_waiting)


@pytest.mark.usefixtures("_refused")
def test_accelerate_leaves_the_device_to_pytorch():
    x = torch.ones(300, device="cuda")
    torch.manual_seed(0)
    expected = functional.dropout(x)
    torch.manual_seed(0)
    with st.accelerate():
        assert torch.equal(functional.dropout(x), expected)


def test_the_driver_is_not_loaded_before_it_is_needed():
    assert sd.info()["cuda"]
    script = (
        "import samedice as sd; sd.info(); sd.rand(9, seed=0)\n"
        "assert 'libcuda.so' not in open('/proc/self/maps').read()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
