"""A servo's saturation as a constraint. Inside the dynamics, it hides the control from gradients."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from armloop.dynamics.problem import Problem, System


def _within_torque(arm: Any, unlimited: Any, inputs: str, x: Any, u: Any) -> dict[str, Any]:
    limit, wanted = arm.limits.torque, unlimited.actuate(x, u, inputs)[0]
    least, most = arm.actuators.torque_range(limit, x[arm.n :])
    limited = np.flatnonzero((limit > 0) & np.isfinite(limit)).tolist()
    excess = [side[j] / limit[j] for side in (wanted - most, least - wanted) for j in limited]
    return {"saturation": ca.vertcat(*excess)}


def unsaturated(arm: Any, form: tuple[Any, ...], problem: Problem) -> Problem:
    """Return `problem` on servos that never saturate, with a constraint that keeps them where the real ones do not.

    Args:
        arm: A `Mechanism`.
        form: The arguments of its step that made the problem's system; the first is the kind of `inputs`.
    """
    system, unlimited = problem.system, copy.copy(arm)
    unlimited.limits = replace(arm.limits, torque=np.where(arm.limits.torque > 0, np.inf, 0.0))
    unlimited.actuators = replace(arm.actuators, curve=None)
    smooth = System(partial(unlimited._step, *form), system.nx, system.nu, system.dt, low=system.low, high=system.high)
    return problem.on(smooth).extended(constraints=partial(_within_torque, arm, unlimited, form[0]))
