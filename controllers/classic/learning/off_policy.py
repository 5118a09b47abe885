"""What a policy would cost, estimated from episodes that another policy ran, by importance sampling."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.controllers.solvers.dp.convergence import check_discount

MIN_EFFECTIVE_SAMPLES = 30  # the usual least for which a Student's t interval is trusted


@dataclass(frozen=True)
class Evaluation:
    """An off-policy estimate of a policy's cost.

    Attributes:
        value, interval: The expected discounted cost of an episode, by weighted per-decision importance sampling,
            and its confidence interval. Both are None when the data cannot tell; `reason` then says why.
        effective_samples: How many episodes of the policy itself the data is worth.
        estimates: Whatever the verdict: "ordinary" and "per-decision", which are unbiased, and "weighted" and
            "weighted per-decision", which scatter far less.
    """

    value: float | None
    interval: tuple[float, float] | None
    reason: str | None
    effective_samples: float
    estimates: dict[str, float]


def evaluate_off_policy(
    costs: ArrayLike,
    choices: ArrayLike,
    target: ArrayLike,
    behaviour: ArrayLike,
    *,
    discount: float = 1.0,
    confidence: float = 0.95,
) -> Evaluation:
    """Evaluate the policy `target` from independent episodes that `behaviour` ran. Rewards work as costs do.

    Args:
        costs, choices: (episodes, steps): each step's cost and its action's index. Pad a short episode with
            costs of 0 and equal probabilities.
        target, behaviour: (episodes, steps, actions): each policy's probabilities in the states visited.
    """
    check_discount(discount)
    if not 0 < confidence < 1:
        raise InputError(f"confidence is {confidence}, and must lie between 0 and 1.")
    costs = checked("costs", costs, None, None)
    if not costs.size:
        raise InputError("Give at least one episode of at least one step.")
    count, costs = len(costs), costs * discount ** np.arange(costs.shape[1])
    weights = _ratios(checked("choices", choices, *costs.shape), target, behaviour).cumprod(axis=1)
    totals = weights.sum(axis=0)
    shares = np.divide(weights, totals, out=np.zeros_like(weights), where=totals > 0)
    means = (shares * costs).sum(axis=0)
    estimates = {
        "ordinary": float(weights[:, -1] @ costs.sum(axis=1) / count),
        "per-decision": float((weights * costs).sum() / count),
        "weighted": float(shares[:, -1] @ costs.sum(axis=1)),
        "weighted per-decision": float(means.sum()),
    }
    effective = float(1 / (shares**2).sum(axis=0).max()) if totals[-1] > 0 else 0.0
    if not effective >= MIN_EFFECTIVE_SAMPLES - 1e-6:
        reason = f"For this policy the data is worth {effective:.1f} episodes, and {MIN_EFFECTIVE_SAMPLES} are needed."
    elif abs(totals[-1] / count - 1) > 4 * weights[:, -1].std() / math.sqrt(count) + 1e-6:
        # Even weights hide episodes that the policy often runs and the data never did. Their mean does not.
        reason = f"The weights average {totals[-1] / count:.3g}, not 1: the data misses much of what it does."
    else:
        # The jackknife: how far leaving out each episode would move the value.
        left_out = (shares * (costs - means) / (1 - shares)).sum(axis=1)
        value = estimates["weighted per-decision"]
        half = float(stdtrit(effective - 1, (1 + confidence) / 2) * np.linalg.norm(left_out))
        return Evaluation(value, (value - half, value + half), None, effective, estimates)
    return Evaluation(None, None, f"{reason} Record more, or nearer to this policy.", effective, estimates)


def _ratios(choices: Array, target: ArrayLike, behaviour: ArrayLike) -> Array:
    target = checked("target", target, *choices.shape, None)
    behaviour = checked("behaviour", behaviour, *target.shape)
    if any((policy < 0).any() or not np.allclose(policy.sum(axis=2), 1) for policy in (target, behaviour)):
        raise InputError("Each policy needs probabilities that sum to 1 at every step.")
    if not np.isin(choices, range(target.shape[2])).all():
        raise InputError(f"choices must be indices from 0 to {target.shape[2] - 1}.")
    if (behaviour[target > 0] == 0).any():
        raise InputError(
            "The target policy takes an action that the behaviour policy never does. No data can judge it."
        )
    above, below = (np.take_along_axis(p, choices.astype(int)[..., None], axis=2)[..., 0] for p in (target, behaviour))
    if (below == 0).any():
        raise InputError("An episode holds an action to which the behaviour policy gives no chance.")
    return above / below
