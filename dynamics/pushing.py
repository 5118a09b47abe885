"""A fingertip that pushes an object over a level surface, for the compiler.

Pushing is slow, so the object has no momentum: it gives way as its ellipsoidal limit surface says, and the contact
sticks or slides by Coulomb's law (Lynch, Maekawa and Tanie, 1992). Contact is resolved in each step without a spring,
so a step may be as long as the tip takes to cover a few millimetres.
"""

from typing import Any, NamedTuple

import casadi as ca
from numpy.typing import ArrayLike

from armloop.dynamics.problem import System

TIP, VELOCITY, PLACE, YAW = slice(0, 2), slice(2, 4), slice(4, 6), 6
"""The parts of the state: the tip's position (m) and velocity, and the object's position and yaw."""

_RESPONSE = 0.08  # s in which the tip takes up the velocity asked for, so that no plan has a corner


class Footprint(NamedTuple):
    """An object from above, in its own frame: a rectangle, grown by `rounding`; m.

    Attributes:
        half_x, half_y: Of the rectangle. Both are 0 for a disc.
        gyration: The greatest friction torque of the surface on it, over the greatest force.
    """

    half_x: float
    half_y: float
    rounding: float
    gyration: float


def harmonics(cos: Any, sin: Any) -> list[Any]:
    """Return the terms whose weighted sum is how far the tip extends in a direction: a Fourier series."""
    cos2, sin2 = cos * cos - sin * sin, 2 * cos * sin
    return [1 + 0 * cos, cos, sin, cos2, sin2, cos2 * cos2 - sin2 * sin2, 2 * cos2 * sin2]


def _step(x: Any, u: Any, dt: Any, footprint: Any, outline: Any, friction: Any) -> Any:
    velocity = x[VELOCITY] + (u - x[VELOCITY]) * dt / (dt + _RESPONSE)
    tip, cos, sin = x[TIP] + dt * velocity, ca.cos(x[YAW]), ca.sin(x[YAW])
    axes, half = ca.blockcat([[cos, -sin], [sin, cos]]), footprint[:2]
    local = axes.T @ (tip - x[PLACE])
    nearest = ca.fmin(ca.fmax(local, -half), half)
    distance = ca.sqrt(ca.sumsqr(nearest - local) + 1e-12)
    normal = (nearest - local) / distance
    radius = ca.dot(outline, ca.vertcat(*harmonics(*ca.vertsplit(axes @ normal))))
    tangent, depth = ca.vertcat(-normal[1], normal[0]), ca.fmax(footprint[2] + radius - distance, 0)
    point = nearest - footprint[2] * normal
    # The levers of a normal and a tangential impulse, which give the contact's mobility.
    lever_n, lever_t = ((point[0] * way[1] - point[1] * way[0]) / footprint[3] for way in (normal, tangent))
    along, across, coupling = 1 + lever_n**2, 1 + lever_t**2, lever_n * lever_t
    slip = dt * ca.dot(tangent, axes.T @ velocity)
    sticking = (along * slip - coupling * depth) / ca.fmax(across * depth - coupling * slip, 1e-9)
    ratio = ca.fmin(ca.fmax(sticking, -friction), friction)
    impulse = depth / ca.fmax(along + coupling * ratio, 0.25)  # with much friction, the divisor could reach 0
    place = x[PLACE] + axes @ (normal + ratio * tangent) * impulse
    return ca.vertcat(tip, velocity, place, x[YAW] + impulse * (lever_n + ratio * lever_t) / footprint[3])


def pushing_system(footprint: Footprint, outline: ArrayLike, friction: float, dt: float, speed: float) -> System:
    """Return the dynamics of a tip with this `friction` on the object, whose `outline` weighs the `harmonics`.

    The control is the tip's velocity, up to `speed` (m/s) along x and along y. Shapes are parameters of the kernel.
    """
    parameters: dict[str, Any] = {"footprint": list(footprint), "outline": outline, "friction": friction}
    return System(_step, 7, 2, dt, low=-speed, high=speed, parameters=parameters)
