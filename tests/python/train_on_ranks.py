"""Trains tiny models with `follow`. The tests call it, and start it with torchrun."""

import sys
from pathlib import Path

import torch
import transformers
from torch.distributed.fsdp import fully_shard

import samedice.torch as st
from training import arguments, collate, counting, texts, tiny_model

KINDS = ("gpt2", "bert")


def with_classes(rows):
    batch = collate(rows)
    return batch | {"labels": batch["input_ids"][:, 0] % 2}


def train(kind, folder, batch, accumulation=1, resume=None, follow=True, sharded=False):
    """Returns the weights at the end."""
    if kind == "gpt2":
        model = tiny_model()
    else:
        model = tiny_model(kind, transformers.AutoModelForSequenceClassification)
    more = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
    args = arguments(folder, max_steps=6, save_strategy="no" if sharded else "steps", **more)
    if sharded:  # by hand, since Accelerate sets up FSDP only on an accelerator
        fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (args.world_size,)))
    collator = collate if kind == "gpt2" else with_classes
    trainer = transformers.Trainer(model, args, collator, texts())
    if sharded:  # or it would add DDP
        trainer.accelerator.prepare_model = lambda model, **_: model
    if kind == "bert":  # which takes a count of items, but returns a plain mean
        trainer.model_accepts_loss_kwargs = False
    if follow:
        st.replay("portable", seed=0).follow(trainer)
    with counting() as calls:
        trainer.train(resume)
    assert bool(calls.total()) == follow
    whole = [p.full_tensor() if sharded else p for p in model.parameters()]
    return torch.cat([each.detach().flatten() for each in whole])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for kind in KINDS:
        found = {
            "ddp": train(kind, root / kind / "ddp", 2, 2),
            "fsdp": train(kind, root / kind / "fsdp", 2, 2, sharded=True),
            "resumed": train(kind, root / kind / "again", 4, 1, root / kind / "one/checkpoint-2"),
        }
        torch.save(found, root / kind / f"rank{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()
