"""A whole training step of a transformers model, with AdamW and bfloat16 autocast."""

import contextlib
import functools
import gc
import importlib
import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import samedice.torch as st
from gpu_check.cases.case import SIMULATED, Case, Step, require_near
from gpu_check.report import OURS

_TINY = {
    "vocab_size": 300,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
# Half the layers of Llama 3.2 1B. BERT's defaults are the base model's.
_LLAMA = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
_WAYS = {
    "eager": (False, False),
    f"{OURS}, accelerate": (True, False),
    f"{OURS}, and fuse": (True, True),
}


def _model(kind: str, **sizes: Any) -> Any:
    model_class = getattr(importlib.import_module("transformers"), kind)
    torch.manual_seed(0)
    with torch.device("cuda"):
        return model_class(model_class.config_class(use_cache=False, **sizes)).train()


def _case(
    kind: str, sizes: dict[str, Any], shape: tuple[int, int], dropouts: Sequence[str]
) -> Case:
    sizes, shape = (_TINY, (2, 8)) if SIMULATED else (sizes, shape)
    without_dropout = {**sizes, **dict.fromkeys(dropouts, 0.0)}
    ids = torch.randint(1, sizes.get("vocab_size", 30_522), shape, device="cuda")
    # A masked model has a label for one word in seven.
    unlabelled = torch.arange(shape[1], device="cuda") % 7 != 0
    labels = ids.masked_fill(unlabelled, -100) if kind.endswith("MaskedLM") else ids

    def backward(model: Any, accelerated: bool = False, mixed: bool = True) -> Sequence[Tensor]:
        model.zero_grad()
        with st.accelerate() if accelerated else contextlib.nullcontext():
            with torch.autocast("cuda", torch.bfloat16, mixed):
                loss = model(input_ids=ids, labels=labels).loss
            loss.backward()
        return loss.detach(), model.get_input_embeddings().weight.grad

    @functools.cache
    def expected() -> Sequence[Tensor]:
        return backward(_model(kind, **without_dropout), mixed=False)

    def make(accelerated: bool, fused: bool) -> Step:
        def prepared(sizes: dict[str, Any]) -> Any:
            return st.fuse(_model(kind, **sizes)) if fused else _model(kind, **sizes)

        # Masks differ between the contenders, so the gradient is checked without them.
        loss, gradient = backward(prepared(without_dropout), accelerated)
        require_near("the loss without dropout", loss, expected()[0], 5e-3)
        require_near("the embedding's gradient", gradient, expected()[1], 1e-1)
        if not SIMULATED:
            gc.collect()  # earlier models, each of many GB, may be in cycles
        model = prepared(sizes)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

        def step() -> Sequence[Tensor]:
            loss = backward(model, accelerated)[0]
            optimizer.step()
            optimizer.zero_grad()
            return [loss]

        return step

    def check(results: Sequence[Tensor]) -> None:
        require_near("the loss", results[0], expected()[0], 5e-2)

    case = Case(f"{kind.partition('For')[0]} step, {shape[0]} x {shape[1]}", check)
    for name, way in _WAYS.items():
        case.add(name, functools.partial(make, *way))
    return case


def steps() -> Iterator[Case]:
    """BERT has dropout everywhere, and Llama a large vocabulary."""
    if importlib.util.find_spec("transformers") is None:
        print("transformers is not installed")
        return
    dropouts = "hidden_dropout_prob", "attention_probs_dropout_prob"
    yield _case("BertForMaskedLM", {}, (32, 512), dropouts)
    yield _case("LlamaForCausalLM", _LLAMA, (4, 1024), ())
