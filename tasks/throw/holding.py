"""What a throw's options put in the hand."""

import numpy as np

from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.gripping import add_fingers
from armloop.dynamics.objects import object_mass, require_object
from armloop.dynamics.robot import Robot
from armloop.tasks.kinds import ThrowOptions
from armloop.tasks.throw.ball import BALL, Ball, usual_mass
from armloop.tasks.throw.grasp import Gauge, Grasp

_LEAST_ROOM = 0.002  # m by which the fingers must open past what they throw
_SHRINKING = 0.9  # of the default ball's radius, until the fingers have room for it
_USUAL_ROOM = 0.4  # of that radius


def held_ball(arm: Arm, given: ThrowOptions) -> tuple[Ball, Grasp | None]:
    """Return the ball, or one that encloses the scene's object, and its grasp if the arm has fingers."""
    robot = arm.robot
    if (given.object or given.grasp) and not robot.fingers:
        raise InputError(f"{arm.name} has no fingers to hold anything with. Leave out task.object and task.grasp.")
    if given.object:
        if given.ball.mass or given.ball.radius:
            raise InputError("task.object has a mass and a size of its own. Leave out task.ball.")
        ball = Ball(object_mass(robot, require_object(robot, given.object)), _radius(robot, given.object), given.drag)
    else:
        radius = given.ball.radius or min(0.03, round(0.04 * arm.size, 3))
        ball = Ball(given.ball.mass or usual_mass(arm), radius, given.drag)
    if not robot.fingers:
        return ball, None
    grasp = _grasp(robot, ball, given)
    while not (given.object or given.ball.radius) and grasp.rooms.sum() < _USUAL_ROOM * ball.radius > _LEAST_ROOM:
        ball = Ball(ball.mass, round(_SHRINKING * ball.radius, 4), ball.drag)
        grasp = _grasp(robot, ball, given)
    what = repr(given.object) if given.object else f"A ball {2 * ball.radius:g} m across"
    if grasp.rooms.sum() < _LEAST_ROOM:
        raise InputError(
            f"{what} leaves the fingers no room to let go: they open to about {robot.fingers.width(0.0):.3f} m. "
            "Throw something smaller, or have `arm.gripper` open wider."
        )
    if (weight := ball.mass * np.linalg.norm(arm.tree.gravity)) > grasp.hold:
        raise InputError(
            f"{what} that weighs {weight:.2g} N would slip from the fingers, which can be trusted with "
            f"{grasp.hold:.2g} N. Throw something lighter."
        )
    return ball, grasp


def _radius(robot: Robot, name: str) -> float:
    """Return the radius of a ball that encloses an object, about its origin."""
    model = robot.model
    own = model.body_rootid[model.geom_bodyid] == model.body(name).id
    return float((np.linalg.norm(model.geom_pos[own], axis=1) + model.geom_rbound[own]).max())


def _grasp(robot: Robot, ball: Ball, given: ThrowOptions) -> Grasp:
    assert robot.fingers
    source = robot.source.copy()
    ball.add_to(source)
    add_fingers(source, robot.fingers)
    model = source.compile()
    if given.grasp:
        if np.linalg.norm(given.grasp[:3]) > ball.radius + robot.fingers.width(0.0) or not any(given.grasp[3:]):
            raise InputError(
                "task.grasp is not between the fingers. Give a position (m) and a quaternion, in the tool."
            )
        pose = np.r_[given.grasp[:3], np.divide(given.grasp[3:], np.linalg.norm(given.grasp[3:]))]
    else:
        pose = Gauge(robot.fingers, model, BALL).at_the_tips(ball.radius)
    return Gauge(robot.fingers, model, given.object or BALL).grasp(pose, ball.radius)
