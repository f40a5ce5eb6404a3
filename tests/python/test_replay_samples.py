"""Under `samples`, a sample's draws do not depend on the batch that it is in."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as s
from scipy import stats
from torch import nn

import recomputers
import samedice as sd
import samedice.torch as st

IDS = [11, -3, 2**63 + 1, 0]


def block(ids=IDS, step=5, seed=1, **options):
    return st.replay("portable", seed).samples(ids, step=step, **options)


def attend(x):
    x = x.unsqueeze(1).expand(-1, 2, -1, -1)
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.4, is_causal=True).sum(1)


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.3),
    "in place": lambda x: F.dropout(x * 1, 0.3, inplace=True),
    "channels": lambda x: F.dropout1d(x, 0.3),
    "add": lambda x: st.dropout_add(x, 0.3, bias=torch.ones(x.shape[-1]), residual=x),
    "native": lambda x: torch.native_dropout(x, 0.3, True)[0],
    "normal": lambda x: x * torch.randn_like(x),
    "coins": lambda x: x * torch.bernoulli(x.detach().sigmoid()),
    "drop path": lambda x: x * x.new_empty(len(x), 1, 1).bernoulli_(0.5),
    "a number each": lambda x: x * torch.randint(999, (len(x),))[:, None, None],
    "layer drop": lambda x: x * torch.rand([]),
    "gamma": lambda x: x * torch.distributions.Gamma(x.detach().cos() + 1, 1).sample(),
    "classes": lambda x: x * x[:, 0].detach().exp().multinomial(1)[..., None],
    "with replacement": lambda x: x * x[:, 0].detach().exp().multinomial(6, True)[:, None],
    "attention": attend,
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_batch_the_row_and_padding_play_no_part(name):
    x = torch.randn(4, 7, 6, requires_grad=True)

    def run(rows, length):
        with block([IDS[k] for k in rows]):
            out = DRAWS[name](DRAWS[name](x[rows, :length]))[:, :3]
        return out, torch.autograd.grad(out.square().sum(), x)[0][rows]

    whole = run([0, 1, 2, 3], 7)
    for rows, length in (([2], 3), ([3, 0], 5), ([1, 0, 2], 7)):
        torch.testing.assert_close(run(rows, length), [each[rows] for each in whole])


@given(s.integers(0, 2**64 - 1), s.integers(0, 2**64 - 1), s.integers(0, 2**64 - 1))
def test_the_definition(seed, step, sample):
    def derived(key, use, offset):
        counter = (0, use << 28, offset % 2**32, offset >> 32)
        return int(sd.philox(2, key=(key % 2**32, key >> 32), counter=counter).view("u8")[0])

    with block([sample], step, seed):
        shared, own = torch.rand([]), F.dropout(torch.ones(1, 3, 9))
    assert shared == st.rand((), seed=derived(seed, 14, step))
    corner = st.Shard((2**29, 2**29), (0, 0))
    at = {"seed": derived(derived(seed, 14, step), 15, sample), "offset": 1, "shard": corner}
    assert torch.equal(own[0], st.dropout(torch.ones(3, 9), **at))


def test_samples_steps_and_calls_are_independent():
    draws = []
    for step in range(20):
        with block(range(50), step):
            draws += [torch.rand(50, 4, 5), torch.rand(50, 4, 5)]
    values = torch.stack(draws).view(20, 2, 50, 4, 5)
    assert stats.kstest(values.flatten(), "uniform").pvalue > 1e-3
    for axis in range(5):
        assert abs(((values - 0.5) * (values.roll(1, axis) - 0.5)).mean()) < 5 / 12 / 141


def test_another_axis_and_recurrent_layers():
    layer, lstm = nn.TransformerEncoderLayer(8, 2, 16, 0.3), nn.LSTM(8, 8, 2, dropout=0.5)
    x = torch.randn(5, 4, 8)
    with block(axis=1):
        whole = lstm(layer(x))[0]
    with block(IDS[1:3], axis=1):
        torch.testing.assert_close(lstm(layer(x[:, 1:3]))[0], whole[:, 1:3])


def layer(x):
    return F.dropout(attend(x).sin(), 0.4) * torch.rand([])


@pytest.mark.parametrize("way", recomputers.WAYS)
@pytest.mark.parametrize("function", [layer, torch.compile(layer, backend="aot_eager")])
def test_recomputation_after_several_micro_batches(way, function):
    x, dice = torch.randn(4, 3, 6, requires_grad=True), st.replay("portable", seed=1)

    def gradient(recompute):
        x.grad, loss = None, 0
        with dice:
            for rows in (slice(0, 2), slice(2, 4)):
                with dice.samples(IDS[rows], step=5):
                    loss += recompute(function, recompute(function, x[rows])).square().sum()
        loss.backward()
        return x.grad

    torch.testing.assert_close(gradient(recomputers.WAYS[way]), gradient(lambda f, x: f(x)))
    assert dice.offset == 0


def test_a_tensor_without_the_batch_names_its_module():
    model = nn.Sequential(nn.Flatten(0, 1), nn.Sequential(nn.Dropout()))
    with block(), pytest.raises(st.ReplayError, match=r"'1.0' \(Dropout\).*\[12, 2\].*4 samples"):
        model(torch.ones(4, 3, 2))


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: block([1, 1]), ValueError, "a different integer"),
        (lambda: block([]), ValueError, "ids is"),
        (lambda: block(torch.ones(2)), TypeError, "ids"),
        (lambda: block(step=-1), ValueError, "step is -1"),
        (lambda: st.replay("h100", 0).samples([1], step=0), ValueError, "portable"),
        (lambda: st.replay("portable", 0).follow(None), TypeError, "Trainer"),
    ],
)
def test_bad_arguments(make, error, words):
    with pytest.raises(error, match=words), make():
        pass
