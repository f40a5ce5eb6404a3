"""The fused operators from stored float64 logits, and ways to compare with them."""

import torch
from torch.nn import functional as F

import oracles


def logits_of(h, w, linear_bias=None):
    return F.linear(h.double(), w.double(), None if linear_bias is None else linear_bias.double())


def linear_cross_entropy(h, w, target, *, linear_bias=None, shift=0, num_classes=None, **options):
    logits = logits_of(h, w, linear_bias)
    soft = target.is_floating_point()
    if shift:
        logits = logits[..., :-shift, :]
        target = target[..., shift:, :] if soft else target[..., shift:]
    rows = logits.shape[:-1]
    logits = logits.reshape(rows.numel(), logits.shape[-1])[:, :num_classes]
    flat = target.reshape(rows.numel(), len(w))[:, :num_classes] if soft else target.reshape(-1)
    loss = oracles.cross_entropy(logits, flat, **options)
    return loss.view(rows) if options.get("reduction") == "none" else loss


def token_stats(logits, target, *, temperature=1.0, softcap=None, logit_scale=1.0, shift=0):
    z = logits.double() * logit_scale
    z = (z if softcap is None else softcap * torch.tanh(z / softcap)) / temperature
    if shift:
        z, target = z[..., :-shift, :], target[..., shift:]
    kept = target != -100
    log_probs = z.log_softmax(-1)
    picked = log_probs.gather(-1, target.clamp(min=0).unsqueeze(-1)).squeeze(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    values = [torch.where(kept, each, 0) for each in (picked, entropy, z.logsumexp(-1))]
    return *values, torch.where(kept, z.argmax(-1), -1)


def extended_token_stats(logits, target, chosen, shift=0, temperature=1.0, softcap=None):
    usual = token_stats(logits, target, shift=shift, temperature=temperature, softcap=softcap)
    z = (logits if softcap is None else softcap * torch.tanh(logits / softcap)) / temperature
    if shift:
        z, target, chosen = z[..., :-shift, :], target[..., shift:], chosen[..., shift:, :]
    kept = target != -100
    moments = z.detach().mean(-1), z.detach().softmax(-1).square().sum(-1).log()
    picked = z.log_softmax(-1).gather(-1, chosen.clamp(min=0)) * (chosen >= 0) * kept[..., None]
    return *usual, *(each * kept for each in moments), picked


def layer(rows=(3, 7), classes=600, width=8, dtype=torch.float32, ignored=0.3):
    """Hidden states, weight, bias and targets."""
    target = torch.randint(classes, rows).masked_fill(torch.rand(rows) < ignored, -100)
    shapes = (*rows, width), (classes, width), (classes,)
    return *(torch.randn(shape).to(dtype) for shape in shapes), target


def evaluate(function, *tensors, exact=False):
    """Outputs and gradients under upstream gradients that differ from row to row."""
    leaves = [(t.double() if exact else t).detach().requires_grad_() for t in tensors]
    outputs = function(*leaves)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    total = 0
    for k, output in enumerate(each for each in outputs if each.is_floating_point()):
        upstream = (torch.arange(output.numel()) * 3 + k) % 7 / 4 - 0.75  # exact in any type
        total = total + (output * upstream.view(output.shape).to(output.device)).sum()
    return [each.detach() for each in (*outputs, *torch.autograd.grad(total, leaves))]


def assert_near(actual, expected, tolerance):
    """Each tensor within `tolerance` of the largest finite value that it should hold."""
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        finite = want[want.isfinite()].abs()
        scale = max(float(finite.max()), 0.1) if finite.numel() else 0.0
        allowed = tolerance * scale if want.is_floating_point() else 0
        torch.testing.assert_close(
            got.cpu().double(), want.double(), rtol=0, atol=allowed, equal_nan=True
        )


TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
