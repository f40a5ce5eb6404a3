"""Real trainers, fused and not, must end with the same weights and log the same numbers."""

import os
import subprocess
import sys

import peft
import pytest
import torch
import transformers
import trl
from torch.distributed.fsdp import fully_shard
from torch.nn import functional as F

import samedice.torch as st
from training import (
    arguments,
    collate,
    counting,
    dataset,
    texts,
    tiny_model,
    tokenizer,
    trainer_for,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:samedice")]
KNOWN_TRL = tuple(map(int, trl.__version__.split(".")[:2])) >= (1, 21)
needs_trl = pytest.mark.skipif(not KNOWN_TRL, reason="this TRL has no fused head")
TIMES = ("runtime", "per_second", "time")
PROMPTS = [" ".join(str((3 * k + i) % 58) for i in range(2 + k % 3)) for k in range(16)]
ANSWERS = [" " + " ".join(str((7 * k + 2 * i) % 58) for i in range(1 + k % 4)) for k in range(16)]


def model(seed=0, **more):
    return tiny_model("llama", seed=seed, initializer_range=0.2, **more)


def outcome(trainer):
    with counting() as calls:
        trainer.train()
        if trainer.eval_dataset is not None:
            trainer.evaluate()
    whole = [getattr(each, "full_tensor", each.detach)() for each in trainer.model.parameters()]
    logs = [
        {name: value for name, value in log.items() if not any(map(name.__contains__, TIMES))}
        for log in trainer.state.log_history
    ]
    return torch.cat([each.detach().flatten() for each in whole]), logs, calls


def assert_same(make, fused="trainer", kernel="rows_backward"):
    """`make` takes what to do to a model, and returns a trainer."""
    trainer = make(st.fuse if fused == "model" else lambda each: each)
    weights, logs, calls = outcome(st.fuse(trainer) if fused == "trainer" else trainer)
    trainer = make(lambda each: each)
    start = torch.cat(
        [getattr(p, "full_tensor", p.detach)().flatten() for p in trainer.model.parameters()]
    )
    expected, expected_logs, plain_calls = outcome(trainer)
    assert calls[kernel] or kernel is None
    assert not plain_calls
    assert (expected - start).abs().max() > 1e-3
    torch.testing.assert_close(weights, expected, rtol=0, atol=1e-5)
    assert logs == [pytest.approx(log, rel=1e-4, abs=1e-5) for log in expected_logs]
    return calls


@pytest.mark.parametrize("fused", ["model", "trainer"])
@pytest.mark.parametrize("kind", ["causal", "masked"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_trainer(kind, smoothing, fused, tmp_path):
    options = {"label_smoothing_factor": smoothing, "gradient_accumulation_steps": 2}

    def make(fuse):
        own = model() if kind == "causal" else tiny_model("bert", transformers.AutoModelForMaskedLM)
        return trainer_for(fuse(own), tmp_path, **options)

    calls = assert_same(make, fused)
    # With smoothing, a model gets no labels, and only its trainer knows that it wants a loss.
    evaluations = int(fused == "trainer" or not smoothing)
    assert (calls["rows_backward"], calls["summarize_rows"]) == (8, 8 + evaluations)


def test_metrics_and_a_loss_of_ones_own(tmp_path):
    def own_loss(outputs, labels, num_items_in_batch):
        logits = outputs.logits[:, :-1].flatten(0, 1)
        return F.cross_entropy(logits, labels[:, 1:].flatten()) * 2

    def accuracy(found):
        return {"accuracy": (found.predictions.argmax(-1) == found.label_ids).mean()}

    def make(fuse):
        trainer = trainer_for(fuse(model()), tmp_path)
        trainer.compute_loss_func, trainer.compute_metrics = own_loss, accuracy
        return trainer

    assert_same(make)


def reward(completions, **_):
    return [float(sum(map(ord, each)) % 7) for each in completions]


def trl_trainer(name, fuse, folder, adapter=None, **options):
    own, given = fuse(model()), {"processing_class": tokenizer(), "peft_config": adapter}
    data = {"prompt": PROMPTS, "completion": ANSWERS}
    if name in ("DPO", "KTO") and adapter is None:
        given["ref_model"] = model(1)
    if name == "DPO":
        data = {"prompt": PROMPTS, "chosen": ANSWERS, "rejected": ANSWERS[::-1]}
    elif name == "KTO":
        data["label"] = [k % 3 == 0 for k in range(16)]
    elif name in ("GRPO", "RLOO"):
        data, given["reward_funcs"] = {"prompt": PROMPTS}, reward
        options |= {"num_generations": 2, "max_completion_length": 5, "temperature": 0.8}
        if adapter is None:  # TRL loads the reference from where the model came from
            model().save_pretrained(folder / "start")
            own = fuse(transformers.AutoModelForCausalLM.from_pretrained(folder / "start"))
    elif name == "Distillation":
        data, given["teacher_model"] = {"prompt": PROMPTS}, model(1, hidden_size=24)
        options |= {"max_completion_length": 5}
    args = arguments(folder, getattr(trl, f"{name}Config"), max_steps=2, **options)
    data = dataset(**data)
    if name in ("SFT", "DPO"):
        given["eval_dataset"] = data
    torch.manual_seed(0)
    return getattr(trl, f"{name}Trainer")(own, args=args, train_dataset=data, **given)


@needs_trl
@pytest.mark.parametrize(
    ("name", "fused", "options"),
    [
        ("SFT", "trainer", {"gradient_accumulation_steps": 2}),
        ("SFT", "model", {"packing": True, "max_length": 12}),
        ("SFT", "model", {"adapter": peft.LoraConfig(init_lora_weights=False)}),
        ("DPO", "trainer", {"use_weighting": True}),
        ("DPO", "model", {"adapter": peft.LoraConfig(init_lora_weights=False)}),
        ("KTO", "trainer", {}),
        ("GRPO", "trainer", {"beta": 0.1}),
        ("GRPO", "model", {}),
        ("RLOO", "trainer", {"beta": 0.1}),
        ("Distillation", "trainer", {"beta": 0.5, "temperature": 1.5}),
        ("Distillation", "model", {"beta": 1.0}),
    ],
)
def test_trl(name, fused, options, tmp_path):
    kernel = "divergence" if name == "Distillation" else "rows_backward"
    calls = assert_same(lambda fuse: trl_trainer(name, fuse, tmp_path, **options), fused, kernel)
    if options.get("beta") == 0.1:  # the reference makes no gradient
        assert calls["summarize_rows"] >= 2 * calls["rows_backward"]


@needs_trl
def test_gkd(tmp_path):
    gkd = pytest.importorskip("trl.experimental.gkd")
    words = tokenizer()
    words.chat_template = "{% for each in messages %}{{ each.content }} {% endfor %}"
    chats = [
        [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        for prompt, answer in zip(PROMPTS, ANSWERS, strict=True)
    ]

    def make(fuse):
        args = arguments(tmp_path, gkd.GKDConfig, max_steps=2, lmbda=0.0)
        data = dataset(messages=chats)
        return gkd.GKDTrainer(fuse(model()), model(1), args, None, data, None, words)

    assert_same(make, kernel="divergence")


@needs_trl
@pytest.mark.parametrize("support", [False, True])
def test_every_field_that_trl_can_ask_for(support):
    batch = collate(texts(3))
    others = torch.randint(-1, 3, (*batch["labels"].shape, 1))
    ids = torch.cat((batch["input_ids"][..., None], others, others * 0 - 1), -1)
    more = {"score_ids": ids, "support_ids": ids if support else None}
    fields = "log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1"
    found = []
    for fuse in (st.fuse, lambda each: each):
        own = tiny_model("gemma2", final_logit_softcapping=0.2, num_key_value_heads=2, head_dim=8)
        trl.trainer.utils.add_fused_lm_head(own, 0.7, outputs=fields)
        with counting() as calls:
            output = fuse(own)(**batch, **more, fused_lm_head=True)
        assert bool(calls) == (fuse is st.fuse)
        loss = output.loss + output.entropy.mean() + output.score_log_probs.square().mean()
        found.append((dict(output), torch.autograd.grad(loss, list(own.parameters()))))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


def test_a_release_of_trl_that_is_not_understood_is_named(tmp_path, monkeypatch):
    plain = trl_trainer("SFT", lambda model: model, tmp_path)
    if KNOWN_TRL:
        changed = type(sys)("trl.trainer.utils")
        changed.add_fused_lm_head = None
        changed._ChunkedLogProbFunction = type("F", (torch.autograd.Function,), {})
        monkeypatch.setitem(sys.modules, changed.__name__, changed)
    for action in (lambda: trl_trainer("SFT", st.fuse, tmp_path).train(), lambda: st.fuse(plain)):
        with pytest.raises(RuntimeError, match=f"TRL {trl.__version__}"):
            action()


def on_ranks(folder):
    def sharded(trainer):  # by hand, since Accelerate sets up FSDP only on an accelerator
        mesh = torch.distributed.init_device_mesh("cpu", (2,))
        for module in (*trainer.model.model.layers, trainer.model.lm_head, trainer.model):
            fully_shard(module, mesh=mesh, reshard_after_forward=True)
        trainer.accelerator.prepare_model = lambda model, **_: model
        return trainer

    options = {"save_strategy": "no", "max_grad_norm": 0}
    for smoothing in (0.0, 0.1):

        def make(fuse, smoothing=smoothing, **more):
            return trainer_for(
                fuse(model()), folder, label_smoothing_factor=smoothing, **options, **more
            )

        assert_same(make)
        assert_same(lambda fuse: sharded(make(fuse)))
    if KNOWN_TRL:
        assert_same(lambda fuse: sharded(trl_trainer("SFT", fuse, folder, **options)))


def test_two_ranks_under_ddp_and_fsdp(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += ["--local-addr=127.0.0.1", __file__, tmp_path]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONWARNINGS": "error:samedice"}
    subprocess.run(command, check=True, timeout=600, env=os.environ | settings)


if __name__ == "__main__":
    on_ranks(sys.argv[1])
    torch.distributed.destroy_process_group()
