"""A split vocabulary, DTensors, DDP and FSDP2. Each `on_rank_*` function runs in every process."""

import copy
import functools
import itertools
import random

import pytest
import torch
from torch import distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import linear_oracles as exact
import oracles
import samedice.torch as st
from linear_oracles import TOLERANCE, assert_near, evaluate, layer
from ranks import Ranks

pytestmark = pytest.mark.slow

EVERYTHING = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 5.0, "logit_scale": 0.7}


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    pools = {size: Ranks(size, tmp_path_factory.mktemp("ranks")) for size in (2, 3, 4)}
    yield pools
    for pool in pools.values():
        pool.stop()


@pytest.fixture(params=[2, 3])
def ranks(request, pools):
    return pools[request.param]


def own_slice(widths):
    first = sum(widths[: dist.get_rank()])
    return slice(first, first + widths[dist.get_rank()])


def check_split(pick, group):
    widths = [pick([0, 1, 3, 300]) for _ in range(dist.get_world_size())]
    widths[pick(range(len(widths)))] += 2
    own, columns = own_slice(widths), sum(widths)
    classes = pick([columns, columns, columns - 1, columns // 2])
    dtype = pick([torch.float32, torch.float64, torch.bfloat16])
    h, w, b, target = layer(pick([(5,), (2, 6), (40,), (0,)]), columns, 4, dtype)
    h, w, b = (each.round() for each in (h, w, b))
    target = target.clamp(max=classes - 1)
    padding = (torch.arange(columns) >= classes).nonzero().flatten()
    split = {"group": group, "num_classes": None if classes == columns else classes}
    tolerance = 4 * TOLERANCE[dtype]

    def check_linear(ours, true):
        *values, dh, dw, db = evaluate(true, h, w, b, exact=True)
        actual = evaluate(ours, h, w.index_fill(0, padding, torch.nan)[own], b[own])
        assert_near(actual, [*values, dh, dw[own], db[own]], tolerance)

    def check_logits(ours, true):
        logits = exact.logits_of(h, w, b).to(dtype)
        *values, grad = evaluate(true, logits, exact=True)
        actual = evaluate(ours, logits.index_fill(-1, padding, torch.nan)[..., own])
        assert_near(actual, [*values, grad[..., own]], tolerance)

    stats = {"temperature": 0.8, "shift": 1}
    check_linear(
        lambda h, w, b: st.linear_token_stats(h, w, target, linear_bias=b, **stats, **split),
        lambda *all: exact.token_stats(exact.logits_of(*all)[..., :classes], target, **stats),
    )
    check_logits(
        lambda x: st.token_stats(x, target, **stats, **split),
        lambda x: exact.token_stats(x[..., :classes], target, **stats),
    )

    options = {name: value for name, value in EVERYTHING.items() if pick([False, True])}
    options |= {"reduction": pick(["mean", "sum", "none"]), "divisor": pick([None, None, 3])}
    weights = (torch.rand(columns) + 0.5).to(dtype)
    whole, mine = pick([(None, None), (weights[:classes],) * 2, (weights[:classes], weights[own])])
    if mine is not whole and classes in widths and classes != columns:
        mine = whole  # a slice as long as the vocabulary would be taken for it
    own_target = target
    if pick([False, False, True]):
        target = torch.rand(*target.shape, columns).softmax(-1).to(dtype)
        own_target = target[..., own]
    ours, true = options | split | {"weight": mine}, options | {"weight": whole}
    check_linear(
        lambda h, w, b: st.linear_cross_entropy(h, w, own_target, linear_bias=b, **ours),
        lambda h, w, b: exact.linear_cross_entropy(
            h, w, target, linear_bias=b, num_classes=classes, **true
        ),
    )

    def second(tensor, count=None):
        return tensor[..., :count].movedim(-1, 1) if tensor.is_floating_point() else tensor

    check_logits(
        lambda x: st.cross_entropy(second(x), second(own_target), **ours),
        lambda x: oracles.cross_entropy(second(x, classes), second(target, classes), **true),
    )


def on_rank_split_equals_whole():
    # One group through changing slices and row counts, so that what it remembers is often stale.
    pick = random.Random(dist.get_world_size()).choice
    for _ in range(40):
        check_split(pick, dist.group.WORLD)


def test_split_equals_whole(ranks):
    ranks.run(on_rank_split_equals_whole)


def on_rank_smoothing_covers_the_whole_vocabulary():
    group = dist.new_group([1, 2])  # its ranks are not the world's
    if dist.get_rank() == 0:
        return
    for cut in (2, 3):
        own = slice(0, cut) if dist.get_rank() == 1 else slice(cut, 4)
        logits = torch.arange(4.0)[None, own].requires_grad_()
        loss = st.CrossEntropyLoss(label_smoothing=0.1, group=group)(logits, torch.tensor([3]))
        loss.backward()
        assert loss.item() == pytest.approx(0.590190, abs=1e-6)
        want = [0.007059, 0.062144, 0.211883, -0.281086][own]
        assert logits.grad[0].tolist() == pytest.approx(want, abs=1e-6)


def test_smoothing_covers_the_whole_vocabulary(pools):
    pools[3].run(on_rank_smoothing_covers_the_whole_vocabulary)


def on_rank_forward_is_one_small_collective():
    h, w, _, target = layer((100,), 2000 + dist.get_rank(), 16, ignored=0)
    target = torch.arange(100)
    group, weight = dist.new_group(), torch.ones(len(w))
    loss = functools.partial(st.linear_cross_entropy, h.requires_grad_(), w, target, group=group)

    def collectives():
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            loss(weight=weight, **EVERYTHING)
        return [e.input_shapes[0] for e in profile.function_events if e.name.startswith("gloo:")]

    assert collectives() == [[7], [807]]
    assert collectives() == [[807]]


def test_forward_is_one_small_collective(ranks):
    ranks.run(on_rank_forward_is_one_small_collective)


def on_rank_bad_input_raises_everywhere():
    h, w, _, target = layer((6,), 5, 4, ignored=0)
    good = {"input": h, "linear_weight": w, "target": target}
    faults = [
        ({"target": target + 100}, IndexError, "target holds 10"),
        ({"target": target[1:]}, ValueError, r"target has shape \[5\]"),
        ({"target": (target + 1) % 5}, ValueError, "target differs"),
        ({"input": h[1:], "target": target[1:]}, ValueError, "arguments differ"),
        ({"input": h.repeat(9, 1), "target": target.repeat(9)}, ValueError, "arguments differ"),
        ({"input": h.clone().requires_grad_()}, ValueError, "requires_grad"),
        ({"input": None}, TypeError, "input is a NoneType"),
        ({"linear_weight": w.double()}, TypeError, "linear_weight is torch.float64"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing is 2"),
        ({"label_smoothing": 0.5}, ValueError, "arguments differ"),
        ({"weight": torch.ones(4)}, ValueError, r"weight has shape \[4\]"),
        ({"divisor": -1}, ValueError, "divisor is -1"),
    ]
    size = dist.get_world_size()
    good["weight"] = torch.ones(5 * size)
    expected = exact.linear_cross_entropy(h, w.repeat(size, 1), target)
    for (fault, error, message), culprit in zip(faults, itertools.cycle(range(size))):
        group = dist.new_group()
        for _ in ("before any agreement", "after one"):
            with pytest.raises(error, match=message):
                st.linear_cross_entropy(
                    **good | (fault if dist.get_rank() == culprit else {}), group=group
                )
            assert_near([st.linear_cross_entropy(**good, group=group)], [expected], 1e-6)
    with pytest.raises(ValueError, match="reduction is 'max'"):
        st.cross_entropy(h, target, reduction="max" if dist.get_rank() else "sum", group=group)
    loss = st.cross_entropy(h.requires_grad_(), target, group=group)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, h, create_graph=True)


def test_bad_input_raises_everywhere(ranks):
    ranks.run(on_rank_bad_input_raises_everywhere)


def on_rank_compiled_split():
    h, w, _, target = layer((6,), 10, 4)
    own = own_slice([7, 3])

    @torch.compile(backend="aot_eager")
    def loss(h, w):
        return st.linear_cross_entropy(h.tanh(), w, target, group=dist.group.WORLD)

    value, dh, dw = evaluate(lambda h, w: exact.linear_cross_entropy(h.tanh(), w, target), h, w)
    assert_near(evaluate(loss, h, w[own]), [value, dh, dw[own]], 1e-5)


def test_compiled_split(pools):
    pools[2].run(on_rank_compiled_split)


def on_rank_dtensors(shape, layouts):
    mesh = init_device_mesh("cpu", shape)
    h, w, b, target = layer((3, 5), 11, 4)

    def check(ours, true, *pairs):
        def sharded(*leaves):
            outputs = ours(*leaves)
            outputs = [outputs] if isinstance(outputs, DTensor) else outputs
            assert all(each.placements == (Replicate(),) * mesh.ndim for each in outputs)
            return [each.to_local() for each in outputs]

        actual = evaluate(sharded, *(distribute_tensor(t, mesh, where) for t, where in pairs))
        actual = [each.full_tensor() if isinstance(each, DTensor) else each for each in actual]
        assert_near(actual, evaluate(true, *(t for t, _ in pairs), exact=True), 1e-5)

    def check_layout(by_row, by_class, reduction):
        options = {"reduction": reduction, "weight": torch.rand(11), **EVERYTHING}
        shared = distribute_tensor(target, mesh, by_row) if reduction == "mean" else target
        check(
            lambda h, w, b: st.linear_cross_entropy(
                h, w, shared, linear_bias=b, shift=1, **options
            ),
            lambda h, w, b: exact.linear_cross_entropy(
                h, w, target, linear_bias=b, shift=1, **options
            ),
            *((h, by_row), (w, by_class), (b, by_class)),
        )
        logits = exact.logits_of(h, w).float()

        def classes_on(axis):
            others = [Shard(2) if each == Shard(1) and axis == 1 else each for each in by_row]
            return [
                Shard(axis) if c.is_shard() else r for r, c in zip(others, by_class, strict=True)
            ]

        check(
            lambda x: st.cross_entropy(x, shared, **options),
            lambda x: oracles.cross_entropy(x, target, **options),
            (logits.mT.contiguous(), classes_on(1)),
        )
        check(
            lambda x: st.token_stats(x, shared),
            lambda x: exact.token_stats(x, target),
            (logits, classes_on(2)),
        )

    for layout, reduction in itertools.product(layouts, ["mean", "none"]):
        check_layout(*layout, reduction)


def on_rank_bad_target_with_dtensors():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    logits = distribute_tensor(torch.zeros(2, 7), mesh, [Shard(1)])
    with pytest.raises(IndexError, match="target holds 7"):
        st.cross_entropy(logits, torch.tensor([0, 7 if dist.get_rank() else 1]))
    with pytest.raises(ValueError, match="target has shape"):
        st.cross_entropy(logits, torch.tensor([0] if dist.get_rank() else [0, 1]))


def test_dtensors(ranks):
    whole, first = [Replicate()], [Shard(0)]
    layouts = [(whole, first), ([Shard(1)], first), (first, whole)]
    ranks.run(on_rank_dtensors, (ranks.size,), layouts)
    ranks.run(on_rank_bad_target_with_dtensors)


def test_dtensors_sharded_by_rows_and_by_classes(pools):
    layouts = [([Shard(0), Replicate()], [Replicate(), Shard(0)])]
    pools[4].run(on_rank_dtensors, (2, 2), layouts)


class TiedModel(nn.Module):
    def __init__(self, tied=True):
        super().__init__()
        self.embedding = nn.Embedding(31, 8)
        self.body = nn.Linear(8, 8)
        self.head = st.LinearCrossEntropyLoss(8, 31, bias=True, shift=1)
        if tied:
            self.head.linear.weight = self.embedding.weight

    def forward(self, tokens, labels, loss=None):
        hidden = self.body(self.embedding(tokens)).tanh()
        if loss is None:
            return self.head(hidden, labels)
        linear = self.head.linear
        return loss(hidden, linear.weight, labels, linear_bias=linear.bias, shift=1)


def on_rank_data_parallel(kind):
    model = TiedModel(tied=kind in ("ddp", "fsdp"))
    reference, loss = copy.deepcopy(model), None
    mesh = init_device_mesh("cpu", (2,))
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        dtype = torch.bfloat16 if kind == "fsdp, head apart, bfloat16" else None
        shard = functools.partial(fully_shard, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype))
        if kind != "fsdp":
            shard(model.head)
        if kind == "fsdp, head never called":
            loss = st.linear_cross_entropy
        shard(model.body)
        shard(model)
    for step in range(2):  # gradients add up over the steps
        tokens = torch.randint(31, (2, 3, 6))
        labels = tokens.clone()
        labels[1] = -100 if step else labels[1]  # a rank without targets still takes part
        model(tokens[dist.get_rank()], labels[dist.get_rank()], loss).backward()
        for rank in range(2 - step):
            (reference(tokens[rank], labels[rank], exact.linear_cross_entropy) / 2).backward()
    actual = [p.grad.full_tensor() if kind != "ddp" else p.grad for p in model.parameters()]
    assert_near(actual, [p.grad for p in reference.parameters()], 2e-2 if "16" in kind else 1e-5)


@pytest.mark.parametrize(
    "kind",
    ["ddp", "fsdp", "fsdp, head apart", "fsdp, head apart, bfloat16", "fsdp, head never called"],
)
def test_data_parallel(pools, kind):
    pools[2].run(on_rank_data_parallel, kind)


def on_rank_transformers_under_fsdp():
    import transformers  # noqa: PLC0415 (slow, and only two processes need it)

    config = transformers.GPT2Config(
        vocab_size=50, n_embd=8, n_layer=1, n_head=2, tie_word_embeddings=False
    )
    reference = transformers.GPT2LMHeadModel(config).eval()
    model = st.fuse_causal_lm(copy.deepcopy(reference))
    mesh = init_device_mesh("cpu", (2,))
    fully_shard(model.lm_head, mesh=mesh)
    fully_shard(model, mesh=mesh)
    for tokens in torch.randint(50, (2, 2, 3, 6)):
        output = model(tokens[dist.get_rank()], labels=tokens[dist.get_rank()])
        assert output.logits is None
        output.loss.backward()
        reference(tokens.flatten(0, 1), labels=tokens.flatten(0, 1)).loss.backward()
    actual = [p.grad.full_tensor() for p in model.parameters()]
    assert_near(actual, [p.grad for p in reference.parameters()], 1e-5)


def test_transformers_under_fsdp(pools):
    pools[2].run(on_rank_transformers_under_fsdp)
