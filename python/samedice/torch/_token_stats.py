"""Per-token results of a softmax, for reinforcement learning and logging."""

from typing import Any, NamedTuple

from torch import Tensor

from samedice.torch._loss.call import Request
from samedice.torch._loss.run import run


class TokenStats(NamedTuple):
    """One value for each token; 0 where it is ignored, and an `argmax` of -1.

    The first three are differentiable, and float32 unless the input is float64.
    """

    log_prob: Tensor
    entropy: Tensor
    lse: Tensor
    argmax: Tensor


class ExtendedTokenStats(NamedTuple):
    """`TokenStats`, and the results that cost a little more. They too are 0 where ignored.

    `mean_logit` and `log_sum_sq_probs` have no gradient. `chosen_log_probs` has one, and has the
    shape of `chosen`.
    """

    log_prob: Tensor
    entropy: Tensor
    lse: Tensor
    argmax: Tensor
    mean_logit: Tensor
    log_sum_sq_probs: Tensor
    chosen_log_probs: Tensor


def _stats(request: Request) -> Any:
    return (ExtendedTokenStats if request.moments else TokenStats)._make(run(request))


def token_stats(
    input: Tensor,
    target: Tensor,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    shift: int = 0,
    group: Any = None,
    num_classes: int | None = None,
    extended: bool = False,
    chosen: Tensor | None = None,
) -> TokenStats | ExtendedTokenStats:
    """Compute the target's log-probability, the entropy, the log-sum-exp and the arg-max.

    Args:
        input: Logits of shape (..., C). The classes are last, as a language model gives them.
        target: Class numbers of shape (...).
        temperature: Divides the logits, after the scale and the soft cap.
        ignore_index: Rows with this target are not read.
        softcap: Turns each logit x into softcap * tanh(x / softcap).
        logit_scale: Multiplies the logits, before the soft cap.
        shift: As in `linear_cross_entropy`, like the next two.
        group: A process group whose ranks each hold one slice of the classes.
        num_classes: The size of a padded vocabulary.
        extended: Return `ExtendedTokenStats`.
        chosen: Class numbers of shape (..., K), whose log-probabilities are wanted too; a negative
            one is padding and gives 0. They are shifted like `target`. It implies `extended`.
    """
    request = Request(
        input,
        target,
        stats=True,
        temperature=temperature,
        ignore_index=ignore_index,
        softcap=softcap,
        logit_scale=logit_scale,
        shift=shift,
        group=group,
        num_classes=num_classes,
        moments=bool(extended) or chosen is not None,
        chosen=chosen,
    )
    return _stats(request)


def linear_token_stats(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    temperature: float = 1.0,
    ignore_index: int = -100,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    shift: int = 0,
    memory_budget: int | None = None,
    group: Any = None,
    num_classes: int | None = None,
    extended: bool = False,
    chosen: Tensor | None = None,
) -> TokenStats | ExtendedTokenStats:
    """Compute `token_stats` of `linear(input, linear_weight, linear_bias)` without storing it.

    The arguments are those of `token_stats` and `linear_cross_entropy`.
    """
    request = Request(
        input,
        target,
        (linear_weight, linear_bias),
        memory_budget=memory_budget,
        stats=True,
        temperature=temperature,
        ignore_index=ignore_index,
        softcap=softcap,
        logit_scale=logit_scale,
        shift=shift,
        group=group,
        num_classes=num_classes,
        moments=bool(extended) or chosen is not None,
        chosen=chosen,
    )
    return _stats(request)
