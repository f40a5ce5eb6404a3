"""Distillation from a teacher's linear layer to a student's, without storing their logits."""

from torch import Tensor

from samedice.torch._loss import divergence
from samedice.torch._loss.call import Request


def linear_divergence(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_weight: Tensor,
    *,
    beta: float = 0.0,
    temperature: float = 1.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
    linear_bias: Tensor | None = None,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    teacher_bias: Tensor | None = None,
    teacher_logit_scale: float = 1.0,
    teacher_softcap: float | None = None,
    memory_budget: int | None = None,
) -> Tensor:
    """Compute how far a student's softmax is from a teacher's. Only the student gets gradients.

    Args:
        input: The student's hidden states, of shape (..., H).
        linear_weight: The student's head, of shape (C, H).
        teacher_input: Of shape (..., H2).
        teacher_weight: Of shape (C, H2).
        beta: 0 gives KL(teacher || student), and 1 gives KL(student || teacher). Between them it is
            beta KL(teacher || m) + (1 - beta) KL(student || m), with the mixture
            m = beta teacher + (1 - beta) student.
        temperature: Divides both logits, after the scale and the soft cap. The result is not
            multiplied by its square.
        mask: Bool or integer, of shape (...). Rows where it is 0 add nothing.
        reduction: "mean" over the rows that count (0 if none does), "sum" or "none".
        linear_bias: As in `linear_cross_entropy`, like the next two.
        logit_scale: Multiplies the student's logits, before the soft cap.
        softcap: Turns each logit x into softcap * tanh(x / softcap).
        teacher_bias: The teacher's `linear_bias`.
        teacher_logit_scale: The teacher's `logit_scale`.
        teacher_softcap: The teacher's `softcap`.
        memory_budget: Bytes for a chunk of both logits and the work on it.

    Returns:
        The divergence in nats, in float32 unless the input is float64.
    """
    student = Request(
        input,
        None,
        (linear_weight, linear_bias),
        reduction=reduction,
        logit_scale=logit_scale,
        softcap=softcap,
        temperature=temperature,
        memory_budget=memory_budget,
    )
    teacher = student._replace(
        input=teacher_input,
        head=(teacher_weight, teacher_bias),
        logit_scale=teacher_logit_scale,
        softcap=teacher_softcap,
    )
    return divergence.run(student, teacher, beta, mask)[0]
