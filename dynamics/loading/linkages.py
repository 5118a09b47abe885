"""How a hand's joints move as it closes on nothing, be they tied by mimics, tendons or loops of links."""

import copy

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import FingerJoint
from armloop.dynamics.loading.hands import Hand, carried, jaw_gaps
from armloop.dynamics.loading.joints import BALL, JOINT_EQUALITY, SLIDE, Coupling, driven_joint
from armloop.dynamics.loading.shapes import Outline, shapes_of
from armloop.dynamics.spec import Gripper

GRIPS = np.linspace(0, 1, 17)
"""At which a gripper is measured."""
_POWERS = GRIPS[:, None] ** np.arange(1, 5)
_STILL = 2e-4, 3e-3  # m and rad; a joint that moves less is welded
_STEP, _STEPS, _SETTLING = 1e-3, 60, 300  # s; steps from one grip to the next, and before the first
_HEAVY = 1e6  # kg m² added to the joints whose motion is given


class Stroke:
    """A hand's joints from open to closed.

    Attributes:
        driven: The joints that a motor, or the setting `gripper`, moves; the first stands for the gripper. If there
            are none, nothing else is set.
        poses: The model's `qpos` at each of the `GRIPS`.
    """

    def __init__(
        self, model: mujoco.MjModel, hand: Hand, couplings: dict[str, Coupling], qpos: Array, named: Gripper | None
    ) -> None:
        self._model, self._hand, self._qpos, self._data = model, hand, qpos, mujoco.MjData(model)
        self._couplings = {name: couplings[name] for name in hand.joints if name in couplings}
        self._ends: dict[str, Array] = {}
        if named:
            tie = couplings.get(named.joint, Coupling(named.joint, 1.0, 0.0))
            if tie.leader and named.open != named.closed:
                self._ends[tie.leader] = (np.array([named.open, named.closed]) - tie.offset) / tie.multiplier
        ranges = {name: span for name in self._motorised() if (span := self._range(name)) is not None}
        middle = {name: float(np.mean(span)) for name, span in (ranges | self._ends).items()}
        for name in [name for name in ranges if name not in self._ends]:
            self._ends[name] = ranges[name][:: 1 if self._closes_upward(name, ranges[name], middle) else -1]
        self.driven = list(self._ends)
        if self.driven:
            self.poses = self._trace()

    def shorten(self, grip: float) -> None:
        """Have the stroke end at what is now this grip."""
        self._ends = {name: ends[0] + np.array([0, grip * (ends[1] - ends[0])]) for name, ends in self._ends.items()}
        self.poses = self._trace()

    def of(self, joint: str) -> Array:
        """Return a joint's positions at the `GRIPS`."""
        return self.poses[:, self._model.joint(joint).qposadr[0]]

    def joints(self) -> tuple[FingerJoint, ...]:
        """Return the joints that move. Those that move no shape are left out, unless one is needed to lead."""
        model, found = self._model, []
        for joint in map(model.joint, self._hand.joints):
            moved, slides = self.of(joint.name) - self.of(joint.name)[0], bool(joint.type[0] == SLIDE)
            if joint.type[0] == BALL or (np.abs(moved).max() < _STILL[not slides] and joint.name not in self.driven):
                continue
            linear = np.allclose(moved, GRIPS * moved[-1], rtol=0, atol=1e-9)
            path = (moved[-1], 0, 0, 0) if linear else tuple(np.linalg.lstsq(_POWERS, moved)[0])
            frame = {"axis": tuple(joint.axis), "anchor": tuple(joint.pos), "body": model.body(joint.bodyid[0]).name}
            bare = not model.body_geomnum[carried(model, [int(joint.bodyid[0])])].any()
            found.append((not linear, bare, FingerJoint(name=joint.name, slides=slides, path=path, **frame)))
        found.sort(key=lambda each: each[:2])
        return (found[0][2], *(joint for _, bare, joint in found[1:] if not bare))

    def _motorised(self) -> list[str]:
        """Return the leading joints that an actuator moves. If none is moved, each that nothing else moves."""
        model, data = self._model, self._data
        leaders = [name for name in self._hand.joints if name not in self._couplings]
        leaders = [name for name in leaders if model.joint(name).type[0] != BALL]

        def lengths(positions: dict[str, float]) -> Array:
            data.qpos[:] = self._pose(positions)
            return actuator_lengths(model, data)

        still = lengths(dict.fromkeys(leaders, 0.0))
        moved = [
            name for name in leaders if np.ptp([lengths(dict.fromkeys(leaders, 0.0) | {name: 0.01}), still], 0).any()
        ]
        following = model.eq_obj1id[model.eq_type == JOINT_EQUALITY]
        tying = {each.leader for each in self._couplings.values()}
        return moved or [name for name in leaders if name in tying or model.joint(name).id not in following]

    def _range(self, name: str) -> Array | None:
        """Return a leader's range, or else what a follower's leaves it; within the goals that its servo takes."""
        model = self._model
        ties = {name: Coupling(name, 1.0, 0.0)} | {key: c for key, c in self._couplings.items() if c.leader == name}
        for joint, tie in zip(map(model.joint, ties), ties.values(), strict=True):
            if (span := _goals(model, joint.id)) is not None and joint.limited[0]:
                span = span.clip(*joint.range)
            span = span if span is not None and np.ptp(span) else joint.range
            if np.ptp(span):
                return np.sort((span - tie.offset) / tie.multiplier)
        return None

    def _closes_upward(self, name: str, span: Array, middle: dict[str, float]) -> bool:
        """Return whether the top of a joint's range brings its fingers nearer to the others, or to a fixed jaw."""
        model, data = self._model, self._data
        fingers = [shapes for body in self._hand.fingers if (shapes := shapes_of(model, carried(model, [body])))]
        branches = [carried(model, [body]) for body in self._hand.fingers]
        fingers = fingers or [[Outline(body, -1, model.body_ipos[[body]]) for body in each] for each in branches]
        if len(fingers) < 2:
            low, high = jaw_gaps(model, self._hand.body, name)
            return bool(high < low)
        centres = []
        for position in (middle[name], *span):
            data.qpos[:] = self._pose(middle | {name: position})
            mujoco.mj_kinematics(model, data)
            centres.append([Outline.cloud(shapes, data).mean(axis=0) for shapes in fingers])
        between, low, high = np.array(centres)
        return bool(np.sum((high - low) * (between.mean(axis=0) - between)) > 0)

    def _pose(self, positions: dict[str, float]) -> Array:
        """Return `qpos` with these leaders and their mimics in place."""
        qpos, placed = self._qpos.copy(), dict(positions)
        for name, tie in self._couplings.items():
            if tie.leader in positions:
                placed[name] = tie.offset + tie.multiplier * positions[tie.leader]
        for name, position in placed.items():
            qpos[self._model.joint(name).qposadr[0]] = position
        return qpos

    def _trace(self) -> Array:
        poses = np.array([self._pose({name: a + g * (b - a) for name, (a, b) in self._ends.items()}) for g in GRIPS])
        passive = [name for name in self._hand.joints if name not in self._ends]
        passive = [name for name in passive if name not in self._couplings or self._couplings[name].leader in passive]
        return _settled(self._model, poses, passive) if passive else poses


def _goals(model: mujoco.MjModel, joint: int) -> Array | None:
    """Return the ends of the positions that a servo at this joint can be sent to, if the file bounds them."""
    for index in range(model.nactuator):
        control, (offset, spring) = model.actuator_ctrladr[index], model.actuator_biasprm[index, :2]
        direct = driven_joint(model, index) == joint and model.actuator_dyntype[index] == mujoco.mjtDyn.mjDYN_NONE
        if direct and spring < 0 and model.actuator_ctrllimited[control]:
            gain, gear = model.actuator_gainprm[index, 0], model.actuator_gear[model.actuator_outadr[index], 0]
            return (gain * model.actuator_ctrlrange[control] + offset) / (-spring * gear)
    return None


def actuator_lengths(model: mujoco.MjModel, data: mujoco.MjData) -> Array:
    """Return how far each actuator is drawn out at `data.qpos`."""
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    return data.actuator_length.copy()


def _settled(model: mujoco.MjModel, poses: Array, passive: list[str]) -> Array:
    """Return `poses` with the `passive` joints where their springs and constraints take them."""
    model, flags = copy.copy(model), mujoco.mjtDisableBit
    model.opt.timestep = _STEP
    model.opt.disableflags |= int(flags.mjDSBL_CONTACT) | int(flags.mjDSBL_GRAVITY) | int(flags.mjDSBL_ACTUATION)
    ids = [model.joint(name).id for name in passive]
    free = np.isin(model.dof_jntid, ids)
    given = ~np.isin(np.searchsorted(model.jnt_qposadr, np.arange(model.nq), "right") - 1, ids)
    model.dof_frictionloss[:] = 0.0
    # Each passive joint gets the damping that lets it settle within a few steps, and constraints get stiff.
    model.dof_armature[free] = inertia = model.dof_M0[free].clip(1e-6, 1e-4)
    model.dof_damping[free] = 100 * inertia
    model.eq_solref[:], model.jnt_solref[:] = (4 * _STEP, 1.0), (4 * _STEP, 1.0)
    model.eq_solimp[:, :2] = model.jnt_solimp[:, :2] = 0.999
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    model.dof_armature[~free] = _HEAVY
    found: list[Array] = []
    before = data.qpos.copy()
    for pose in poses:
        for share in np.linspace(0, 2, _STEPS if found else _SETTLING).clip(max=1):
            data.qpos[given], data.qvel[~free] = (before + share * (pose - before))[given], 0.0
            mujoco.mj_step(model, data)
        found.append(np.where(given, pose, data.qpos))
        before = pose
    return np.array(found)
