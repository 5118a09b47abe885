"""From a hand in a robot file to the gripper that armloop drives."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import Fingers, GripperDrive, Linkage
from armloop.dynamics.loading.hands import Hand, carried
from armloop.dynamics.loading.hulls import MESH, hull, slabs
from armloop.dynamics.loading.jaws import Jaws
from armloop.dynamics.loading.joints import Coupling, ancestors
from armloop.dynamics.loading.linkages import Stroke, actuator_lengths
from armloop.dynamics.loading.shapes import Outline, shapes_of
from armloop.dynamics.robot import PREFIX, TOOL_SITE, VisualMesh
from armloop.dynamics.spec import ArmSpec, Gripper, JointLimits
from armloop.dynamics.transforms import rotation_of

UNSTATED_FORCE, UNSTATED_SPEED = 20.0, 0.2  # N on each pad, and m/s at which the gap opens
_FORCES, _MOST_SPEED = (1.5, 250.0), 1.0  # likewise; a file that gives less or more has filled in some number
_MOST_MOTORS = 6  # a hand with more is a dexterous one, which has no single way to close
_LEVER = 0.05  # m of gap for each rad, where no shapes tell
_AT_THE_PADS = 0.35  # of the fingers' length, within which the file's own tool counts as between them


def unclaimed(spec: ArmSpec, hands: list[Hand]) -> list[Hand]:
    """Return the hands, without what the settings make the arm's: by `joints`, or by a device and no `gripper`."""
    claimed = {*(spec.joints or ()), *(spec.bus.joints if spec.bus else ())}
    named = [hand for hand in hands if spec.gripper and spec.gripper.joint in hand.joints]
    claimed -= {spec.gripper.joint} if spec.gripper else set()
    named = [hand._replace(joints=[name for name in hand.joints if name not in claimed]) for hand in named]
    return named + [hand for hand in hands if claimed.isdisjoint(hand.joints) and hand not in named]


def take_gripper(
    source: mujoco.MjSpec,
    model: mujoco.MjModel,
    spec: ArmSpec,
    hands: list[Hand],
    tool: int,
    couplings: dict[str, Coupling],
    locked: dict[str, float],
    visuals: dict[str, VisualMesh],
    notes: list[str],
) -> "FileGripper | None":
    """Return the gripper of the arm whose tool is on the body `tool`, and put a tool that was guessed in its gap."""
    hand = _tools_hand(model, spec, hands, tool)
    if hand and _make_solid(source, model, hand, visuals):
        model = source.compile()
        notes.append("The gripper has no collision shapes, so those that are shown collide.")
    found = FileGripper(model, spec, hand, couplings, locked, visuals) if hand else None
    found = found if found and found.setting else None
    if idle := [name for each in hands if not (found and each is hand) for name in each.joints]:
        notes.append(f"Locked the fingers {', '.join(idle)}; list them in `joints` to control them.")
    if found and found.setting and not spec.gripper:
        joint, opened, closed = found.setting.joint, found.setting.open, found.setting.closed
        notes.append(f"The gripper is {joint!r}, open at {opened:.4g} and closed at {closed:.4g}; see `gripper`.")
    if found and spec.tool is None and not any(spec.tool_offset) and found.centre_tool(source):
        notes[:] = [re.sub("^The tool is .*;", "The tool is between the fingers;", note) for note in notes]
    return found


def _make_solid(source: mujoco.MjSpec, model: mujoco.MjModel, hand: Hand, visuals: dict[str, VisualMesh]) -> bool:
    """Let fingers without a collision shape collide as they look, and a bare hand too. Return whether any now does."""
    fingers, palm = carried(model, hand.fingers), np.flatnonzero(model.body_weldid == hand.body).tolist()
    if shapes_of(model, fingers):
        return False
    bodies = fingers + ([] if shapes_of(model, palm) or not hand.body else palm)
    geoms = [geom for body in bodies for geom in source.body(model.body(body).name).geoms]
    for geom in geoms:
        if (visual := visuals.get(geom.name)) and geom.type != MESH:
            try:
                corners = hull(Path(visual.file)).tolist()
            except ValueError:  # flat, as a label is
                continue
            mesh = source.add_mesh(name=PREFIX + geom.name, uservert=corners, scale=visual.scale)
            mesh.refpos, mesh.refquat = visual.refpos, visual.refquat
            geom.type, geom.meshname, geom.group = MESH, mesh.name, visual.group
        geom.contype = geom.conaffinity = 1
    return bool(geoms)


def _tools_hand(model: mujoco.MjModel, spec: ArmSpec, hands: list[Hand], tool: int) -> Hand | None:
    """Return the hand that is the gripper: the one that is named, or else the nearest to the body `tool`."""
    if spec.gripper:
        return next((hand for hand in hands if spec.gripper.joint in hand.joints), None)
    chain = set(ancestors(model, tool))
    nearest = min(hands, key=lambda hand: len(chain ^ set(ancestors(model, hand.body))), default=None)
    own = nearest and (nearest.body in chain or model.body_weldid[tool] in ancestors(model, nearest.body))
    return nearest if own else None


class FileGripper:
    """A hand as its file has it, measured with the other joints at `locked` or their zero.

    Attributes:
        setting: `spec.gripper`, or what it would say; None if the hand cannot be driven.
        opened: Where its joints are when it is open.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        spec: ArmSpec,
        hand: Hand,
        couplings: dict[str, Coupling],
        locked: dict[str, float],
        visuals: dict[str, VisualMesh],
    ) -> None:
        self._model, self._spec, self._hand, self._visuals = model, spec, hand, visuals
        self.setting: Gripper | None = None
        self.opened: dict[str, float] = {}
        qpos = model.qpos0.copy()
        for joint in map(model.joint, locked):
            if len(joint.qpos0) == 1:
                qpos[joint.qposadr[0]] = locked[joint.name]
        self._stroke = stroke = Stroke(model, hand, couplings, qpos, spec.gripper)
        if not stroke.driven or (len(stroke.driven) > _MOST_MOTORS and not spec.gripper):
            return
        self._jaws = jaws = Jaws(model, hand, stroke.poses)
        if jaws.sides:
            jaws.cut(self._slabs)
        for _ in range(2 if jaws.sides and not spec.gripper else 0):  # the pads move a little as the end does
            if (meeting := jaws.meeting()) < 1:
                stroke.shorten(meeting)
                jaws.poses = stroke.poses
        ends = stroke.of(stroke.driven[0]).round(9) + 0.0
        self.setting = spec.gripper or Gripper(joint=stroke.driven[0], open=float(ends[0]), closed=float(ends[-1]))
        self.opened = {name: float(stroke.of(name)[0]) for name in hand.joints}

    @property
    def actuators(self) -> list[int]:
        """The file's actuators that work it."""
        return np.flatnonzero(self._actuator_travel()).tolist() if self.setting else []

    def centre_tool(self, source: mujoco.MjSpec) -> bool:
        """Move the tool to where the pads meet, unless it is near there. Return whether it moved."""
        site, jaws = source.site(TOOL_SITE), self._jaws
        if not jaws.sides or self._model.body(site.parent.name).weldid[0] != self._hand.body:
            return False
        middle, frame = jaws.pads()[-1].mean(axis=0), jaws.data.body(site.parent.name)
        local = (middle - frame.xpos) @ frame.xmat.reshape(3, 3)
        if math.dist(local, site.pos) < _AT_THE_PADS * jaws.length:
            return False
        site.pos = local.round(6) + 0.0
        return True

    def finish(
        self, source: mujoco.MjSpec, joints: list[str], speeds: Mapping[str, float], notes: list[str]
    ) -> Linkage:
        """Give `source` the jaws' pieces, and return the gripper. `joints` are the arm's."""
        model, jaws, parts = self._model, self._jaws, self._stroke.joints()
        moving = carried(model, [model.body(joint.body).id for joint in parts])
        pads = jaws.pads() if jaws.sides else None
        travel = abs(parts[0].path[0]) * (1.0 if parts[0].slides else _LEVER)
        travel = travel if pads is None else float(np.ptp(np.linalg.norm(pads[:, 1] - pads[:, 0], axis=1)))
        linkage = {
            "hand": model.body(self._hand.body).name,
            "bodies": tuple(model.body(body).name for body in moving),
            "joints": parts,
            "drive": self._drive(travel, speeds, notes),
        }
        site = source.site(TOOL_SITE)
        between = set(ancestors(model, model.body(site.parent.name).id)) ^ set(ancestors(model, self._hand.body))
        if pads is None or any(model.joint(name).bodyid[0] in between for name in joints):
            notes.append("The gripper moves, but holds nothing: no shapes of it close on each other at the tool.")
            return Linkage.model_validate(linkage)
        self._add_pieces(source)
        jaws.show(0)
        frame = jaws.data.body(site.parent.name)
        axes = frame.xmat.reshape(3, 3) @ rotation_of(site.quat)
        origin = frame.xpos + frame.xmat.reshape(3, 3) @ site.pos
        measured = {"axis": jaws.axis @ axes, "approach": jaws.approach @ axes, "pad_path": (pads - origin) @ axes}
        sides = [list(dict.fromkeys(model.body(shape.body).name for shape in side)) for side in jaws.sides]
        rounded = {key: (value.round(9) + 0.0).tolist() for key, value in measured.items()}
        return Fingers.model_validate(linkage | rounded | {"sides": sides})

    def _slabs(self, shape: Outline, along: Array) -> list[Array]:
        """Return a mesh's slabs across the direction `along`, in its body's frame."""
        geom = self._model.geom(shape.geom)
        visual = self._visuals.get(geom.name)
        if not visual or geom.type[0] != MESH:
            return []
        mesh = geom.dataid[0]
        centred = rotation_of(geom.quat) @ rotation_of(self._model.mesh_quat[mesh]).T
        matrix = centred * visual.scale @ rotation_of(np.divide(visual.refquat, math.hypot(*visual.refquat))).T
        origin = geom.pos - centred @ self._model.mesh_pos[mesh] - matrix @ visual.refpos
        return [points @ matrix.T + origin for points in slabs(Path(visual.file), along @ matrix)]

    def _add_pieces(self, source: mujoco.MjSpec) -> None:
        """Let the pieces of each shape that was cut collide in its place. It keeps its mass and its looks."""
        shapes = [shape for side in self._jaws.sides for shape in side]
        cut = [shape for shape in shapes if sum(each.geom == shape.geom for each in shapes) > 1]
        for index, shape in enumerate(cut):
            whole = self._model.geom(shape.geom)
            geom, name = source.geom(whole.name), f"{PREFIX}jaw {index}"
            geom.contype = geom.conaffinity = 0
            mesh = source.add_mesh(name=name, uservert=shape.points.ravel().tolist(), scale=[1, 1, 1])
            mesh.refpos, mesh.refquat, mesh.inertia = (
                [0, 0, 0],
                [1, 0, 0, 0],
                mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
            )
            piece = geom.parent.add_geom(name=name, type=MESH, meshname=name, mass=0, group=3, rgba=geom.rgba)
            piece.pos, piece.quat, piece.alt.type = [0, 0, 0], [1, 0, 0, 0], mujoco.mjtOrientation.mjORIENTATION_QUAT
            piece.fromto[0], piece.material = np.nan, geom.material
            piece.contype, piece.conaffinity, piece.friction = whole.contype[0], whole.conaffinity[0], whole.friction

    def _actuator_travel(self) -> Array:
        data, lengths = mujoco.MjData(self._model), []
        for pose in self._stroke.poses[[0, -1]]:
            data.qpos[:] = pose
            lengths.append(actuator_lengths(self._model, data))
        return np.ptp(lengths, axis=0).round(9)

    def _drive(self, travel: float, speeds: Mapping[str, float], notes: list[str]) -> GripperDrive:
        """Return a drive with the force and speed that the settings or the file give, over a gap of `travel` m."""
        model, stroke = self._model, self._stroke
        spans = {name: span for name in self._hand.joints if (span := float(np.ptp(stroke.of(name)))) > 0}
        given = {name: self._spec.limits.get(name, JointLimits()) for name in spans}
        # The work that the motors can do over the stroke, J, and the strokes that they make in a second.
        efforts = {joint.name: np.abs(model.jnt_actfrcrange[joint.id]).max() for joint in map(model.joint, spans)}
        by_joints = sum(efforts[name] * spans[name] for name in stroke.driven) or math.inf
        by_actuators = sum(_effort(model, i, span) * span for i, span in enumerate(self._actuator_travel()) if span)
        force = min(by_joints, by_actuators or math.inf) / travel
        speed = travel * min((speeds[name] / spans[name] for name in stroke.driven if name in speeds), default=math.inf)
        set_force = sum(each.torque * spans[name] for name, each in given.items() if each.torque) / travel
        set_speed = travel * min((each.speed / spans[name] for name, each in given.items() if each.speed), default=0.0)
        force = set_force or (force if _FORCES[0] <= force <= _FORCES[1] else 0.0)
        speed = set_speed or (speed if speed <= _MOST_SPEED else 0.0)
        assumed = [f"{UNSTATED_FORCE:g} N"] * (not force) + [f"{UNSTATED_SPEED:g} m/s"] * (not speed)
        if assumed and not self._spec.bus:
            notes.append(f"The gripper is assumed to have {' and '.join(assumed)}; set `limits.{stroke.driven[0]}`.")
        return GripperDrive.rated(travel, force or UNSTATED_FORCE, speed or UNSTATED_SPEED)


def _effort(model: mujoco.MjModel, actuator: int, span: float) -> float:
    """Return an actuator's most force. For a spring without a limit, that is its pull halfway through its `span`."""
    control, stiffness = model.actuator_ctrladr[actuator], -model.actuator_biasprm[actuator, 1]
    if model.actuator_forcelimited[actuator]:
        return float(np.abs(model.actuator_forcerange[actuator]).max())
    if stiffness > 0:
        return float(stiffness * span / 2)
    most = np.abs(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control]).max()
    return float(most) if model.actuator_ctrllimited[control] else math.inf
