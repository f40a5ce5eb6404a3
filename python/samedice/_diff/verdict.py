"""Decides at each point whether rounding explains the distance."""

import math
from typing import NamedTuple

from samedice._diff.distance import Distance
from samedice._diff.precision import FLOAT32, Precision

# A shake is several roundings already, so the margin is small.
_MARGIN = 2.0
# Beyond this relative noise a model responds in jumps, which one shaken run can miss.
_LINEAR = 0.04
_STANDARD_ERRORS = 3.0


class Verdict(NamedTuple):
    """Figures that are relative to the reference, and what is wrong, if anything is."""

    error: float
    allowance: float
    bias: float
    bias_allowance: float
    reason: str


def _verdict(distance: Distance, allowed: float, bias_allowance: float) -> Verdict:
    scale = distance.scale or max(distance.error, allowed) or 1.0
    error, allowance, reason = distance.error / scale, allowed / scale, ""
    if distance.wild:
        error = math.inf
        reason = f"has {distance.wild} values that are finite in only one run"
    elif not error <= allowance:
        reason = f"is off by {error:.1e}, where rounding explains {allowance:.1e}"
    elif abs(distance.bias) > bias_allowance:
        reason = (
            f"is {100 * abs(distance.bias):.2g}% too {'large' if distance.bias > 0 else 'small'} "
            f"on average, where rounding explains {100 * bias_allowance:.2g}%"
        )
    return Verdict(error, allowance, distance.bias, bias_allowance, reason)


def of_weights(distance: Distance, precision: Precision) -> Verdict:
    """Judge weights, which were rounded once and then summed in float32."""
    allowance = 1.25 * precision.unit + FLOAT32.shake
    return _verdict(distance, allowance * distance.scale + 64 * precision.step, allowance)


def of_integers(distance: Distance, noise: float) -> Verdict:
    """Judge indices or a mask. Rounding moves those that come from a near tie."""
    found = _verdict(distance, _MARGIN * noise, 0.0)
    unequal = round(distance.error**2 * distance.count)
    reason = f"differs in {unequal} of {distance.count} values" if found.reason else ""
    return found._replace(reason=reason)


def of_results(distance: Distance, noise: float, precision: Precision, backward: bool) -> Verdict:
    """Judge computed values, given the size of their change in a shaken run."""
    few = 1 + 4 / distance.count  # a few values measure the noise badly
    noise = max(noise, precision.shake * distance.scale + precision.step)
    relative = noise / distance.scale if distance.scale else 0.0
    margin = _MARGIN * max(relative / _LINEAR, 1)
    if precision.unit <= FLOAT32.unit and relative > (1e-2 if backward else 1e-4):
        # Here a shake is over 100 roundings. An error of its size comes from a module that gives
        # other results in each run, unless it is small: a ReLU's gradient can flip in either run.
        margin = 0.25
    allowed = few * (margin * noise + precision.shake * distance.scale)
    # An error that all values share, as after a rounded constant, is amplified as the noise is.
    excess = max(relative - 4 * precision.shake, 0)
    shared = precision.bias + 0.1 * excess + 10 * excess * excess
    shared += 0.5 * precision.step / distance.mean if distance.mean else 0
    by_chance = max(distance.doubt, few * relative / math.sqrt(4 * distance.count))
    return _verdict(distance, allowed, shared + _STANDARD_ERRORS * by_chance)
