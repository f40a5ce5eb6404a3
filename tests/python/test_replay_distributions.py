"""Under a portable replay, every random operator of PyTorch draws from the replay."""

import inspect
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import distributions as D
from torch import nn
from torch.nn.attention.bias import causal_lower_right

import samedice.torch as st

COUNT = 100_000
_ACCELERATOR = "only an accelerator has this kernel; a replay takes the public function above it"
NOT_REPLAYED = {
    "cudnn": _ACCELERATOR,
    "miopen": _ACCELERATOR,
    "mps": _ACCELERATOR,
    "triton": _ACCELERATOR,
    "overrideable": _ACCELERATOR,
    "efficient_attention": _ACCELERATOR,
    "mem_eff": _ACCELERATOR,
    "flash_attention": "as those; its CPU form has no dropout",
    "_fused_sdp_choice": "it draws nothing",
    "_nested_tensor_softmax": "it draws nothing",
    "philox_rand": "it is given its seed and offset",
}


def seeded_operators():
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace in ("aten", "rngprims") and not any(word in name for word in NOT_REPLAYED):
            operator = getattr(
                getattr(getattr(torch.ops, namespace), packet), overload or "default"
            )
            if torch.Tag.nondeterministic_seeded in operator.tags:
                yield operator


def arguments_for(operator):
    name, packed = operator.name(), operator.name().endswith(".data")
    gates = {"lstm": 16, "gru": 12}.get(operator.overloadpacket.__name__, 4)
    recurrent = any(each.name == "hx" for each in operator._schema.arguments)
    shape = (4, 4) if packed or not (recurrent or "dropout" in name) else (4, 4, 4)
    state = torch.zeros(2, 4, 4)
    numbers = {
        **dict.fromkeys(("p", "dropout", "dropout_p", "mean", "std"), 0.5),
        **dict.fromkeys(("train", "training", "has_biases"), True),
        **dict.fromkeys(("bidirectional", "batch_first"), False),
        **dict.fromkeys(("high", "to", "n"), 99),
        **dict.fromkeys(("low", "from", "num_samples", "num_layers"), 2),
        "size": [4, 4],
        "generator": None,
        "names": None,
        "batch_sizes": torch.tensor([4]),
        "hx": [state, state] if gates == 16 else state,
        "params": [torch.ones(gates, 4) / 9, torch.ones(gates, 4), *torch.ones(2, gates)] * 2,
    }
    special = {"out1": torch.empty(0, dtype=torch.uint8 if "fused" in name else torch.bool)}
    special |= {"high": torch.tensor(99), "count": torch.full(shape, 99.0)}
    if "multinomial" in name:
        special["out"] = torch.empty(0, dtype=torch.int64)
    positional, named = [], {}
    for each in operator._schema.arguments:
        if str(each.type) == "Tensor" and each.name not in ("hx", "batch_sizes"):
            usual = torch.empty(0) if each.is_out else torch.linspace(0.1, 0.9, 4).expand(shape)
            value = special.get(each.name, usual.clone() * (-1 if "rrelu" in name else 1))
        elif each.name in numbers or not each.has_default_value():
            value = numbers[each.name]
        else:
            value = each.default_value
        named.update({each.name: value}) if each.kwarg_only else positional.append(value)
    return positional, named


def under(profile, seed, function):
    torch.manual_seed(np.random.default_rng().integers(1 << 30))
    with st.replay(profile, seed):
        state = torch.default_generator.get_state()
        result = function()
        assert torch.equal(state, torch.default_generator.get_state())
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("operator", seeded_operators(), ids=str)
def test_every_operator(operator):
    def call():
        positional, named = arguments_for(operator)
        return operator(*positional, **named)

    first = under("portable", 1, call)
    assert torch.equal(first, under("portable", 1, call))
    assert not torch.equal(first, under("portable", 2, call))


def distribution(kind, dtype):
    half, eye = torch.full((3,), 0.4, dtype=dtype), torch.eye(3, dtype=dtype)
    normal = D.Normal(half, half)
    special = {
        "low": half,
        "high": half + 1,
        "total_count": 40,
        "dim": 3,
        "df": half + 4,
        "cov_factor": eye,
        "covariance_matrix": eye,
        "base_distribution": normal,
        "transforms": [D.ExpTransform()],
        "reinterpreted_batch_ndims": 1,
        "mixture_distribution": D.Categorical(half),
        "component_distribution": normal,
        "probs": half,
        "temperature": half[0],
    }
    parameters = inspect.signature(kind).parameters.values()
    wanted = [p.name for p in parameters if p.default is p.empty or p.name in special]
    return kind(**{name: special.get(name, half) for name in wanted})


KINDS = [each for each in vars(D).values() if inspect.isclass(each)]
KINDS = [k for k in KINDS if issubclass(k, D.Distribution)]


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize(
    "kind", sorted(set(KINDS) - {D.Distribution, D.ExponentialFamily}, key=str)
)
def test_every_distribution_in_both_types(kind):
    def sample(dtype, seed):
        return under("portable", seed, lambda: distribution(kind, dtype).sample((20,))).double()

    single = sample(torch.float32, 1)
    # Far in a tail, PyTorch's own formula can magnify the rounding of a uniform number.
    assert (~single.isclose(sample(torch.float64, 1), rtol=2e-3, atol=1e-4)).sum() <= 1
    assert not torch.equal(single, sample(torch.float32, 2))


def full(value):
    return torch.full((COUNT,), value, dtype=torch.float64)


FILLS = [
    (lambda: full(0).cauchy_(1, 2), stats.cauchy(1, 2)),
    (lambda: full(0).log_normal_(1, 0.5), stats.lognorm(0.5, scale=math.e)),
    (lambda: full(0).long().geometric_(0.05), stats.geom(0.05)),
    (lambda: -F.rrelu(full(-1), 0.1, 0.4, True), stats.uniform(0.1, 0.3)),
    (lambda: nn.init.trunc_normal_(full(0), 0, 1, -1, 2), stats.truncnorm(-1, 2)),
]
OTHERS = [
    *((lambda a=a: D.Gamma(full(a), 1).sample(), stats.gamma(a)) for a in (0.05, 1, 4.5, 1e6)),
    (lambda: D.Beta(full(0.4), full(2)).sample(), stats.beta(0.4, 2)),
    *((lambda r=r: torch.poisson(full(r)), stats.poisson(r)) for r in (0.3, 9.99, 10, 47, 1e6)),
    *(
        (lambda n=n, p=p: torch.binomial(full(n), full(p)), stats.binom(n, p))
        for n, p in ((1, 0.3), (19, 0.5), (20, 0.5), (1e9, 1e-9), (300, 0.9), (1e7, 0.4))
    ),
]


@pytest.mark.parametrize(
    ("profile", "draw", "law"),
    [*(("portable", *each) for each in FILLS + OTHERS), *(("h100", *each) for each in FILLS)],
)
def test_a_stream_has_its_distribution(profile, draw, law):
    values = under(profile, 7, draw).numpy()
    if hasattr(law, "pdf"):
        assert stats.kstest(values, law.cdf).pvalue > 1e-3
    else:
        edges = np.unique(law.ppf(np.linspace(0.0005, 0.9995, 300)))
        edges = edges[law.sf(edges) > 1e-9]
        counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
        assert stats.chisquare(counts, COUNT * np.diff([0, *law.cdf(edges), 1])).pvalue > 1e-3


def test_the_ends_of_the_parameters():
    with st.replay("portable", seed=0):
        assert torch.poisson(torch.zeros(9)).tolist() == [0] * 9
        ends = torch.binomial(torch.tensor([7.0, 7, 0]), torch.tensor([0.0, 1, 0.5]))
        assert ends.tolist() == [0, 7, 0]
        assert D.Gamma(1e-30, 1.0).sample() == torch.finfo().tiny
        with pytest.raises(ValueError, match="the rate holds -1"):
            torch.poisson(-torch.ones(3))


def test_a_gpus_composite_draws():
    x, at = torch.randn(5, 9), {"seed": 3, "profile": "h100@2.16"}
    with st.replay("h100@2.16", seed=3) as dice:
        found = [F.gumbel_softmax(x), F.alpha_dropout(x, 0.3, True), F.rrelu(x, 0.1, 0.4, True)]
        with pytest.raises(st.ReplayError, match=r"_sample_dirichlet.*replay\('portable'\)"):
            D.Beta(1.0, 1.0).sample()
    kept = st.bernoulli(x, 0.7, offset=4, **at)
    a = (0.7 * (1.7580993408473766**2 * 0.3 + 1)) ** -0.5
    expected = [
        (x - st.exponential(5, 9, **at).log()).softmax(-1),
        x * kept * a + (kept - 0.7) * 1.7580993408473766 * a,
        torch.where(x > 0, x, x * (0.1 + 0.3 * st.rand(5, 9, offset=8, **at))),
    ]
    torch.testing.assert_close(found, expected)
    assert dice.offset == 12


@pytest.mark.parametrize("profile", ["portable", "h100"])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("form", ["time first", "batch first", "packed"])
def test_the_dropout_between_recurrent_layers(kind, form, profile):
    options = {"bidirectional": True, "batch_first": form == "batch first"}
    whole, layers = kind(6, 3, 2, dropout=0.4, **options), [kind(6, 3, **options) for _ in "ab"]
    for k, layer in enumerate(layers):
        for name, _ in list(layer.named_parameters()):
            setattr(layer, name, getattr(whole, name.replace("l0", f"l{k}")))
    x = torch.randn(5, 4, 6)
    x = nn.utils.rnn.pack_padded_sequence(x, [5, 3, 3, 1]) if form == "packed" else x

    with torch.backends.cudnn.flags(enabled=False), st.replay(profile, seed=1) as dice:
        out, final = whole(x)
    between, _ = layers[0](x)
    swap = (0, 1) if form == "batch first" and profile == "h100" else (0, 0)
    values = (between.data if form == "packed" else between).transpose(*swap).contiguous()
    values = st.dropout(values, 0.4, seed=1, profile=dice.profile).transpose(*swap)
    expected, last = layers[1](between._replace(data=values) if form == "packed" else values)

    def results(out, final):
        out = out.data if form == "packed" else out
        final = final[1] if kind is nn.LSTM else final
        return out, final[-2:], torch.autograd.grad(out.sum(), list(whole.parameters()))

    torch.testing.assert_close(results(out, final), results(expected, last))


def test_a_draw_inside_a_custom_function():
    class Noisy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + torch.randn_like(x))
        backward = staticmethod(lambda ctx, grad: grad * torch.rand_like(grad))

    x = torch.zeros(4, requires_grad=True)
    with st.replay("portable", seed=0):
        out = Noisy.apply(x)
    out.sum().backward()
    assert torch.equal(out, st.randn(4, seed=0))
    assert torch.equal(x.grad, st.rand(4, seed=0, offset=1))


def test_a_causal_bias_can_be_made_inside_and_after_a_block():
    with st.replay("portable", seed=0):
        inside = causal_lower_right(3, 5)
    assert str(inside) == str(causal_lower_right(3, 5))
