"""Contacts that hold in a swing.

MuJoCo's contacts leave out the centripetal and Coriolis acceleration of the bodies that touch. In a swing that is twice
gravity, and moves a grasped object further than the pads are squeezed, so that it pops out. This puts the term back.
It also makes the correction of `sliding`, without which opening pads grip for as long as they touch.
"""

import math

import mujoco
import numpy as np

from armloop.dynamics.robot import Robot

_SLOW = 0.25  # the sum of the joints' squared speeds, below which the term is some hundredths of gravity


class Carrying:
    """Corrects the `data` of a robot whose fingers move."""

    def __init__(self, robot: Robot, data: mujoco.MjData) -> None:
        assert robot.gripper
        model, self._data, self._dofs, self._qvel = robot.model, data, robot.dofs, data.qvel
        self._model, self._hand, self._rate = model, model.body(robot.gripper.hand).id, np.zeros((3, model.nv))
        self._own = set(robot.gripper.geoms(model))
        roots = model.body_rootid[model.geom_bodyid]
        free = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
        self._loose = {geom: int(roots[geom]) for geom in np.flatnonzero(np.isin(roots, free)).tolist()}

    def is_swinging(self) -> bool:
        """Return whether the arm moves fast enough for the term to count, with anything loose about."""
        return bool(self._loose) and (v := self._qvel[self._dofs]).dot(v) > _SLOW

    def correct(self) -> None:
        """Between the two halves of a step: add the term to each contact of the hand with a loose object."""
        model, data, own, loose = self._model, self._data, self._own, self._loose
        contacts, body, half_step = data.contact, None, model.opt.timestep / 2
        # A throw does this thousands of times, and on three numbers, lists are far quicker than arrays.
        dampings, speeds, wanted = data.efc_KBIP[:, 1].tolist(), data.efc_vel.tolist(), data.efc_aref
        fields = contacts.geom, contacts.efc_address, contacts.frame, contacts.friction[:, 0]
        for (first, second), row, frame, friction in zip(*(field.tolist() for field in fields), strict=True):
            thing, sign = (second, -1.0) if first in own else (first, 1.0)
            if not (thing in loose and (first in own or second in own)) or row < 0:
                continue
            if body != loose[thing]:  # the object turns with the hand, so only its centre's acceleration differs
                mujoco.mj_jacDot(model, data, self._rate, None, data.xipos[body := loose[thing]], self._hand)
                x, y, z = self._rate.dot(self._qvel).tolist()
            slip = []
            for axis in range(3):
                missing = sign * (frame[3 * axis] * x + frame[3 * axis + 1] * y + frame[3 * axis + 2] * z)
                # Speeds are half a step older than positions, which would look like slip.
                apparent = missing * half_step
                wanted[row + axis] += dampings[row + axis] * apparent - missing
                slip.append(speeds[row + axis] - apparent)
            wanted[row] -= friction * dampings[row + 1] * math.hypot(slip[1], slip[2])
