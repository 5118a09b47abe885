"""A swing-up by feedback: pump energy into the arm, and let an LQR catch it at the top.

No gains suit all arms, so they are found by an evolution strategy on the model. The pumping follows Åström and Furuta,
"Swinging up a pendulum by energy control" (2000), and Spong, "The swing up control problem for the acrobot" (1995).
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.compiler.derivatives import linearize
from armloop.dynamics.compiler.equations import potential_energy
from armloop.dynamics.compiler.rollouts import Rollouts, clip
from armloop.dynamics.limits import Envelope
from armloop.dynamics.problem import Cost, Problem, System

# All chosen by trial.
_SHARE = 0.8  # of the torque limit; the rest is for feedback
_LONGEST = 30.0  # s of pumping that are simulated; bounds the time that the search takes
_EFFORT = 30.0  # the LQR's weight on a share of the torque, against a radian: the gentler, the wider its reach
_LAWS, _PARENTS, _FEWEST_ROUNDS, _MOST_ROUNDS = 256, 16, 10, 30
_SETTLED, _SETTLING = 0.02, 0.4  # rad and rad/s from the goal at which a swing is over, and s for the rest of the way
_SPEED_SHARE, _TRESPASS = 0.92, 10.0  # of what the safety layer allows, and the cost of each rad/s more
_BRISK, _HASTE = 3.5, 0.2  # times the natural frequency, and the cost of each rad/s more: a fast swing is hard to track
_MOST_GAIN = 1e6  # 1/rad: a motor that saturates at a microradian balances nothing
_KICK = 0.2  # s
_GAINS = {  # where the search for each begins
    "eagerness": (5, 100),  # on the share of the energy that is lacking
    "surplus": (-0.01, 0.03),  # of energy, to make up for damping
    "kick": (-5, 5),  # to leave the rest at the bottom
    "along": (0, 1),  # pumps by pushing along a joint's own motion
    "reacting": (-3, 3),  # pumps a joint without a motor through the inertia that they share
    "following": (-1, 1),  # pumps it by moving the mass in time with it
    "stiffness": (0, 2),  # this and the next keep the other joints near the goal meanwhile
    "damping": (0, 2),
    "counted": (0, 1),  # the share of those joints' speed that counts as energy
    "catching": (0.5, 3),  # times the LQR's reach, within which it takes over
}


def whole_turns(arm: Mechanism) -> Array:
    """Return which joints have a range of a whole turn or more, (n,)."""
    return (arm.limits.high - arm.limits.low >= 2 * np.pi) & ~arm.slides


def _scale(arm: Mechanism) -> Array:
    """Return how far each joint moves to shift the mass about as a radian does, rad or m."""
    return np.where(arm.slides, arm.size, 1.0)


@dataclass(frozen=True)
class _Law:
    """The feedback and its cost, on symbols.

    Attributes:
        climb: The energy from the start to the goal, J.
        rate: The arm's natural frequency, roughly, rad/s.
        gain, reach: The LQR, and the form `x' reach x` that is below 1 where it does not saturate.
    """

    arm: Mechanism
    envelope: Envelope
    step: float
    goal: Array
    strength: Array
    climb: float
    rate: float
    gain: Array
    reach: Array

    def _error(self, x: Any) -> Any:
        q, v = ca.vertsplit(x, self.arm.n)
        turns = whole_turns(self.arm) * ca.floor((q - self.goal) / (2 * np.pi) + 0.5)
        return ca.vertcat(q - self.goal - 2 * np.pi * turns, v)

    def _pumping(self, q: Any, v: Any, gains: Any) -> Any:
        """Return each motor's torque as a share of its strength."""
        arm, free, endless, scale = self.arm, self.arm.limits.torque == 0, whole_turns(self.arm), _scale(self.arm)
        middle = q - v * self.step / 2  # the speed belongs halfway through the step that has just been taken
        mass, counted = arm.mass_matrix(middle), v * (free + ~free * gains.counted if free.any() else 1)
        energy = potential_energy(arm.tree, middle) + ca.bilin(mass, counted, counted) / 2
        lack = gains.eagerness * ((potential_energy(arm.tree, ca.SX(self.goal)) - energy) / self.climb + gains.surplus)
        spring = gains.stiffness * (endless * ca.sin(q - self.goal) + ~endless * (q - self.goal) / scale)
        if not free.any():
            return lack * v - spring * ~endless
        own, swinging, roots = v / scale / self.rate, v * free / self.rate, ca.sqrt(ca.diag(mass))
        shared = mass @ (swinging / roots) / roots
        push = gains.along * own + gains.reacting * shared + gains.following * ca.sum1(swinging)
        return ca.fmin(ca.fmax(lack, -5), 5) * push - gains.damping * own - spring

    def torque(self, x: Any, u: Any, t: Any, law: Any) -> Any:
        gains, error = SimpleNamespace(**dict(zip(_GAINS, ca.vertsplit(law), strict=True))), self._error(x)
        pump = self.strength * (self._pumping(x[: self.arm.n], x[self.arm.n :], gains) + gains.kick * (t < _KICK))
        catch = self.arm.holding_torque(ca.SX(self.goal)) - self.gain @ error
        torque = ca.if_else(ca.bilin(self.reach, error, error) < gains.catching**2, catch, pump)
        return clip(torque, -self.strength, self.strength)

    def cost(self, x: Any, u: Any) -> Any:
        """Rewards both coming near the LQR's reach, and every second within it."""
        error, (q, v) = self._error(x), ca.vertsplit(x, self.arm.n)
        excess = ca.fabs(self.envelope.excess(q, v, _SPEED_SHARE)) / self.envelope.unit
        haste = ca.fmax(ca.fabs(v) / _scale(self.arm) - _BRISK * self.rate, 0)
        return ca.sum1(_TRESPASS * excess + _HASTE * haste) - 1 / (1 + ca.bilin(self.reach, error, error))


def _catcher(arm: Arm, system: System, goal: Array, strength: Array) -> tuple[Array, Array]:
    """Return the `gain` and `reach` of `_Law`."""
    from scipy.linalg import solve_discrete_are  # slow to import

    holding, powered = arm.holding_torque(goal), strength > 0
    (A,), (B,) = linearize(system, np.r_[goal, 0 * goal][None], holding[None])
    A, B = A * (1 - 1e-3 * system.dt), B[:, powered]  # what merely never settles is no reason to refuse
    scale, R = _scale(arm), np.diag(_EFFORT / strength[powered] ** 2)
    gain = np.zeros((arm.n, 2 * arm.n))
    with contextlib.suppress(ValueError):  # then the gain stays 0
        P = solve_discrete_are(A, B, np.diag(np.r_[1 / scale**2, 0.1 / scale**2]), R)
        gain[powered] = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    is_stable = np.abs(np.linalg.eigvals(A - B @ gain[powered])).max() < 1
    if not (is_stable and 0 < np.abs(gain).max() < _MOST_GAIN * strength.max()):
        raise InputError(
            "This arm's motors cannot balance it at the goal: a joint without a motor falls whatever they do. "
            "Give that joint a motor, or choose another task.goal."
        )
    spare = np.maximum(strength - np.abs(holding), 0.1 * strength)[powered]
    return gain, P * (np.diag(gain @ np.linalg.solve(P, gain.T))[powered] / spare**2).max()


def swing(
    arm: Arm, envelope: Envelope, system: System, start: Array, goal: Array, is_clear: Callable[[Array], bool]
) -> tuple[Array, bool]:
    """Return poses (knots, n) of `system` from rest at `start`, and whether they arrive at rest at `goal`.

    They may end whole turns away from it. If they do not arrive, they are led there from where they come nearest.
    """
    n, random = arm.n, np.random.default_rng(0)
    strength = _SHARE * np.where(np.isfinite(arm.limits.torque), arm.limits.torque, 100 * arm.inertias)
    climb = abs(float(potential_energy(arm.tree, ca.SX(goal)) - potential_energy(arm.tree, ca.SX(start)))) or 1.0
    rate = float(np.sqrt(climb / 2 / np.diag(arm.mass_matrix(goal).reshape(n, n))[~arm.slides].max(initial=1e-6)))
    law = _Law(arm.mechanism, envelope, system.dt, goal, strength, climb, rate, *_catcher(arm, system, goal, strength))
    problem, x0 = Problem(system, round(_LONGEST / system.dt), Cost(law.cost)), np.r_[start, np.zeros(n)]
    roll_out = partial(Rollouts(problem, law.torque, varied={"law": len(_GAINS)}).run, problem.table(), x0)

    low, high = np.transpose(list(_GAINS.values()))
    laws, attempts = random.uniform(low, high, (4 * _LAWS, len(low))), []
    for count in range(1, _MOST_ROUNDS + 1):
        parents = laws[np.argsort(roll_out(law=laws).costs, kind="stable")[:_PARENTS]]
        if count >= _FEWEST_ROUNDS:
            attempts = [_ended(arm, each, goal, system.dt) for each in roll_out(keep=["states"], law=parents).states]
            for poses, arrives in attempts:
                if arrives and is_clear(poses):
                    return poses, True
        sizes = 10 ** random.uniform(-3, -0.5, (_LAWS - _PARENTS, 1)) * (high - low)
        laws = np.vstack([parents, random.choice(parents, len(sizes)) + sizes * random.normal(size=sizes.shape)])
    return attempts[0][0], False


def _ended(arm: Arm, states: Array, goal: Array, step: float) -> tuple[Array, bool]:
    """Return the poses until they settle at the goal, or else come nearest to it, and then a smooth way there."""
    q, v = np.hsplit(states, 2)
    offsets = np.where(whole_turns(arm), (q - goal + np.pi) % (2 * np.pi) - np.pi, q - goal)
    inside = np.logical_and.accumulate(((q >= arm.limits.low) & (q <= arm.limits.high)).all(axis=1))
    away = np.where(inside, np.abs(np.hstack([offsets, v])).max(axis=1), np.inf)
    knot = np.maximum(away, _SETTLED).argmin()
    rest = offsets[knot] * (1 - np.linspace(0, 1, 2 + round(_SETTLING / step))[1:, None]) ** 3
    return np.vstack([q[: knot + 1], q[knot] - offsets[knot] + rest]), bool(away[knot] <= _SETTLED)
