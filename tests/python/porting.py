"""Three transformers, and the faults that a port of them can have."""

import contextlib
from typing import NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional


class Family(NamedTuple):
    name: str
    kind: type
    tiny: dict
    layer: str  # which has the modules below
    activation: str
    norm: str
    dropout: str
    square: str


FAMILIES = {
    "gpt2": Family(
        "distilbert/distilgpt2",
        transformers.GPT2LMHeadModel,
        {"n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
        "transformer.h.{}",
        *("mlp.act", "ln_2", "mlp.dropout", "attn.c_proj"),
    ),
    "bert": Family(
        "distilbert/distilbert-base-uncased",
        transformers.DistilBertForMaskedLM,
        {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64},
        "distilbert.transformer.layer.{}",
        *("ffn.activation", "sa_layer_norm", "ffn.dropout", "attention.q_lin"),
    ),
    "t5": Family(
        "google-t5/t5-small",
        transformers.T5ForConditionalGeneration,
        {"d_model": 32, "d_kv": 16, "num_heads": 2, "num_layers": 2, "d_ff": 64}
        | {"decoder_start_token_id": 0},
        "encoder.block.{}",
        "layer.1.DenseReluDense.act",
        *("layer.1.layer_norm", "layer.1.dropout", "layer.0.SelfAttention.o"),
    ),
}


def tiny(family, attention="eager"):
    torch.manual_seed(0)
    config = family.kind.config_class(vocab_size=200, attn_implementation=attention, **family.tiny)
    model = family.kind(config).train()
    with torch.no_grad():  # as after training: not so small that all is linear
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model


def step_for(ids, autocast=None):
    """The second row is padded."""
    mask = torch.ones_like(ids)
    mask[1:, -3:] = 0
    batch = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}

    def step(model):
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            return model(**batch).loss

    return step


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


def running(module, function):
    """Replace a module's code. `function` gets the original and the arguments."""
    original = module.forward
    module.forward = lambda *args, **kwargs: function(original, *args, **kwargs)
    return lambda: delattr(module, "forward")


def other_gelu(module):
    form = "none" if "New" in type(module).__name__ else "tanh"
    return running(module, lambda _, x: functional.gelu(x, approximate=form))


def other_epsilon(module):
    name = "eps" if hasattr(module, "eps") else "variance_epsilon"
    was = getattr(module, name)
    setattr(module, name, 1e-6 if was == 1e-5 else 1e-5)
    return lambda: setattr(module, name, was)


def extra_draw(module):
    return running(module, lambda f, x: (torch.rand(3, device=x.device), f(x))[1])


def unscaled(module):
    return running(module, lambda f, x: f(x) * (1 - module.p))


def high_gradient(module):
    return running(module, lambda f, x: f(ScaledGradient.apply(x, 1.01)))


def high_weight_gradient(module):
    return module.weight.register_hook(lambda gradient: gradient * 1.01).remove


def transposed(module):
    was = module.weight
    module.weight = nn.Parameter(was.detach().T.contiguous())
    return lambda: setattr(module, "weight", was)


# The fault, its module, the kind of difference, and whether bfloat16 can show it.
FAULTS = [
    (other_gelu, "activation", "forward", False),
    (other_epsilon, "norm", "forward", False),
    (extra_draw, "activation", "draw", True),
    (unscaled, "dropout", "forward", True),
    (high_gradient, "activation", "backward", True),
    (high_gradient, "norm", "backward", True),
    (high_weight_gradient, "square", "backward", True),
    (transposed, "square", "weights", True),
]


@contextlib.contextmanager
def faulty(model, family, fault, part, layer):
    """Yield the name of the module that has the fault."""
    name = f"{family.layer.format(layer)}.{getattr(family, part)}"
    undo = fault(model.get_submodule(name))
    try:
        yield name
    finally:
        undo()
