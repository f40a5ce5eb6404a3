import functools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import oracles
import samedice.torch as st
import strategies
from oracles import assert_rounded, loss_and_grad

INF = math.inf


def composed(*args, **kwargs):
    """Forward mode makes the loss take the way that it takes on a device without kernels."""
    with forward_ad.dual_level():
        return st.cross_entropy(*args, **kwargs)


@pytest.fixture(params=[st.cross_entropy, composed], ids=["kernel", "composed"])
def loss_function(request):
    return request.param


def check(function, logits, target, upstream=None, **options):
    before = logits.clone()
    loss, grad = loss_and_grad(function, logits, target, upstream=upstream, **options)
    exact, exact_grad = loss_and_grad(
        oracles.cross_entropy, logits.double(), target, upstream=upstream, **options
    )
    assert loss.dtype == grad.dtype == logits.dtype
    assert_rounded(loss, exact, scale=1 + max([0, *exact[exact.isfinite()].abs().tolist()]))
    assert_rounded(grad, exact_grad, scale=1)
    oracles.assert_same_bits(logits, before)


@given(strategies.loss_cases())
def test_matches_float64_pytorch(loss_function, case):
    logits, target, options = case
    rows = logits.select(min(1, logits.dim() - 1), 0).shape
    upstream = torch.rand(rows if options["reduction"] == "none" else ()).to(logits.dtype)
    check(loss_function, logits, target, upstream, **options)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("logits", "target", "options"),
    [
        ([[1.0, 2, 3]], [-100], {}),
        ([[1.0, 2, 3]], [7], {"ignore_index": 7}),
        ([[1.0, 2, 3]], [0], {"weight": torch.tensor([0.0, 1, 1])}),
        ([[0, -INF, 1]], [0], {}),
        ([[0, -INF, 1]], [0], {"label_smoothing": 0.1}),
        ([[0, -INF, 1]], [1], {}),
        ([[-INF, -INF], [0, 1]], [0, 1], {}),
        ([[INF, 0], [0, 1]], [1, 1], {}),
        ([[0.0, -200]], [0], {"label_smoothing": 0.1}),
        (torch.zeros(0, 3), torch.zeros(0, dtype=torch.int64), {}),
    ],
)
def test_edge_cases_are_pytorchs(loss_function, logits, target, options, reduction):
    logits, target = torch.as_tensor(logits), torch.as_tensor(target)
    check(loss_function, logits, target, reduction=reduction, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize(
    "options",
    [{}, {"label_smoothing": 0.1, "z_loss": 1e-3}, {"logit_scale": 0.3}, {"softcap": 2.0}],
)
def test_long_rows_go_back_from_their_summaries(dtype, options):
    logits, target = (3 * torch.randn(8, 5003)).to(dtype), torch.randint(1, 5003, (8,))
    logits[:4, 0] = torch.tensor([-INF, INF, math.nan, math.nan])
    target[3:6] = torch.tensor([-100, 0, 5002])
    if "softcap" in options:
        logits[:4, 0] = 0
    upstream = torch.rand(8).to(dtype)
    saved = oracles.saved_tensors(
        lambda: st.cross_entropy(logits.clone().requires_grad_(), target, reduction="none")
    )
    assert [tuple(each.shape) for each in saved] == [(8, 5003), (8,), (8, 7)]
    _, grad = loss_and_grad(
        st.cross_entropy, logits, target, upstream=upstream, reduction="none", **options
    )
    logits[3] = 0  # PyTorch's gradient of an ignored row is not always 0
    _, exact = loss_and_grad(
        oracles.cross_entropy,
        logits.double(),
        target,
        upstream=upstream,
        reduction="none",
        **options,
    )
    assert_rounded(grad, exact, scale=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_streamed_gradient_of_odd_rows(dtype):
    logits, target = torch.randn(130, 50257).to(dtype), torch.randint(50257, (130,))
    check(st.cross_entropy, logits, target, reduction="sum", label_smoothing=0.1)


def test_a_divisor_turns_the_mean_of_nothing_into_0(loss_function):
    logits = torch.tensor([[1, math.nan, 3]])
    loss, grad = loss_and_grad(loss_function, logits, torch.tensor([-100]), divisor=1)
    assert loss == 0
    assert (grad == 0).all()


@pytest.mark.parametrize(
    ("shape", "smoothing"),
    [((20_000, 100), 0), ((70_000, 2), 0), ((1, 70_000), 0), ((1, 32_000), 0.1)],
)
def test_16_bit_sums_do_not_overflow(loss_function, shape, smoothing):
    logits, target = torch.zeros(shape, dtype=torch.float16), torch.zeros(shape[0]).long()
    loss = loss_function(logits, target, label_smoothing=smoothing)
    assert_rounded(loss, torch.tensor(math.log(shape[1])))


@pytest.mark.parametrize("index", [0, 2047, 2048, 50_000, 99_999])
def test_masked_classes(loss_function, index):
    logits = torch.full((1, 100_000), -INF)
    logits[0, index] = 10
    loss, grad = loss_and_grad(loss_function, logits, torch.tensor([index]))
    assert loss == 0
    assert (grad == 0).all()


def test_probability_0_cancels_a_masked_class(loss_function):
    loss, grad = loss_and_grad(loss_function, torch.tensor([-INF, 0]), torch.tensor([0.0, 1]))
    assert loss == 0
    assert (grad == 0).all()


@pytest.mark.parametrize("classes", [3, 7, 8, 9, 15, 17, 31, 33, 63, 65, 2047, 2049])
def test_soft_cap_does_not_revive_padding(classes):
    loss = st.cross_entropy(torch.zeros(1, classes), torch.tensor([0]), softcap=1)
    assert loss.item() == pytest.approx(math.log(classes), abs=1e-6)


@pytest.mark.parametrize("divisor", [4, torch.tensor(4), torch.tensor([4.0])])
def test_micro_batches_add_up(loss_function, divisor):
    batches = [torch.zeros(1, 2), torch.tensor([[0.0, 2]] * 3)]
    losses = [loss_function(x, torch.zeros(len(x)).long(), divisor=divisor) for x in batches]
    assert sum(losses).shape == ()
    assert sum(losses).item() == pytest.approx(1.768483, abs=1e-6)


@pytest.mark.parametrize("target", [-1, 3])
def test_bad_target(loss_function, target):
    with pytest.raises(IndexError, match=r"(?i)target"):
        loss_function(torch.zeros(1, 3), torch.tensor([target]))


def test_uint8_156_is_not_minus_100(loss_function):
    check(loss_function, torch.randn(2, 200), torch.tensor([156, 3], dtype=torch.uint8))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_row_may_have_a_target_of_shape_1(reduction):
    logits = torch.randn(5)
    loss = st.cross_entropy(logits, torch.tensor([2]), reduction=reduction)
    assert_rounded(loss, oracles.cross_entropy(logits, torch.tensor(2)))


def test_more_than_eight_dimensions():
    check(st.cross_entropy, torch.randn([2] * 9), torch.randint(2, [2] * 8))


def test_probabilities_weights_and_divisor_get_gradients():
    arguments = [torch.rand(shape).double() + 0.1 for shape in [(4, 5), (4, 5), (5,), ()]]
    arguments = [tensor.requires_grad_() for tensor in arguments]

    def gradients(function):
        loss = function(*arguments[:3], divisor=arguments[3], label_smoothing=0.1)
        return torch.autograd.grad(loss, arguments)

    torch.testing.assert_close(gradients(st.cross_entropy), gradients(oracles.cross_entropy))


def test_keeps_only_its_arguments():
    logits, target = torch.randn(8, 100, requires_grad=True), torch.randint(100, (8,))
    saved = oracles.saved_tensors(lambda: st.cross_entropy(logits, target))
    assert [t.data_ptr() for t in saved] == [logits.data_ptr(), target.data_ptr()]


@pytest.mark.parametrize("classes", [10, 300, 1000])
def test_a_rows_gradient_has_the_same_bits_in_any_batch_and_under_hooks(classes):
    logits, target = torch.randn(30_000 if classes == 10 else 1000, classes), torch.arange(30_000)

    def first_rows(count):
        function = functools.partial(st.cross_entropy, reduction="sum")
        some = logits[:count], target[:count] % classes
        return loss_and_grad(function, *some, upstream=torch.tensor(0.3))[1][:3]

    with torch.autograd.graph.save_on_cpu():
        hooked = first_rows(3)
    for other in (first_rows(len(logits)), hooked):
        oracles.assert_same_bits(other, first_rows(3))


@pytest.mark.parametrize("upstream", [1, -0.3, 0, INF, math.nan])
def test_every_backward_pass_gives_its_own_gradient(upstream):
    logits, target = torch.randn(3, 5, requires_grad=True), torch.tensor([1, -100, 4])
    loss = st.cross_entropy(logits, target)
    first, second = (
        torch.autograd.grad(loss, logits, torch.tensor(float(upstream)), retain_graph=True)[0]
        for _ in range(2)
    )
    assert first.data_ptr() != second.data_ptr()
    torch.testing.assert_close(first, second, equal_nan=True)
    assert not first[1].any()
    if math.isfinite(upstream):
        exact = loss_and_grad(oracles.cross_entropy, logits.double(), target)[1]
        assert_rounded(first, exact * upstream, scale=1)


def test_logits_stay_intact_for_an_earlier_operator():
    def loss(a, **options):
        return st.cross_entropy(a.softmax(1), torch.tensor([0]), **options)

    a = torch.tensor([[1.0, 2, 3]])
    expected = [-0.094664, -0.002216, 0.096880]
    assert loss_and_grad(loss, a)[1][0].tolist() == pytest.approx(expected, abs=1e-6)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss_and_grad(loss, a, inplace_backward=True)


@pytest.mark.parametrize("classes", [None, 50, 45])
@pytest.mark.parametrize("shape", [(4, 50), (4, 50, 3)])
def test_inplace_backward_reuses_the_logits_but_never_a_leaf(classes, shape):
    x, target = torch.randn(shape, requires_grad=True), torch.randint(45, (4, *shape[2:]))
    expected = loss_and_grad(lambda x: oracles.cross_entropy(x[:, :classes], target), x.double())[1]
    for logits in (x * 1, x, x.view(shape)):
        loss = st.cross_entropy(logits, target, inplace_backward=True, num_classes=classes)
        grad = torch.autograd.grad(loss, logits)[0]
        assert_rounded(grad, expected)
        assert (grad.data_ptr() == logits.data_ptr()) == (logits.data_ptr() != x.data_ptr())


def test_inplace_backward_is_refused_where_it_cannot_work():
    logits, weight = torch.randn(2, 3, requires_grad=True) * 1, torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="inplace_backward is True"):
        st.cross_entropy(logits, torch.tensor([0, 1]), weight, inplace_backward=True)


def test_logits_changed_before_backward_are_noticed():
    logits = torch.randn(2, 3, requires_grad=True) * 1
    loss = st.cross_entropy(logits, torch.tensor([0, 1]))
    logits.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autocast_gives_a_float32_loss(loss_function):
    logits, target = torch.randn(9, 300).bfloat16(), torch.randint(300, (9,))
    with torch.autocast("cpu"):
        loss, grad = loss_and_grad(loss_function, logits, target)
    exact, exact_grad = loss_and_grad(oracles.cross_entropy, logits.double(), target)
    assert (loss.dtype, grad.dtype) == (torch.float32, torch.bfloat16)
    assert_rounded(loss, exact)
    assert_rounded(grad, exact_grad)


def test_probabilities_promote_the_result():
    logits, target = torch.randn(3, 4).bfloat16(), torch.rand(3, 4)
    assert st.cross_entropy(logits, target).dtype == F.cross_entropy(logits, target).dtype


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(mode):
    logits, target = torch.randn(4, 9, requires_grad=True), torch.randint(9, (4,))
    with mode():
        loss = st.cross_entropy(logits * 1, target)
        assert_rounded(loss, oracles.cross_entropy(logits, target))
    assert not loss.requires_grad


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    logits, target = torch.randn(4, 9, requires_grad=True), torch.randint(9, (4,))
    checkpoint(st.cross_entropy, logits, target, use_reentrant=reentrant).backward()
    assert_rounded(logits.grad, loss_and_grad(oracles.cross_entropy, logits.double(), target)[1])


def test_module_and_positional_arguments_are_pytorchs():
    logits, target, weight = torch.randn(6, 5), torch.randint(5, (6,)), torch.rand(5)
    arguments = (weight, None, 2, None, "sum", 0.1)
    ours, theirs = st.CrossEntropyLoss(*arguments), nn.CrossEntropyLoss(*arguments)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(logits, target), theirs(logits, target))
    torch.testing.assert_close(st.cross_entropy(logits, target, *arguments), theirs(logits, target))
    with pytest.warns(UserWarning, match="deprecated"):
        assert st.cross_entropy(logits, target, reduce=False).shape == (6,)

    extras = {"z_loss": 0.1, "softcap": 3.0, "logit_scale": 2.0}
    loss = st.CrossEntropyLoss(**extras)(logits, target, divisor=5)
    assert_rounded(loss, oracles.cross_entropy(logits, target, divisor=5, **extras))


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("input", {"input": torch.zeros(2, 3).long()}, TypeError),
        ("input", {"input": torch.zeros(())}, ValueError),
        ("target", {"target": [0, 1]}, TypeError),
        ("target", {"target": torch.zeros(3).long()}, ValueError),
        ("target", {"target": torch.zeros(2)}, ValueError),
        ("target", {"target": torch.zeros(2).bool()}, TypeError),
        ("target", {"target": torch.zeros(2, device="meta").long()}, ValueError),
        ("weight", {"weight": torch.ones(2)}, ValueError),
        ("weight", {"weight": torch.ones(3).long()}, TypeError),
        ("ignore_index", {"target": torch.zeros(2, 3), "ignore_index": 0}, ValueError),
        ("reduction", {"reduction": "max"}, ValueError),
        ("label_smoothing", {"label_smoothing": 1.1}, ValueError),
        ("z_loss", {"z_loss": math.nan}, ValueError),
        ("softcap", {"softcap": -1}, ValueError),
        ("logit_scale", {"logit_scale": None}, TypeError),
        ("divisor", {"divisor": 0}, ValueError),
        ("divisor", {"divisor": torch.tensor(0)}, ValueError),
        ("divisor", {"divisor": torch.ones(2)}, ValueError),
    ],
)
def test_bad_argument_is_named(name, arguments, error):
    with pytest.raises(error, match=name):
        st.cross_entropy(
            **{"input": torch.zeros(2, 3), "target": torch.tensor([0, 1]), **arguments}
        )
