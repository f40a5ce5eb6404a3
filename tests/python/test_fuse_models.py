import copy
import gc
import io
import pickle
import warnings
import weakref

import peft
import pytest
import torch
import transformers as T
from hypothesis import given, settings
from hypothesis import strategies as s
from torch import nn
from torch.nn import functional as F

import samedice.torch as st
from linear_oracles import assert_near
from samedice.torch._fuse.logits import is_lazy
from training import VOCABULARY, collate, counting, texts, tiny_model

pytestmark = pytest.mark.filterwarnings("error:samedice")
BATCH = collate(texts(3))
STACKS = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
}


def llama(**more):
    return tiny_model("llama", initializer_range=0.3, **more)


def results(model, step):
    torch.manual_seed(1)
    loss = step(model)
    learnt = [each for each in model.parameters() if each.requires_grad]
    return [loss.detach(), *torch.autograd.grad(loss, learnt, materialize_grads=True)]


def assert_same(plain, fused, step=lambda model: model(**BATCH).loss, tolerance=2e-5):
    """Returns the number of passes that made a gradient of the logits."""
    with counting() as calls:
        found = results(fused, step)
    assert_near(found, results(plain, step), tolerance)
    return calls["rows_backward"]


def pair(model):
    return model, st.fuse(copy.deepcopy(model))


def whisper():
    sizes = {"num_mel_bins": 4, "max_source_positions": 5, "decoder_start_token_id": 1, **STACKS}
    model = tiny_model("whisper", T.AutoModelForSpeechSeq2Seq, **sizes)
    return model, {"input_features": torch.randn(3, 4, 10), "labels": BATCH["labels"]}


def llava():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "patch_size": 4}
    vision |= {"model_type": "clip_vision_model", "image_size": 4, "num_hidden_layers": 2}
    config = T.LlavaConfig(vision_config=vision, text_config=llama().config, image_token_index=1)
    tokens = BATCH["input_ids"].index_fill(1, torch.tensor([0]), 1)
    batch = BATCH | {"input_ids": tokens, "pixel_values": torch.randn(3, 3, 4, 4)}
    return T.LlavaForConditionalGeneration(config), batch


def bart():
    model = tiny_model("bart", T.AutoModelForSeq2SeqLM, **STACKS)
    model.final_logits_bias.normal_()
    return model, BATCH


def t5():
    sizes = {"d_kv": 4, "d_ff": 8, "decoder_start_token_id": 0}
    return tiny_model("t5", T.AutoModelForSeq2SeqLM, **sizes), BATCH


def masked(kind):
    return lambda: (tiny_model(kind, T.AutoModelForMaskedLM), BATCH)


def capped():
    return tiny_model(
        "gemma2", final_logit_softcapping=0.1, num_key_value_heads=2, head_dim=8
    ), BATCH


@pytest.mark.parametrize("make", [whisper, llava, bart, t5, masked("bert"), masked("esm"), capped])
def test_every_kind_of_model(make):
    model, batch = make()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
    plain, fused = pair(model.train())
    assert assert_same(plain, fused, lambda model: model(**batch).loss)
    with torch.no_grad():
        torch.testing.assert_close(fused.eval()(**batch).logits, plain.eval()(**batch).logits)


def in_place(x):
    x = x * 1.0
    x /= 2
    x.tanh_()
    return x


BIAS = torch.linspace(-1, 1, VOCABULARY)
STEPS = {
    "scale": lambda x: 2 * x / 3,
    "negative scale": lambda x: x * -1,
    "tanh": torch.tanh,
    "bias": lambda x: BIAS[: x.shape[-1]] + x,
    "number": lambda x: x + 1,
    "twice": lambda x: x + x * 0.5,
    "casts": lambda x: x.double().to(torch.float32).contiguous(),
    "rows": lambda x: x[..., :-1, :] if x.shape[-2] > 1 else x,
    "mask": lambda x: x[torch.arange(len(x)) != 1],
    "new axis": lambda x: x[None],
    "flat": lambda x: x.reshape(-1, x.size(-1)),
    "first classes": lambda x: x[..., :50],
    "later classes": lambda x: x[..., 1:],
    "transposed": lambda x: x.mT.contiguous().mT,
    "in place": in_place,
    "through a view": lambda x: ((y := x.clone())[0].mul_(2), y)[1],
    "assigned": lambda x: ((y := x.clone()).__setitem__((..., 3), -9.0), y)[1],
    "constant": lambda x: x + x.detach(),
    "checkpointed": lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=True),
}


@settings(max_examples=100)
@given(s.lists(s.sampled_from(sorted(STEPS)), max_size=4), s.sampled_from(["mean", "none"]))
def test_any_steps_between_head_and_loss(names, reduction):
    warnings.filterwarnings("ignore", "samedice")
    found = []
    for model in pair(llama(num_hidden_layers=0)):
        x = model(BATCH["input_ids"]).logits
        for name in names:
            x = STEPS[name](x)
        x = x.flatten(0, -2)
        target, weight = torch.arange(len(x)) % 9, torch.linspace(1, 2, x.shape[1])
        loss = F.cross_entropy(x, target, weight, None, 4, None, reduction, 0.1).square().sum()
        loss.backward()
        found.append([loss.detach(), x.detach(), *(each.grad for each in model.parameters())])
    assert_near(found[1], found[0], 2e-5)


def test_reading_the_logits_warns_once_and_names_the_reader():
    def step(model):
        output = model(**BATCH)
        return output.loss + output.logits.logsumexp(-1).square().mean()

    plain, fused = pair(llama())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert assert_same(plain, fused, step)
    assert len(caught) == 1
    assert "logsumexp needs them" in str(caught[0].message)
    assert __name__ in str(caught[0].message)


def test_logits_read_after_the_weights_change():
    warnings.filterwarnings("ignore", "samedice")
    plain, fused = pair(llama())
    expected, output = plain(**BATCH).logits, fused(**BATCH)
    output.loss.backward()
    for parameter in fused.parameters():
        parameter.data -= parameter.grad
    assert is_lazy(output.logits)
    torch.testing.assert_close(pickle.loads(pickle.dumps(output.logits)), expected)
    output = fused(**BATCH)
    fused.lm_head.weight.data.mul_(2)
    with pytest.raises(RuntimeError, match="weight has changed"):
        output.logits.argmax(-1)


def test_the_gradient_of_logits_that_the_loss_did_not_use_is_refused():
    output = st.fuse(llama())(**BATCH)
    for ask in (torch.Tensor.retain_grad, lambda x: torch.autograd.grad(output.loss, x)):
        with pytest.raises(RuntimeError, match="gradient of a fused model's logits"):
            ask(output.logits)


def test_outputs_are_freed_without_the_garbage_collector():
    fused = st.fuse(llama())
    fused(**BATCH).loss.backward()
    gc.collect()
    gc.disable()
    try:
        loss, logits = fused(**BATCH)[:2]
        held = weakref.ref(logits.step.form.weights[0])
        del logits
        assert held() is None
        loss.backward()
    finally:
        gc.enable()


def test_evaluation_stops_fusing_once_it_reads_the_logits():
    fused = st.fuse(llama()).eval()
    with torch.no_grad():
        assert type(fused(BATCH["input_ids"]).logits) is torch.Tensor
        logits = fused(**BATCH).logits
        assert is_lazy(logits)
    assert not (logits * 2).sum().requires_grad
    with torch.inference_mode():
        assert type(fused(**BATCH).logits) is torch.Tensor


def test_copies_compilers_autocast_and_accelerate():
    plain, fused = pair(llama())
    stored = io.BytesIO()
    torch.save(fused, stored)
    assert assert_same(plain, torch.load(io.BytesIO(stored.getvalue()), weights_only=False))
    assert assert_same(plain, torch.compile(copy.deepcopy(fused), backend="eager"))
    with torch.autocast("cpu", torch.bfloat16):
        assert assert_same(plain, fused, tolerance=3e-2)
    with st.accelerate():
        assert assert_same(plain, fused)


def lora(**more):
    return peft.LoraConfig(task_type="CAUSAL_LM", r=3, init_lora_weights=False, **more)


ADAPTERS = {
    "body": lora(target_modules=["q_proj"]),
    "head": lora(target_modules=["q_proj", "lm_head"], lora_dropout=0.2, lora_bias=True),
    "saved head": lora(target_modules=["q_proj"], modules_to_save=["lm_head"]),
    "tokens": lora(target_modules=["q_proj"], trainable_token_indices=[3, 7]),
    "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
}


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("name", ADAPTERS)
def test_peft(name, before):
    def wrapped(model):
        torch.manual_seed(2)
        return peft.get_peft_model(model, copy.deepcopy(ADAPTERS[name])).train()

    plain, other = (llama(tie_word_embeddings=name == "tokens") for _ in range(2))
    fused = wrapped(st.fuse(other)) if before else st.fuse(wrapped(other))
    assert assert_same(wrapped(plain), fused)


@pytest.mark.parametrize("budget", [None, 1])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_lora_on_the_head_forms_no_gradient_of_the_whole_head(budget, dtype):
    plain = peft.get_peft_model(llama(vocab_size=3000).to(dtype), lora(target_modules=["lm_head"]))
    fused = st.fuse(copy.deepcopy(plain), memory_budget=budget)
    assert assert_same(plain, fused, tolerance=3e-2 if dtype == torch.bfloat16 else 2e-5)
    sizes = []

    class Sizes(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not operator.is_view and result.dim() == 2:
                sizes.append(result.shape)
            return result

    with Sizes():
        fused(**BATCH).loss.backward()
    assert {shape[1] for shape in sizes if shape[0] == 3000} == {3}


def test_second_derivatives_with_lora_on_the_head():
    def step(model):
        learnt = [each for each in model.parameters() if each.requires_grad]
        grads = torch.autograd.grad(model(**BATCH).loss, learnt, create_graph=True)
        return sum(each.square().sum() for each in grads)

    assert_same(*pair(peft.get_peft_model(llama(), lora(target_modules=["lm_head"]))), step)


def test_pefts_cpt_reads_the_logits():
    config = peft.CPTConfig(
        task_type="CAUSAL_LM",
        cpt_token_ids=[3, 4],
        cpt_mask=[1, 1],
        cpt_tokens_type_mask=[1, 2],
    )
    assert_same(*pair(peft.get_peft_model(llama(), config)))


def test_heads_that_cannot_be_fused_are_refused_at_once():
    class Quantised(nn.Linear):
        def forward(self, x):
            return x @ self.weight.round().T

    model = llama()
    model.lm_head = Quantised(16, VOCABULARY)
    with pytest.raises(TypeError, match="a Quantised, computes its logits in another way"):
        st.fuse(model)
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.to(torch.int8), False)
    with pytest.raises(TypeError, match=r"weight is torch\.int8"):
        st.fuse(model)
    with pytest.raises(TypeError, match="in another way"):
        st.fuse(peft.get_peft_model(llama(), lora(target_modules=["lm_head"], use_dora=True)))
    with pytest.raises(TypeError, match="its head is a NoneType"):
        st.fuse(tiny_model("bert", T.AutoModelForSequenceClassification))
    with pytest.raises(TypeError, match="DataParallel"):
        st.fuse(nn.DataParallel(llama()))
    with pytest.raises(ValueError, match="memory_budget is 0"):
        st.fuse(llama(), memory_budget=0)


def test_a_model_that_goes_round_its_head_says_so():
    model = llama()
    unused = copy.deepcopy(model.lm_head)
    model.get_output_embeddings = lambda: unused
    with pytest.warns(UserWarning, match="is not what makes them"):
        st.fuse(model)(**BATCH)
