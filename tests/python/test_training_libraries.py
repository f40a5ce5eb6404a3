"""Trainer, Accelerate, PEFT and sentence-transformers, unmodified, under each switch."""

import contextlib

import accelerate
import peft
import pytest
import torch
import transformers

import samedice.torch as st
import training
from training import collate, counting, texts, tiny_model, trainer_for, weights

pytestmark = pytest.mark.slow

SWITCHES = pytest.mark.parametrize(
    "switch",
    [st.accelerate, lambda: st.replay("portable", seed=42), lambda: st.replay("a100", seed=42)],
    ids=["accelerate", "portable", "a100"],
)


def trained(switch, folder, resume=None, wrap=lambda model: model, **more):
    model = wrap(tiny_model(attn_implementation="eager"))
    with switch(), counting() as calls:
        trainer_for(model, folder, **more).train(resume)
    assert calls["dropout"] or switch is contextlib.nullcontext
    return weights(model)


def with_lora(model):
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", lora_dropout=0.3, init_lora_weights=False, fan_in_fan_out=True
    )
    return peft.get_peft_model(model, config)


@SWITCHES
@pytest.mark.parametrize("wrap", [lambda model: model, with_lora], ids=["whole", "lora"])
def test_a_resumed_trainer_ends_where_an_uninterrupted_one_does(switch, wrap, tmp_path):
    whole = trained(switch, tmp_path, wrap=wrap)
    assert torch.equal(trained(switch, tmp_path, tmp_path / "checkpoint-2", wrap), whole)


@SWITCHES
@pytest.mark.parametrize("reentrant", [False, True])
def test_trainers_checkpointing_changes_no_weight(switch, reentrant, tmp_path):
    options = {"gradient_checkpointing_kwargs": {"use_reentrant": reentrant}}
    again = trained(switch, tmp_path, wrap=with_lora, gradient_checkpointing=True, **options)
    torch.testing.assert_close(again, trained(switch, tmp_path, wrap=with_lora))


def test_without_dropout_trainer_ends_as_in_plain_pytorch(tmp_path):
    def run(switch):
        model = tiny_model(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
        with switch(), counting() as calls:
            trainer_for(model, tmp_path, gradient_accumulation_steps=2).train()
        return weights(model), calls.total()

    (ours, calls), (theirs, _) = run(st.accelerate), run(contextlib.nullcontext)
    assert calls
    torch.testing.assert_close(ours, theirs)


@SWITCHES
def test_accelerates_saved_state_resumes_the_masks(switch, tmp_path):
    accelerator = accelerate.Accelerator(cpu=True)
    model = tiny_model(attn_implementation="eager")
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))

    def step():
        accelerator.backward(model(**collate(texts(4))).loss)
        optimizer.step()
        optimizer.zero_grad()
        return weights(model)

    with switch(), counting() as calls:
        step()
        accelerator.save_state(tmp_path, safe_serialization=False)
        expected = step()
    with switch():
        accelerator.load_state(tmp_path)
        assert torch.equal(step(), expected)
    assert calls["dropout"]


@SWITCHES
def test_a_cached_loss_has_the_gradient_of_the_uncached_one(switch, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    tiny_model("bert", transformers.AutoModel, hidden_dropout_prob=0.3).save_pretrained(tmp_path)
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *map(str, range(training.VOCABULARY - 5)),
    ]
    transformers.BertTokenizer(vocab={w: k for k, w in enumerate(words)}).save_pretrained(tmp_path)
    options = {"attn_implementation": "eager"}
    model = library.SentenceTransformer(str(tmp_path), device="cpu", model_kwargs=options).train()
    losses = library.sentence_transformer.losses

    def gradient(loss):
        columns = [model.preprocess([f"{k} {k + n} 7" for k in range(6)]) for n in (1, 2)]
        model.zero_grad()
        torch.manual_seed(0)
        with switch(), counting() as calls:
            loss(columns, None).backward()
        assert calls["dropout"]
        return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])

    cached = gradient(losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=6))
    # The uncached loss takes each column in one call too, and so draws the same masks.
    plain = gradient(losses.MultipleNegativesRankingLoss(model))
    torch.testing.assert_close(cached, plain, rtol=1e-4, atol=1e-5)
