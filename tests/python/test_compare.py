"""What record and compare make of all kinds of modules and faults."""

import collections
import copy
import dataclasses
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import samedice.torch as st
from porting import ScaledGradient, high_gradient, running
from samedice import _progress

X = st.randn(6, 16, seed=1)


class Code(nn.Module):
    """Runs `code(self, ...)`."""

    def __init__(self, code, **children):
        super().__init__()
        self.code = code
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, *args):
        return self.code(self, *args)


def linear():
    return nn.Linear(16, 16)


def mlp():
    layers = {"a": linear(), "act": nn.GELU(), "drop": nn.Dropout(0.2), "b": linear()}
    return nn.Sequential(collections.OrderedDict(layers))


def step(model, x=X):
    return model(x.to(next(model.parameters()).dtype)).square().mean()


def cause(report):
    return report.first and (report.first.module, report.first.kind)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reference.safetensors"


@pytest.fixture
def recorded(path):
    """Records a model. The result compares it, and returns the first difference's cause."""

    def record(model, step=step, **options):
        st.record(model, step, path, **options)
        return lambda other=model, step=step, **more: cause(st.compare(other, step, path, **more))

    return record


def replacing(name, function):
    return lambda model: running(model.get_submodule(name), function)


def unsteady(original, x, own=np.random.default_rng(0)):  # noqa: B008
    return original(x) + 1e-3 * torch.from_numpy(own.normal(size=x.shape)).float()


def one_element_off(original, x):
    out = original(x).clone()
    out[-1, -1] += 0.01
    return out


@pytest.mark.parametrize(
    ("fault", "module", "kind", "words"),
    [
        (lambda m: m.b.bias.data[3].add_(0.01), "b", "weights", "bias is off"),
        (lambda m: m.eval(), "drop", "draw", "training is False, and True in the reference"),
        (lambda m: setattr(m.drop, "p", 0.3), "drop", "forward", "p is 0.3, and 0.2"),
        (replacing("drop", lambda f, x: f(x.T.contiguous()).T), "drop", "draw", "[16, 6]"),
        (replacing("drop", lambda f, x: x * f(torch.ones(16))), "drop", "draw", "another shape"),
        (replacing("act", lambda f, x: (torch.manual_seed(5), f(x))[1]), "act", "draw", "[5, 0]"),
        (replacing("act", lambda f, x: f(x).log()), "act", "forward", "the first NaN"),
        (replacing("act", lambda f, x: f(x) / (x > 0)), "act", "forward", "finite in only one"),
        (replacing("act", lambda f, x: f(x).half().float()), "act", "forward", "is off by"),
        (replacing("act", lambda f, x: f(x) * 1.00001), "act", "forward", "0.001% too large"),
        (replacing("act", unsteady), "act", "forward", "is off by"),
        (replacing("act", one_element_off), "act", "forward", "is off by"),
        (replacing("b", lambda f, x: f(x)[:, :8]), "b", "forward", "is float32 [6, 8]"),
        (replacing("act", lambda f, x: f(x).detach()), "act", "backward", "is missing"),
        (lambda m: m.a.weight.requires_grad_(False), "a", "backward", "frozen"),
        (
            replacing("act", lambda f, x: f(ScaledGradient.apply(x, torch.nan))),
            *("act", "backward", "the first NaN"),
        ),
        (
            lambda m: m.b.register_full_backward_hook(lambda _, into, out: (into[0] * 0.99,)),
            *("b", "backward", "gradient of argument input"),
        ),
        (lambda m: m.a.register_forward_hook(lambda *call: -call[2]), "a", "forward", "output"),
    ],
)
def test_causes(path, fault, module, kind, words):
    st.record(model := mlp(), step, path)
    fault(model)
    report = st.compare(model, step, path)
    assert cause(report) == (module, kind)
    assert words in str(report)


def test_the_step_itself(recorded):
    model = mlp()
    compare = recorded(model)
    assert compare() is None
    assert compare(step=lambda m: step(m, X.flip(0))) == ("", "input")
    assert compare(step=lambda m: step(m, X.view(2, 3, 16))) == ("", "input")
    assert compare(step=lambda m: step(m) * 1.001) == ("", "forward")
    assert compare(step=lambda m: step(m) + 0 * torch.rand(())) == ("", "draw")


def test_a_draw_of_another_shape_with_the_same_numbers_is_no_difference(recorded):
    compare = recorded(model := mlp())
    running(model.drop, lambda f, x: f(x.flatten()).view_as(x))
    assert compare() is None


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (lambda m, x: m.b(m.a(x).sigmoid()) + x, "forward"),
        (lambda m, x: m.b(m.a(x).tanh()) - x, "forward"),
        (lambda m, x: m.b(ScaledGradient.apply(m.a(x).tanh(), 1.01)) + x, "backward"),
        (lambda m, x: m.b(m.a(x).tanh()) + x.detach(), "backward"),
        (lambda m, x: m.b(functional.dropout(m.a(x).tanh())) + x, "draw"),
        (lambda m, x: m.b(x.tanh()) + x, "forward"),
    ],
)
def test_code_between_modules_is_blamed_on_the_module_around_it(recorded, code, kind):
    block = Code(lambda m, x: m.b(m.a(x).tanh()) + x, a=linear(), b=linear())
    compare = recorded(nn.Sequential(linear(), block))
    block.code = code
    assert compare() == ("1", kind)


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass(frozen=True)
class Box:
    content: dict


def test_nested_results_and_a_list_that_a_module_adds_to(recorded):
    def outer(m, x):
        seen = [m.a(x)]
        content = m.inner(seen, "a word").content
        return content["pair"].low * content["pair"].high[0] + seen[1] + content["index"][:, None]

    def inner(m, seen, _):
        seen.append(seen[0].sin())
        return Box({"pair": Pair(seen[0].exp(), [seen[0] * m.k]), "index": m.pick(seen[0], 1)})

    model = Code(outer, a=linear(), inner=Code(inner, k=2, pick=torch.argmax))
    compare = recorded(model)
    assert compare(copy.deepcopy(model).double()) is None
    model.inner.k = 3
    assert compare() == ("inner", "forward")
    model.inner.k, model.inner.pick = 2, torch.argmin
    assert compare() == ("inner", "forward")


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_the_second_call_of_a_shared_module(path, reentrant):
    def twice(m, x):
        return m.shared(m.shared(x))

    def code(m, x):
        return (
            twice(m, m.a(x)) if m.how is None else checkpoint(twice, m, m.a(x), use_reentrant=m.how)
        )

    model = Code(code, a=linear(), shared=mlp(), how=None)
    st.record(model, step, path)
    model.how = reentrant
    assert st.compare(model, step, path).first is None
    high_gradient(model.shared.act)
    assert [each.tensor for each in st.compare(model.bfloat16(), step, path).differences] == [
        "gradient of argument input of 'shared.act' (call 2)",
        "gradient of argument input of 'shared.act'",
    ]


def test_work_in_place_whose_result_is_not_used(recorded):
    def in_place(m, x):
        m.act(y := m.a(x))
        return m.b(y)

    model = Code(lambda m, x: m.b(m.act(m.a(x))), a=linear(), act=nn.ReLU(), b=linear())
    compare = recorded(model)
    model.code, model.act.inplace = in_place, True
    assert compare() is None
    assert recorded(model)(copy.deepcopy(model).bfloat16()) is None
    model.act.inplace = False
    assert compare() == ("", "forward")


def test_a_residual_network(recorded):
    def residual(m, x):
        out = m.norm(m.conv(x))
        out += x
        return m.relu(out)

    conv, relu = nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(inplace=True)
    block = Code(residual, conv=conv, norm=nn.BatchNorm2d(8), relu=relu)
    head = nn.MaxPool2d(2), nn.Dropout2d(0.2), nn.Flatten(), nn.Linear(128, 2)
    model, images = nn.Sequential(nn.Conv2d(3, 8, 1), block, *head), torch.randn(4, 3, 8, 8)
    compare = recorded(model, lambda m: step(m, images))
    assert (
        compare(copy.deepcopy(model).to(torch.bfloat16, memory_format=torch.channels_last)) is None
    )
    block.norm.momentum = 0.01  # which changes no result of this step
    assert compare() == ("1.norm", "forward")
    block.norm.running_var[0] = 2
    assert compare() == ("1.norm", "weights")


def test_masks_of_minus_infinity_or_the_lowest_number(recorded):
    def masked(m, x):
        hidden = torch.ones(6, 16, dtype=torch.bool).triu(m.diagonal)
        return m.softmax(m.a(x).masked_fill(hidden, m.low(x.dtype)))

    model = Code(masked, a=linear(), softmax=nn.Softmax(-1), diagonal=1, low=lambda _: -torch.inf)
    compare = recorded(model)
    model.low = lambda dtype: torch.finfo(dtype).min
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        assert compare(copy.deepcopy(model).to(dtype)) is None
    model.diagonal = 2
    assert compare() == ("", "forward")


def test_pytorchs_own_attention_and_lstm(recorded):
    layer, lstm = nn.TransformerEncoderLayer(16, 2, 32), nn.LSTM(16, 16, 2, dropout=0.2)
    model = Code(lambda m, x: m.lstm(m.layer(x))[0], layer=layer, lstm=lstm)
    compare = recorded(model.double())
    assert compare(model.float()) is None
    layer.self_attn.dropout = 0.0
    assert compare() == ("layer.self_attn", "draw")


def test_probabilities_stay_valid(recorded):
    model = nn.Sequential(linear(), nn.Sigmoid())

    def saturated(m):
        return functional.binary_cross_entropy(m(40 * X), (X > 0).float())

    assert recorded(model, saturated)() is None


def test_a_step_that_takes_a_gradient_itself(recorded):
    def penalty(model):
        x = X.clone().requires_grad_()
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum()

    compare = recorded(model := mlp(), penalty)
    assert compare() is None
    high_gradient(model.act)
    assert compare() == ("", "forward")


def test_one_element_of_a_large_weight(recorded):
    compare = recorded(model := nn.Sequential(nn.Linear(16, 3000)))
    model[0].weight.data[1234, 5] += 0.01
    assert compare() == ("0", "weights")


def test_an_epsilon_that_large_activations_hide(recorded):
    compare = recorded(model := nn.Sequential(nn.LayerNorm(16)), lambda m: step(m, 1e3 * X))
    model[0].eps = 1e-6
    assert compare() == ("0", "forward")


def test_renamed_modules_and_those_that_one_side_has(path):
    st.record(model := mlp(), step, path)
    inner = nn.Sequential(collections.OrderedDict(first=model.a, act=model.act, b=nn.Identity()))
    inner.b = nn.Sequential(nn.Dropout(0.2), model.b)
    ported, names = nn.Sequential(inner), {"": "0", "a": "0.first", "b": "0.b.1"}
    for each in (names, {new: old for old, new in names.items()}):
        report = st.compare(ported, step, path, names=each)
        assert report.first is None
        assert (report.only_in_reference, report.only_in_run) == (["drop"], ["", "0.b", "0.b.0"])
    high_gradient(model.b)
    assert cause(st.compare(ported, step, path, names=names)) == ("0.b.1", "backward")
    with pytest.raises(ValueError, match=r"names maps 'a' to 'z'.*the model has no such"):
        st.compare(ported, step, path, names={"a": "z"})


def test_a_gpus_profile(recorded):
    compare = recorded(mlp(), profile="h100", seed=7)
    assert compare() is None
    assert compare(profile="h100") is None
    with pytest.raises(ValueError, match="must be the recording's, h100@"):
        compare(profile="a100")


def test_reduced_precision_in_products_is_allowed_for(path):
    st.record(model := mlp(), step, path)
    torch.backends.mkldnn.matmul.fp32_precision, was = (
        "bf16",
        torch.backends.mkldnn.matmul.fp32_precision,
    )
    try:
        report = st.compare(model, step, path)
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = was
    assert (report.first, report.run["precision"]) == (None, "bfloat16")


def test_max_bytes_keeps_samples_and_says_so(path):
    model, x = mlp(), torch.randn(2000, 16)
    st.record(model, lambda m: step(m, x), path, max_bytes=200_000)
    assert 50_000 < path.stat().st_size <= 200_000
    report = st.compare(model.bfloat16(), lambda m: step(m, x), path)
    assert report.first is None
    assert "tensors were sampled" in str(report)
    high_gradient(model.act)
    assert cause(st.compare(model, lambda m: step(m, x), path)) == ("act", "backward")
    running(model.a, lambda f, x: f(x).index_put((torch.tensor(7),) * 2, x.new_tensor(torch.nan)))
    assert cause(st.compare(model, lambda m: step(m, x), path)) == ("a", "forward")


def test_the_report_admits_what_it_could_not_check(path):
    model = mlp().requires_grad_(False)
    running(model.act, lambda f, x: x.log())
    st.record(model, step, path)
    assert [each.split(".")[0] for each in st.compare(model, step, path).notes] == [
        "Both runs have NaN, first in output of 'act'",
        "No gradients were compared",
    ]


@pytest.mark.parametrize("error", [None, KeyboardInterrupt, "in backward"])
@pytest.mark.parametrize("function", [st.record, st.compare])
def test_everything_is_left_as_it_was(path, function, error):
    table = nn.Embedding(6, 16, max_norm=1.0)  # which changes its weight in forward
    model = Code(lambda m, x: m.mlp(m.norm(x + m.table(torch.arange(6)))), table=table, mlp=mlp())
    model.norm, model.mlp.a.weight.grad = nn.BatchNorm1d(16), torch.ones(16, 16)
    model.norm.register_forward_hook(lambda *_: None)
    outside, generator = X.clone().requires_grad_(), torch.Generator().manual_seed(1)

    def unruly(model, error=error):
        noise = torch.rand((), generator=generator) + random.random() + np.random.rand()  # noqa: NPY002
        model.norm.running_mean = model.norm.running_mean + 1
        model.mlp.register_forward_pre_hook(lambda *_: None)
        loss = model(outside * noise).square().mean()
        if error is KeyboardInterrupt:
            raise error
        return ScaledGradient.apply(loss, error or 1)

    def state():
        tensors = [*model.state_dict().values(), torch.get_rng_state(), generator.get_state()]
        gradients = [each.grad for each in (outside, *model.parameters())]
        return (
            [each if each is None else each.tolist() for each in (*tensors, *gradients)],
            [repr(vars(each)) for each in model.modules()],
            (random.getstate(), repr(np.random.get_state(legacy=False)), nn.Module.__call__),  # noqa: NPY002
        )

    before = state()
    st.record(model, lambda m: unruly(m, None), path)
    content = path.read_bytes()
    if error:
        with pytest.raises((KeyboardInterrupt, TypeError)):
            function(model, unruly, path)
        assert path.read_bytes() == content
    else:
        assert getattr(function(model, unruly, path), "first", None) is None
    assert state() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": step}, "model is a function"),
        ({"model": nn.LazyLinear(3)}, "'weight', which is lazy"),
        ({"step": X}, "step is a Tensor"),
        ({"step": lambda m: m(X)}, r"step returned torch.float32 \[6, 16\]"),
        ({"step": lambda m: X.sum()}, "did not use the model"),
        ({"step": lambda m, rows=iter(X): step(m, next(rows))}, "the same batch each time"),  # noqa: B008
        ({"path": 3}, "path is 3"),
        ({"path": "no/such/folder"}, "a folder that exists"),
        ({"seed": 0.5}, "seed is 0.5"),
        ({"profile": "h101"}, "h101"),
        ({"max_bytes": 0}, "max_bytes is 0"),
        ({"max_bytes": 500}, "max_bytes is 500; this step needs"),
        ({"unsupported": "ignore"}, "unsupported is 'ignore'"),
    ],
)
def test_bad_arguments_write_nothing(path, changes, words):
    with pytest.raises((TypeError, ValueError), match=words):
        st.record(**{"model": mlp(), "step": step, "path": path, **changes})
    assert list(path.parent.iterdir()) == []


def test_long_work_shows_progress(path, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_PATIENCE", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    st.record(model := mlp(), step, path)
    st.compare(model, step, path)
    shown = capsys.readouterr().err
    assert "recording [###" in shown
    assert "comparing [###" in shown


LAYERS = [linear, nn.SiLU, nn.Tanh, nn.PReLU, nn.Dropout, lambda: nn.LayerNorm(16)]


@settings(max_examples=10)
@given(
    some.lists(some.sampled_from(LAYERS), min_size=1, max_size=4),
    some.permutations([torch.float64, torch.float32, torch.float16, torch.bfloat16]),
    some.integers(0, 1 << 32),
)
def test_any_stack_in_any_two_types(tmp_path_factory, layers, dtypes, seed):
    torch.manual_seed(seed)
    model, path = (
        nn.Sequential(linear(), *(each() for each in layers)),
        tmp_path_factory.mktemp("p") / "r",
    )

    def weighted(model):  # a sum whose terms cancel
        return (model(X.to(model[0].weight.dtype)).float() * X.flip(1)).sum()

    st.record(copy.deepcopy(model).to(dtypes[0]), weighted, path, seed=seed)
    assert st.compare(model.to(dtypes[1]), weighted, path).first is None
    wrong = seed % len(model)
    running(model[wrong], lambda f, x: 1.2 * f(x))
    assert cause(st.compare(model, weighted, path)) == (str(wrong), "forward")
