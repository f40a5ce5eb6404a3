"""What users store: whole models and exported programs. `save` makes the samples.

Those in tests/frozen/stored come from the commit 94032ed and PyTorch 2.11. Never save one again.
"""

from pathlib import Path

import torch
import transformers
from torch import nn

import samedice.torch as st

FOLDER = Path(__file__).parents[1] / "frozen" / "stored"


def ramp(*shape):
    count = torch.Size(shape).numel()
    return (torch.arange(count) * 37 % 101 / 25 - 2).view(shape)


def classes(count):
    return (torch.arange(count) * 3 % 7).masked_fill(torch.arange(count) == 1, -100)


class Bigram(transformers.PreTrainedModel):
    """transformers' own models do not load in its other releases."""

    def __init__(self):
        super().__init__(transformers.PreTrainedConfig())
        self.loss_type = "ForCausalLM"
        self.embedding, self.lm_head = nn.Embedding(7, 4), nn.Linear(4, 7)

    def get_output_embeddings(self):
        return self.lm_head

    def forward(self, input_ids, labels=None):
        logits = self.lm_head(self.embedding(input_ids))
        loss = None if labels is None else self.loss_function(logits, labels, 7)
        return transformers.modeling_outputs.CausalLMOutput(loss, logits)


# The maker of each module, and the arguments to call it with.
MODELS = {
    "Dropout": (lambda: st.Dropout(0.3, profile="h100", shared_axes=0), [ramp(3, 40)]),
    "Dropout1d": (lambda: st.Dropout1d(0.3, save_mask=False), [ramp(3, 9, 2)]),
    "Dropout2d": (
        lambda: st.Dropout2d(0.3, shard=st.Shard((5, 9, 2, 2), (1, 0, 0, 0))),
        [ramp(3, 9, 2, 2)],
    ),
    "Dropout3d": (lambda: st.Dropout3d(0.3, profile="a100@2.6"), [ramp(3, 9, 2, 1, 2)]),
    "CrossEntropyLoss": (
        lambda: st.CrossEntropyLoss(ramp(7).abs(), label_smoothing=0.1, z_loss=0.01, softcap=3),
        [ramp(5, 7), classes(5)],
    ),
    "LinearCrossEntropyLoss": (
        lambda: st.LinearCrossEntropyLoss(4, 7, bias=True, shift=1, memory_budget=1 << 20),
        [ramp(5, 4), classes(5)],
    ),
    "fused": (lambda: st.fuse_causal_lm(Bigram()), [classes(5).clamp(0)[None]]),
}


class Operators(nn.Module):
    """Calls every `samedice::` operator."""

    def forward(self, x, weight, target):
        ops = torch.ops.samedice
        spec = (0.3, "portable", 0, False, None, None)
        loss = (-100, "mean", 0.1, 0.0, 1.0, None)
        rows = (x.detach(), weight.detach(), None, target, None)
        settings = (*loss, False, 0, 7, torch.float32, None, None)
        state = ops.as_drawn(ops.draw_state(torch.empty(0), 1))
        mask = ops.dropout(x.detach(), state, True, *spec)[1]
        results, summaries = ops.row_results(*rows, *settings)
        logits, one = (x @ weight.T).detach(), torch.ones(())
        return (
            st.dropout(x, 0.3),
            st.dropout(x, 0.3, seed=1, profile="h100", save_mask=False),
            st.dropout_add(x, 0.3, bias=weight[0], residual=x),
            st.cross_entropy(x @ weight.T, target, label_smoothing=0.1),
            st.cross_entropy(x @ ramp(4, 300), target, reduction="none"),
            st.linear_cross_entropy(x, weight, target),
            st.linear_cross_entropy(x, weight, target, reduction="none", z_loss=0.1),
            *st.token_stats(x @ weight.T, target, temperature=0.7),
            *st.linear_token_stats(x, weight, target, softcap=2.0),
            ops.dropout_backward(x, mask, None, *spec),
            ops.dropout_decisions(state, [5, 4], [4, 1], 0, torch.float32, *spec),
            ops.cross_entropy_backward(one, logits, target, None, None, None, *loss),
            *ops.row_gradients(
                *rows, summaries.detach(), torch.ones_like(results), [True, True, False], *settings
            )[:2],
        )


OPERANDS = [ramp(5, 4), ramp(7, 4).flip(0), classes(5)]


def results(name, module, arguments):
    """The outputs, and their sum's gradients."""
    torch.manual_seed(0)
    arguments = [each.clone().requires_grad_(each.is_floating_point()) for each in arguments]
    if name == "fused":
        output = module(*arguments, labels=arguments[0])
        assert output.logits is None
        outputs = [output.loss]
    else:
        outputs = module(*arguments)
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    leaves = [each for each in (*arguments, *module.parameters()) if each.requires_grad]
    total = sum(each.sum() for each in outputs if each.requires_grad)
    return [each.detach() for each in (*outputs, *torch.autograd.grad(total, leaves))]


def save(folder):
    expected = {}
    for name, (make, arguments) in MODELS.items():
        torch.manual_seed(0)
        module = make()
        torch.save(module, folder / f"{name}.pt")
        expected[name] = results(name, module, arguments)
    examples = tuple(each.clone().requires_grad_(each.is_floating_point()) for each in OPERANDS)
    program = torch.export.export(Operators(), examples)
    for node in program.graph.nodes:  # which would hold this machine's paths
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "operators.pt2")
    expected["operators"] = results("operators", program.module(), OPERANDS)
    torch.save(expected, folder / "results.pt")
