"""The check of a throw on exact shapes: the arm's swing, the ball's flight, and the room to coast."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.contacts import ContactQuery, part_name
from armloop.dynamics.objects import loose_bodies
from armloop.planning.coasting import SPARE, servos_lack_of_room
from armloop.planning.trajectory import Trajectory
from armloop.tasks.throw.ball import BALL
from armloop.tasks.throw.task import RELEASE, STEPS, TOO_HIGH, Throw

_LIFTED = 20  # the knot by which an object has left whatever it lay on
_SPARE_ROOM = 1.5 * SPARE  # to coast in: more than a bus asks for, since it judges the motion as it is tracked


def collision(task: Throw, poses: Array) -> str | None:
    """Return what the arm or the ball would run into in this motion, by MuJoCo's exact shapes."""
    if not task.checker.all_clear(poses, 0.3 * task.checker.clearance(task.start)):
        return "the arm would run into the scene, the bin or itself"
    contacts, q = ContactQuery(task.surroundings.robot), (poses[RELEASE - 1] + poses[RELEASE]) / 2
    model, ball = contacts.model, contacts.data.joint(BALL).qpos[:3]
    contacts.watched = np.arange(model.nbody) == model.body(BALL).id
    if task.arm.robot.scene.obstacles or loose_bodies(model):
        for pose in poses[_LIFTED::2]:  # to the end, since the fingers may fail to open
            ball[:] = task.equations.ball_state(pose, 0 * pose, task.centre).full()[:3, 0]
            if hit := _hit(contacts, pose):
                return f"the ball would hit {hit!r} in the swing"
    speeds, h = (poses[RELEASE] - poses[RELEASE - 1]) / task.step, task.step / 2
    ball[:], velocity = task.equations.ball_state(q, speeds, task.centre).full().reshape(2, 3)
    # An aim makes up for an error of the model, so the real ball is expected that much aside.
    falling = max(velocity[2] ** 2 + 2 * task.gravity * (ball[2] - task.values["goal"][2]), 0.0)
    velocity[:2] -= np.multiply(task.options.aim, task.gravity / max(velocity[2] + falling**0.5, 1.0))
    for half in range(2 * RELEASE, 2 * RELEASE + int(task.values["ball"][2] / h)):
        change = h * (task.arm.tree.gravity - task.values["ball"][1] * np.linalg.norm(velocity) * velocity)
        ball += h * (velocity + change / 2)
        velocity += change
        if velocity[2] < 0 and ball[2] < task.values["goal"][2] + TOO_HIGH:
            break
        if hit := _hit(contacts, poses[min(half // 2, STEPS)]):
            return f"the ball would hit {hit!r} on its way"
    lack = servos_lack_of_room(task.checker, Trajectory.through(poses, task.step), task.dt, _SPARE_ROOM)
    return lack and f"if {lack}"


def _hit(contacts: ContactQuery, q: Array) -> str | None:
    """Return the name of what the ball is in, with the arm at `q`."""
    ball = contacts.model.geom(BALL).id
    return next(
        (part_name(contacts.model, sum(each.geoms) - ball) for each in contacts.at(q) if each.distance < 0), None
    )
