import copy
import inspect
import io
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

import samedice.torch as st
from linear_oracles import assert_near

pytestmark = pytest.mark.filterwarnings("error:samedice")

SMALL = {
    "vocab_size": 97,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def small_model(kind="llama", **more):
    config = transformers.AutoConfig.for_model(kind, **SMALL | more)
    return transformers.AutoModelForCausalLM.from_config(config)


def batch():
    tokens = torch.randint(3, 97, (2, 9))
    return {"input_ids": tokens, "labels": tokens.masked_fill(torch.rand(2, 9) < 0.3, -100)}


def compare(plain, fused, **arguments):
    """Check the loss and gradients, and return the fused model's output."""
    found = []
    for model in (plain, fused):
        torch.manual_seed(1)
        output = model(**arguments)
        grads = torch.autograd.grad(output[0], list(model.parameters()), materialize_grads=True)
        found.append([output[0].detach(), *grads])
    assert_near(found[1], found[0], 2e-5)
    return output


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("gemma2", {"final_logit_softcapping": 2.0, "head_dim": 8}),
        ("cohere", {"logit_scale": 0.3}),
        ("granite", {"logits_scaling": 4.0}),
        ("phi", {}),  # its head has a bias
    ],
)
def test_same_loss_and_gradients_without_logits(kind, more):
    plain = small_model(kind, **more)
    fused, data = st.fuse_causal_lm(copy.deepcopy(plain)), batch()
    for extra in (
        {},
        {"num_items_in_batch": torch.tensor(40)},
        {"num_items_in_batch": 7, "shift_labels": data["labels"].flip(1)},
    ):
        assert compare(plain, fused, **data, **extra).logits is None
    assert compare(plain, fused, **data, return_dict=False)[1] is None


def test_other_calls_are_unchanged():
    plain = small_model().eval()
    fused, data = st.fuse_causal_lm(st.fuse_causal_lm(copy.deepcopy(plain))), batch()
    assert inspect.signature(fused.forward) == inspect.signature(plain.forward)
    assert fused.state_dict().keys() == plain.state_dict().keys()
    with pytest.raises(IndexError):
        fused(data["input_ids"], labels=data["input_ids"] + 97)
    assert torch.equal(fused(data["input_ids"]).logits, plain(data["input_ids"]).logits)
    with torch.no_grad():
        assert torch.equal(fused(**data).logits, plain(**data).logits)
    texts = [model.generate(data["input_ids"], max_new_tokens=3) for model in (plain, fused)]
    assert torch.equal(*texts)


def test_copies_are_fused_and_independent():
    plain, stored = small_model(), io.BytesIO()
    fused = st.fuse_causal_lm(copy.deepcopy(plain))
    torch.save(fused, stored)
    copies = copy.deepcopy(fused), torch.load(io.BytesIO(stored.getvalue()), weights_only=False)
    nn.init.zeros_(fused.lm_head.weight)
    for each in copies:
        assert compare(plain, each, **batch()).logits is None


def test_bfloat16_model_has_a_float32_loss():
    plain, data = small_model().bfloat16(), batch()
    loss = st.fuse_causal_lm(copy.deepcopy(plain))(**data).loss
    torch.testing.assert_close(loss, plain(**data).loss, rtol=2e-3, atol=0)


def test_compiled_model():
    plain = small_model("gemma2", final_logit_softcapping=2.0, head_dim=8)
    graphs = []
    fused = st.fuse_causal_lm(copy.deepcopy(plain))
    compiled = torch.compile(fused, backend=lambda graph, _: graphs.append(graph) or graph)
    data = batch()
    for _ in range(2):
        assert compare(plain, compiled, **data).logits is None
    assert any("silu" in graph.code or "gelu" in graph.code for graph in graphs)
    torch.testing.assert_close(compiled(data["input_ids"]).logits, plain(data["input_ids"]).logits)


def test_a_model_with_its_own_loss_keeps_it():
    plain = small_model("bart", decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=16)
    fused = st.fuse_causal_lm(copy.deepcopy(plain))
    assert compare(plain, fused, **batch()).logits is None


def test_a_training_call_without_labels_says_that_it_is_not_fused():
    with pytest.warns(UserWarning, match="without labels"):
        assert type(st.fuse_causal_lm(small_model())(batch()["input_ids"]).logits) is torch.Tensor


@pytest.mark.parametrize(
    ("kind", "hook"),
    [
        ("forward_hook", lambda _module, _input, logits: logits.square()),
        ("forward_pre_hook", lambda _module, input: input[0] / 4),
        ("full_backward_pre_hook", lambda _module, grad: (grad[0].clamp(-0.01, 0.01),)),
    ],
)
def test_a_head_that_changes_later_is_not_bypassed(kind, hook):
    plain = small_model()
    fused = st.fuse_causal_lm(copy.deepcopy(plain))
    for model in (plain, fused):
        getattr(model.lm_head, f"register_{kind}")(hook)
    if kind == "forward_pre_hook":
        assert compare(plain, fused, **batch()).logits is None
    else:
        with pytest.warns(UserWarning, match="(square|view_as) needs them"):
            assert compare(plain, fused, **batch()).logits.shape == (2, 9, 97)


def test_refuses_what_it_cannot_fuse():
    with pytest.raises(TypeError, match="model is a Linear"):
        st.fuse_causal_lm(nn.Linear(2, 2))
    model = small_model()
    with pytest.raises(TypeError, match="its head is a NoneType"):
        st.fuse_causal_lm(model.model)
    model.loss_function = lambda **_: 0
    with pytest.raises(TypeError, match="loss_function"):
        st.fuse_causal_lm(model)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("names", [["input_ids"], ["input_ids", "labels"]])
def test_a_fused_model_can_be_exported(strict, names):
    plain, data = small_model(use_cache=False).eval(), batch()
    data = {name: data[name] for name in names}
    program = torch.export.export(st.fuse_causal_lm(copy.deepcopy(plain)), (), data, strict=strict)
    torch.testing.assert_close(program.module()(**data)[0], plain(**data)[0])


def test_a_head_whose_weight_has_its_own_operators_is_refused():
    class Packed(torch.Tensor):
        pass

    model = small_model()
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.data.as_subclass(Packed), False)
    with pytest.raises(TypeError, match="weight is a Packed"):
        st.fuse_causal_lm(model)


@pytest.mark.slow
@pytest.mark.downloads
def test_distilgpt2_trains_along_the_same_curve():
    name = "distilbert/distilgpt2"
    try:
        plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    licence = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
    batches = torch.tensor(tokenizer(licence)["input_ids"][: 30 * 32]).view(30, 1, 32)
    curves = []
    for model in (st.fuse_causal_lm(copy.deepcopy(plain)), plain):
        torch.manual_seed(0)
        # At 5e-5, PyTorch's own rounding moves its curve by 1e-4; the benchmark shows that case.
        optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)
        curves.append([])
        for tokens in batches:
            loss = model(tokens, labels=tokens, num_items_in_batch=torch.tensor(31)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            curves[-1].append(loss.item())
        assert model(batches[0], labels=batches[0]).loss < 0.9 * curves[-1][0]  # it has learnt
    print("largest difference:", max(abs(a - b) for a, b in zip(*curves, strict=True)))
    assert curves[0] == pytest.approx(curves[1], abs=1e-4, rel=0)
