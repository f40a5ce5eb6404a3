"""Tiny models and runs for the tests with the real training libraries."""

import collections
import contextlib

import datasets
import tokenizers
import torch
import transformers

from samedice import _core

VOCABULARY = 61
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def tiny_model(kind="gpt2", auto=transformers.AutoModelForCausalLM, seed=0, **more):
    torch.manual_seed(seed)
    return auto.from_config(transformers.AutoConfig.for_model(kind, **_SIZES | more))


def texts(count=32, shortest=3, longest=12):
    generator = torch.Generator().manual_seed(5)
    lengths = torch.randint(shortest, longest + 1, (count,), generator=generator).tolist()
    tokens = [torch.randint(3, VOCABULARY, (n,), generator=generator).tolist() for n in lengths]
    return [{"input_ids": each} for each in tokens]


def collate(rows):
    longest = max(len(row["input_ids"]) for row in rows)
    tokens = torch.tensor([(row["input_ids"] + [0] * longest)[:longest] for row in rows])
    labels = tokens.masked_fill(tokens == 0, -100)
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "labels": labels}


def arguments(folder, kind=transformers.TrainingArguments, **more):
    usual = {
        "max_steps": 4,
        "save_steps": 2,
        "logging_steps": 1,
        "optim": "sgd",  # Adam would blow rounding errors up into whole steps
        "learning_rate": 0.1,
        "per_device_train_batch_size": 4,
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
        "disable_tqdm": True,
    }
    return kind(str(folder), **usual | more)


def trainer_for(model, folder, **more):
    return transformers.Trainer(model, arguments(folder, **more), collate, texts(), texts(8))


def weights(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])


@contextlib.contextmanager
def counting():
    """Counts the calls of each of the extension module's functions."""
    calls = collections.Counter()
    originals = {name: f for name, f in vars(_core).items() if type(f).__name__ == "nb_func"}

    def counted(name):
        def call(*args, **kwargs):
            calls[name] += 1
            return originals[name](*args, **kwargs)

        return call

    vars(_core).update({name: counted(name) for name in originals})
    try:
        yield calls
    finally:
        vars(_core).update(originals)


def tokenizer():
    """Its words are the numbers below 58."""
    words = ["<pad>", "<s>", "</s>", *map(str, range(VOCABULARY - 3))]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: k for k, w in enumerate(words)}, "0")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = dict(zip(("pad_token", "bos_token", "eos_token"), words, strict=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def dataset(**columns):
    return datasets.Dataset.from_dict(columns)
