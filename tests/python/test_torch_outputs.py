"""Large results, whose memory is kept for reuse."""

import copy
import functools
import resource
import threading

import pytest
import torch

import oracles
import samedice.torch as st

SHAPE = (600, 1000)


@pytest.fixture(autouse=True)
def _empty_cache():
    st.set_cache_limit()
    yield
    st.set_cache_limit()


def resident_mib():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() / 2**20


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_results_are_ordinary_tensors(dtype):
    x = torch.randn(SHAPE).to(dtype).t().requires_grad_()
    expected = oracles.portable_dropout(x, 0.5, 1)
    out = st.dropout(x, seed=1)
    assert out.stride() == x.stride()
    out.mul_(1).backward(x.detach())
    for result in (out.detach(), copy.deepcopy(x.grad), x.grad.share_memory_()):
        oracles.assert_same_bits(result, expected)


def test_memory_is_reused_only_after_its_last_view_is_gone():
    x = torch.ones(SHAPE)
    expected = oracles.portable_dropout(x, 0.5, 1)
    view = st.dropout(x, seed=1)[:5]
    address = view.data_ptr()
    other = st.dropout(x, seed=2)
    assert other.data_ptr() != address
    assert torch.equal(view, expected[:5])
    del view
    decoy = torch.empty(SHAPE)  # malloc would hand the freed block to this
    assert st.dropout(x).data_ptr() == address != decoy.data_ptr()


@pytest.mark.parametrize("release", [st.set_cache_limit, lambda: st.dropout(torch.ones(SHAPE))])
def test_idle_memory_is_bounded_and_can_be_released(release):
    x = torch.ones(()).expand(16 << 20)
    before = resident_mib()
    results = [st.dropout(x) for _ in range(4)]
    del results
    assert 2 * 64 - 16 < resident_mib() - before < 2 * 64 + 16
    release()
    assert resident_mib() - before < 16


def test_a_bad_limit():
    with pytest.raises(ValueError, match="limit"):
        st.set_cache_limit(-1)


@pytest.mark.parametrize(
    "keep",
    [
        lambda out: out.numpy().view,
        lambda out: out._lazy_clone().clone,
        lambda out: functools.partial(torch.empty(0).set_, out.untyped_storage(), 0, SHAPE),
        lambda out: functools.partial(torch.from_dlpack, torch.to_dlpack(out)),
        lambda out: out.share_memory_().clone,
        lambda out: out.resize_(2 * SHAPE[0], SHAPE[1])[: SHAPE[0]].clone,
    ],
)
def test_a_result_that_is_held_in_any_way_is_not_reused(keep):
    x = torch.ones(SHAPE)
    st.dropout(x)
    read = keep(st.dropout(x, seed=1))
    for _ in range(3):
        st.dropout(x)
    assert torch.equal(torch.as_tensor(read()), oracles.portable_dropout(x, 0.5, 1))


def test_a_result_can_be_freed_by_hand():
    x = torch.ones(SHAPE)
    for _ in range(3):
        out = st.dropout(x, seed=1)
        assert torch.equal(out, oracles.portable_dropout(x, 0.5, 1))
        out.untyped_storage().resize_(0)
        del out


def test_threads_never_share_a_block():
    x = torch.ones(SHAPE)
    expected = [oracles.portable_dropout(x, 0.5, seed) for seed in range(3)]
    correct = []

    def work(seed):
        correct.extend(torch.equal(st.dropout(x, seed=seed), expected[seed]) for _ in range(30))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert correct == [True] * 90
