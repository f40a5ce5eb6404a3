"""Slow, plain definitions to test against. They share no code with the package."""

import math

import numpy as np
import torch
import torch.nn.functional as F

M32 = 0xFFFFFFFF


def philox_blocks(counter, key, rounds=10):
    """Philox4x32 of four arrays of counter words; the last axis holds the result's words."""
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    low, half = np.uint64(M32), np.uint64(32)
    for r in range(rounds):
        k0 = np.uint64((key[0] + r * 0x9E3779B9) & M32)
        k1 = np.uint64((key[1] + r * 0xBB67AE85) & M32)
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (second >> half) ^ b ^ k0, second & low, (first >> half) ^ d ^ k1, first & low
    return np.stack([a, b, c, d], -1).astype("<u4")


def portable_keep(shape, p, seed, offset=0):
    """True where portable dropout keeps an element."""
    count = math.prod(shape)
    index = np.arange((count + 7) // 8)

    def halves(use):
        counter = (index, use << 28, offset & M32, offset >> 32)
        blocks = philox_blocks(counter, (seed & M32, seed >> 32))
        return blocks.view("<u2").ravel()[:count].astype(np.int64)

    return ((halves(1) << 16 | halves(2)) >= int(p * 2**32)).reshape(shape)


def portable_dropout(x, p, seed, offset=0, shared_axes=()):
    """Portable dropout of a tensor, which is also its backward pass."""
    shape = [1 if axis in shared_axes else size for axis, size in enumerate(x.shape)]
    keep = torch.from_numpy(portable_keep(shape, p, seed, offset))
    wide = torch.float64 if x.dtype == torch.float64 else torch.float32
    scale = torch.tensor(1 / (1 - p) if p < 1 else 0, dtype=wide)
    return torch.where(keep, x.detach().to(wide) * scale, 0).to(x.dtype)


def cross_entropy(
    x, target, weight=None, *, z_loss=0.0, softcap=None, logit_scale=1.0, divisor=None, **options
):
    """PyTorch's loss in float64, with the extra options composed around it."""
    z = x.double() * logit_scale
    if softcap is not None:
        z = softcap * torch.tanh(z / softcap)
    reduction = options.pop("reduction", "mean")
    if divisor is not None and reduction == "mean":
        reduction = "sum"
    target = target.double() if target.is_floating_point() else target.long()
    weight = None if weight is None else weight.double()

    # PyTorch adds up an inner axis term by term, which loses two more digits than the last axis.
    def as_rows(tensor):
        return tensor.movedim(1, -1).flatten(0, -2) if tensor.dim() > 2 else tensor

    flat = target.flatten() if z.dim() > 2 and not target.is_floating_point() else as_rows(target)
    loss = F.cross_entropy(as_rows(z), flat, weight, reduction=reduction, **options)
    if reduction == "none" and z.dim() > 2:
        loss = loss.view(z.shape[:1] + z.shape[2:])
    if z_loss:
        squares = z.logsumexp(min(1, z.dim() - 1)) ** 2
        kept = torch.ones_like(squares, dtype=torch.bool)
        if not target.is_floating_point():
            kept = target != options.get("ignore_index", -100)
        if reduction == "none":
            loss = loss + z_loss * squares * kept
        else:
            loss = loss + z_loss * getattr(squares[kept], reduction)()
    return loss if divisor is None else loss / divisor


def loss_and_grad(function, x, *args, upstream=None, **kwargs):
    """Run a function of x forward and backward."""
    x = x.detach().requires_grad_()
    loss = function(x, *args, **kwargs)
    upstream = torch.ones_like(loss) if upstream is None else upstream.to(loss.dtype)
    return loss.detach(), torch.autograd.grad(loss, x, upstream)[0]


def assert_rounded(actual, exact, scale=None):
    """Allow one rounding to the result's type, plus a few of the type in which it is computed.

    `scale` is the size of the terms that may have cancelled; by default, of the largest result.
    """
    computed_in = torch.float64 if actual.dtype == torch.float64 else torch.float32
    if scale is None:
        finite = exact[exact.isfinite()]
        scale = float(finite.abs().max()) if finite.numel() else 0.0
    rounding = torch.finfo(actual.dtype)
    torch.testing.assert_close(
        actual.double(),
        exact.double(),
        rtol=rounding.eps / 2,
        atol=32 * torch.finfo(computed_in).eps * scale + rounding.tiny * rounding.eps,
        equal_nan=True,
    )


def assert_same_bits(actual, expected):
    """Equal, down to the sign of zero. All NaNs count as one."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    numbers = ~expected.isnan()
    assert torch.equal(actual.signbit() & numbers, expected.signbit() & numbers)


def saved_tensors(function):
    """The tensors that a call keeps for backward."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function()
    return saved
