"""record and compare on tiny transformers. compare_real_models.py does the same on trained ones."""

import copy
import functools

import peft
import pytest
import torch
import transformers

import porting
import samedice.torch as st

IDS = torch.arange(24).view(2, 12) * 37 % 200
STEP = porting.step_for(IDS)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    @functools.cache
    def record(name):
        model, path = porting.tiny(porting.FAMILIES[name]), tmp_path_factory.mktemp(name) / "r"
        st.record(model, STEP, path, seed=3)
        return copy.deepcopy(model), path

    return lambda name: (copy.deepcopy(record(name)[0]), record(name)[1])


def found(report):
    return {(each.module, each.kind) for each in report.differences}


@pytest.mark.parametrize(
    ("name", "attention", "dtype", "autocast"),
    [
        ("gpt2", "sdpa", torch.float64, None),
        ("gpt2", "eager", torch.float32, torch.bfloat16),
        ("bert", "sdpa", torch.bfloat16, None),
        ("bert", "eager", torch.float16, None),
        ("t5", "eager", torch.bfloat16, None),
    ],
)
def test_a_right_port_raises_no_alarm(recorded, name, attention, dtype, autocast):
    model = porting.tiny(porting.FAMILIES[name], attention).to(dtype)
    report = st.compare(model, porting.step_for(IDS, autocast), recorded(name)[1])
    assert report.first is None
    assert sum(each.kind == "backward" for each in report.checks) > 50
    assert any(each.error for each in report.checks)


@pytest.mark.parametrize(
    ("fault", "part", "kind", "dtype"),
    [(*each[:3], torch.float32) for each in porting.FAULTS]
    + [(*each[:3], torch.bfloat16) for each in porting.FAULTS if each[3]],
)
def test_a_fault_is_blamed_on_its_module_alone(recorded, fault, part, kind, dtype):
    model, path = recorded("gpt2")
    with porting.faulty(model.to(dtype), porting.FAMILIES["gpt2"], fault, part, 1) as module:
        report = st.compare(model, STEP, path)
    assert (report.first.module, report.first.kind) == (module, kind)
    assert {name for name, _ in found(report)} == {module}


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_nothing_and_hides_nothing(recorded, reentrant):
    model, path = recorded("bert")
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    family = porting.FAMILIES["bert"]
    with porting.faulty(model.bfloat16(), family, porting.high_gradient, "norm", 0) as module:
        assert found(st.compare(model, STEP, path)) == {(module, "backward")}


def test_an_untied_head(recorded):
    model, path = recorded("gpt2")
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    assert found(st.compare(model, STEP, path)) == {("transformer.wte", "backward")}


def test_a_forgotten_mask_is_an_input(recorded):
    model, path = recorded("bert")
    labels = IDS.clone()
    labels[1, -3:] = -100
    first = st.compare(model, lambda m: m(IDS, labels=labels).loss, path).first
    assert (first.kind, first.tensor) == ("input", "argument attention_mask of the model")


def test_lora_on_a_llama_with_a_cache(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=200, num_hidden_layers=1, num_key_value_heads=2, attention_dropout=0.1, **sizes
    )
    lora = peft.LoraConfig(r=4, lora_dropout=0.1, init_lora_weights=False)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), lora).train()

    def step(model):
        cache = model(IDS[:, :8], use_cache=True).past_key_values
        far = torch.arange(900, 904)[None]  # where a rounded frequency shows
        return model(IDS[:, 8:], past_key_values=cache, position_ids=far, labels=IDS[:, 8:]).loss

    st.record(model, step, tmp_path / "r")
    name = "base_model.model.model.layers.0.self_attn.v_proj"
    model.bfloat16().get_submodule(name).scaling["default"] *= 2
    assert found(st.compare(model, step, tmp_path / "r")) == {(name, "forward"), (name, "backward")}
