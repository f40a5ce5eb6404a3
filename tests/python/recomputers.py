"""The ways in which libraries run a function again during backward. All are right in PyTorch."""

import contextlib
import functools

import torch
from torch.utils.checkpoint import checkpoint

# Looked up late, as `torch.get_rng_state()` in a library's code is.
STATE = (lambda: torch.get_rng_state().clone(), lambda state: torch.set_rng_state(state))  # noqa: PLW0108


@contextlib.contextmanager
def rewound(saved, state=STATE):
    get, put = state
    now = get()
    put(saved)
    try:
        with torch.enable_grad():
            yield
    finally:
        put(now)


class Checkpoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx, function, state, saved, x):
        ctx.function, ctx.state, ctx.saved = function, state, saved or [state[0]()]
        ctx.save_for_backward(x)
        return function(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with rewound(*ctx.saved, ctx.state):
            out = ctx.function(x)
        out.backward(grad)
        return None, None, None, x.grad


APPLY = Checkpoint.apply


def by_function(function, x, state=STATE):
    return Checkpoint.apply(function, state, None, x)


def by_hooks(function, x):
    saved, count, found = torch.get_rng_state(), [], []

    def pack(_):
        count.append(None)
        return len(count) - 1

    def unpack(index):
        if not found:
            noting = lambda each: found.append(each.detach())  # noqa: E731
            with rewound(saved), torch.autograd.graph.saved_tensors_hooks(noting, lambda _: None):
                function(x)
        return found[index]

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return function(x)


def by_a_gradient_hook(function, x, register=lambda out, hook: out.register_hook(hook)):
    """Gradient caching: a first pass without gradients, and a second when they arrive."""
    saved, found = torch.get_rng_state(), []
    with torch.no_grad():
        first = function(x)

    def second_pass(grad):
        leaf = x.detach().requires_grad_()
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.set_rng_state(saved)
            found.extend(torch.autograd.grad(function(leaf), leaf, grad))

    link = x * 1
    link.register_hook(lambda _: found[0])
    out = first + 0 * link
    register(out, second_pass)
    return out


def by_a_nodes_hook(function, x):
    def register(out, hook):
        out.grad_fn.register_prehook(lambda grads: hook(grads[0]))

    return by_a_gradient_hook(function, x, register)


WAYS = {
    "reentrant": functools.partial(checkpoint, use_reentrant=True),
    "saved": functools.partial(checkpoint, use_reentrant=False),
    "function": by_function,
    "function bound early": lambda function, x: APPLY(function, STATE, [STATE[0]()], x),
    "hooks": by_hooks,
    "gradient cache": by_a_gradient_hook,
}
