"""Grasps from the model: how to take up an object with any gripper, and how to put it down."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arguments import numbers, rotation_matrix
from armloop.dynamics.arm import Arm
from armloop.dynamics.contacts import arm_bodies
from armloop.dynamics.limits import Envelope
from armloop.dynamics.objects import (
    axes_of,
    composed,
    inverted,
    object_mass,
    or_far_away,
    pose_indices,
    pose_of,
    require_object,
)
from armloop.dynamics.obstacles import is_solid
from armloop.planning.arguments import require_near
from armloop.planning.collision import CollisionChecker
from armloop.planning.geometry.loose import read_objects, tool_pose
from armloop.planning.goals import EXACT, angle_between
from armloop.planning.grips import GripModel, extent, narrow_ways
from armloop.planning.rrt import RrtConnect
from armloop.planning.validation import torque_shortfall

OPEN = 0.03
"""Below this grip, fingers count as open."""

JAMMED = 0.005
"""Fingers that are to take or to let go, and move by less than this share of their stroke, are jammed."""

_UP = np.array([0.0, 0.0, 1.0])
_ROOM = 0.008  # m between an open finger and the object: for 3 mm and 5° of error in its pose, and the arm's own
_NUDGE = 0.002  # m beyond its face that a fixed jaw goes, so that it finds an object which is a little off
_LEAST_ROOM = 0.002  # m of that for an object which nearly fills the gripper
_CLEARANCE = 0.0015  # m between the gripper and the scene, at the least
# The clearance to try for, and how far up its upper half an object is taken from the side, for a thick wrist's sake.
_ROUNDS = (0.004, 0.0), (_CLEARANCE, 0.6)
_DROP = 0.001  # m above its place at which an object is let go
_RESTING = 0.008  # m: an object that is said to be this near to what is beneath it, lies on that
_DEPTH_STEP = 0.001  # m between the depths at which a grasp is tried
_TILTS = np.radians(np.arange(0, 91, 15))  # of the approach from straight down, in the order in which they are tried
_ASKEW, _LEANING = 0.3, 0.12  # rad by which an arm with few joints may miss a grasp's orientation, and a placing's
_TURNING = 0.35  # rad by which such an arm may turn its hand as it draws back
_CONE = 0.7  # of the friction cone that a grasp may use, and of the friction for the object's weight
_LIFTS = 0.07, 0.02  # of the arm's length: how far an object is lifted, and under a shelf or at full stretch
_STAND_OFF = 0.04  # of the arm's length: how far from an object the fingers begin
_LIMIT_MARGIN = 0.03  # rad kept from the joints' limits
_GUESSES, _KNOTS, _YAWS = 12, 4, 48  # for inverse kinematics; on a straight way; at which an object may be put down
_TRIED, _DISTINCT = 12, 0.2  # poses in each round, and the rad by which they differ


@dataclass(frozen=True)
class Visit:
    """The arm's way to where its fingers close or open, and away. Paths are waypoints (count, n), end to end.

    Attributes:
        travel: Round the scene and the object.
        approach, retreat: The tool goes straight on these, with its fingers round the object.
        grasp: The object's pose in the tool, while it is held.
        lying: Its pose in the world, before it is taken or after it is left.
        grip: About where the fingers stall on it.
    """

    travel: Array
    approach: Array
    retreat: Array
    grasp: Array
    lying: Array
    grip: float


class GraspPlanner:
    """Plans for one arm and the control period `dt` (s). The same arguments give the same bits.

    In each call, `start` is the arm's pose (n,), `poses` are those of all objects, and the arm `may_touch` some parts
    of the scene. What cannot be done raises InputError.
    """

    def __init__(self, arm: Arm, dt: float) -> None:
        if not arm.robot.fingers:
            raise InputError(
                f"Picking needs two fingers that oppose each other, and {arm.name} has none. See `gripper`."
            )
        self.arm, self.fingers, self._envelope = arm, arm.robot.fingers, Envelope(arm, dt)
        self.checker, self._parts = CollisionChecker(arm), read_objects(arm.robot)
        self._rrt = RrtConnect(arm, self._envelope, self.checker)
        self._bounds, self._grips = self._envelope.inset(_LIMIT_MARGIN), dict[str, GripModel]()
        self._axis, self._approach = np.array(self.fingers.axis), np.array(self.fingers.approach)
        self._objections, self._closure = Counter[str](), 0.0

    def picks(
        self, start: Array, name: str, poses: Mapping[str, Array], may_touch: Sequence[str] = ()
    ) -> Iterator[Visit]:
        """Yield ways to take up an object, the best first. If there is none, raise."""
        self._require_graspable(name, poses)
        lying = self.settled(name, poses)
        ways, objections, found = self._ways(name, lying), Counter[str](), False
        top = float(extent(self._parts[name], _UP @ axes_of(lying))) - self._middle(name, lying)[2]
        for (clearance, higher), tilt in itertools.product(_ROUNDS, _TILTS):
            rotations, widths = self._rotations(ways, lying, tilt)
            closures = list(map(self.fingers.grip_at, widths))
            centres = np.array([self.fingers.pads(closure).mean(axis=0) for closure in closures])
            middle = lying[:3] + self._middle(name, lying) + higher * top * np.sin(tilt) * _UP
            for index, q in self._reaching(start, middle - np.matvec(rotations, centres), rotations, _ASKEW):
                self._scene, self._may_touch, self._objections = {**poses, name: lying}, may_touch, objections
                if visit := self._pick(start, name, q, middle, closures[index], clearance):
                    found = True
                    yield visit
        if not found:
            self._objections = objections
            raise self._refusal(
                f"No grasp of {name!r} at {_in_words(lying[:3])} was found", "Move it, or clear its way."
            )

    def place(
        self, start: Array, name: str, poses: Mapping[str, Array], grasp: Array, lay: Array,
        position: Any, orientation: Any = None, may_touch: Sequence[str] = (),
    ) -> Visit:  # fmt: skip
        """Return the way to put down the object in the hand, on the side that it lay on, unless `orientation` is given.

        Args:
            grasp, lay: Its pose in the tool, and that in the world before it was picked.
            position: For its centre, m. With x and y alone, it is put on what is there.
        """
        position = numbers("position", position, None)
        if len(position) not in (2, 3):
            raise InputError(f"A place has x and y, or x, y and z, and this one has {len(position)} numbers.")
        require_near(self.arm, "The place", np.r_[position, lay[2]][:3])
        self._scene, self._may_touch, self._objections = dict(poses), may_touch, Counter()
        if orientation is None:
            rotations = _turns(_UP, np.arange(_YAWS) * 2 * np.pi / _YAWS) @ axes_of(lay)
        else:
            rotations = rotation_matrix("orientation", orientation)[None]
        if len(position) == 2:
            top = self.arm.tree.links[0].origin[2] + self.arm.size
            position = np.r_[
                position, self._resting_height(name, pose_of(np.r_[position, 0], rotations[0]), poses, top)
            ]
            if not np.isfinite(position[2]):
                raise InputError(f"There is nothing at {_in_words(position[:2])} to put {name!r} on. Give its z too.")
        across = self._axis @ axes_of(grasp)
        self._closure = self.fingers.grip_at(extent(self._parts[name], np.array([across, -across])).sum())
        in_object = inverted(grasp)
        tools = position + rotations @ in_object[:3], rotations @ axes_of(in_object)
        for leaning in (_LEANING / 6, _LEANING):
            for _, q in self._reaching(start, *tools, leaning):
                if visit := self._place(start, name, q, grasp, position):
                    return visit
        raise self._refusal(f"No way was found to put {name!r} at {_in_words(position)}", "Choose another place.")

    def settled(self, name: str, poses: Mapping[str, Array]) -> Array:
        """Return an object's pose, less any small error in height that would have it float or sink."""
        pose = poses[name].copy()
        if (
            abs(gap := pose[2] - self._resting_height(name, pose, poses, (pose[:3] + self._middle(name, pose))[2]))
            < _RESTING
        ):
            pose[2] -= gap
        return pose

    def _require_graspable(self, name: str, poses: Mapping[str, Array]) -> None:
        robot, fingers = self.arm.robot, self.fingers
        if not self._parts[require_object(robot, name)]:
            raise InputError(f"{name!r} has no collision shape. Give it one in the robot file.")
        if np.isnan(poses[name][0]):
            raise InputError(f"Where {name!r} went is not known. Tell its pose with `observe_objects`.")
        slipping = (
            2 * _CONE * self._friction(name) * fingers.force / max(float(np.linalg.norm(self.arm.tree.gravity)), 1e-9)
        )
        for most, what in ((self.arm.rated_payload, "the arm is rated for"), (slipping, "the fingers hold")):
            if (mass := object_mass(robot, name)) > most:
                raise InputError(f"{name!r} weighs {mass:.3g} kg, and {what} {most:.2g}. Check its `mass`.")

    def _friction(self, name: str) -> float:
        """Return the coefficient between the fingers and an object."""
        model = self.arm.robot.model
        own = model.body_rootid[model.geom_bodyid] == model.body(name).id
        return float(model.geom_friction[own, 0].min(initial=self.fingers.friction))

    def _ways(self, name: str, lying: Array) -> list[tuple[Array, float]]:
        """Return the directions in which the fingers can close on an object, and its width in each."""
        ways, opening = narrow_ways(self._parts[name], axes_of(lying)), float(self.fingers.width(0.0))
        for room in (_ROOM, _LEAST_ROOM):
            if fitting := [
                (sign * way, width) for way, width in ways if width < opening - 2 * room for sign in (1, -1)
            ]:
                return fitting
        raise InputError(
            f"{name!r} is {1000 * ways[0][1]:.0f} mm wide as it lies, and the gripper opens to {1000 * opening:.0f}, "
            f"of which {2000 * _LEAST_ROOM:.0f} are for play. Turn it, or let `gripper.open` be wider."
        )

    def _middle(self, name: str, pose: Array) -> Array:
        """Return the middle of an object's own bounding box, from its origin, along the world's axes."""
        parts = self._parts[name]
        return np.asarray(axes_of(pose) @ (extent(parts, np.eye(3)) - extent(parts, -np.eye(3))) / 2)

    def _rotations(self, ways: list[tuple[Array, float]], lying: Array, tilt: float) -> tuple[Array, list[float]]:
        """Return the tool's rotations for closing in these `ways`, and the widths.

        It tilts about the closing axis; or outward from the base, which is all that an arm with five joints can do.
        """
        outward = np.cross(lying[:3] - self.arm.tree.links[0].origin, _UP)
        outward /= np.linalg.norm(outward) or 1.0
        own, rotations, widths = _frame(self._axis, self._approach), [], []
        for way, width in ways:
            down = _frame(way, -_UP) @ own.T
            leans = [_turns(way, tilt), _turns(way, -tilt)] if tilt else [np.eye(3)]
            leans += [_turns(outward, tilt)] * bool(tilt and abs((_turns(outward, tilt) @ way)[2]) < 0.55)
            rotations += [lean @ down for lean in leans]
            widths += [width] * len(leans)
        return np.array(rotations), widths

    def _reaching(self, start: Array, positions: Array, rotations: Array, within: float) -> Iterator[tuple[int, Array]]:
        """Yield the indices of the tool's poses that are met `within` an angle, with the arm's pose; best first."""
        envelope, shares = self._envelope, np.linspace(0, 2, _GUESSES).clip(max=1)[:, None]
        guesses = start + shares * (envelope.sample(np.random.default_rng(0), _GUESSES) - start)
        which = np.repeat(np.arange(len(positions)), _GUESSES)
        poses, met = self._solve(positions[which], rotations[which], np.tile(guesses, (len(positions), 1)))
        angles = angle_between(self.arm.tool_rotation(poses), rotations[which])
        # A joint near its limit leaves no room to lift, and a tenth of the angle allowed counts as a radian of travel.
        room = np.minimum(poses - envelope.low, envelope.high - poses) / envelope.unit
        costs = np.linalg.norm((poses - start) / envelope.unit, axis=1) + 10 * angles / within
        costs += 5 * (0.2 - room).clip(min=0).sum(axis=1)
        chosen: list[int] = []
        for index in np.argsort(costs, kind="stable").tolist():
            is_met = met[index] and angles[index] <= within and len(chosen) < _TRIED
            if is_met and (np.abs((poses[chosen] - poses[index]) / envelope.unit).max(axis=1) > _DISTINCT).all():
                chosen.append(index)
                yield int(which[index]), poses[index]

    def _solve(self, positions: Array, rotations: Array, guesses: Array) -> tuple[Array, Array]:
        """Return poses (count, n) with the tool in place, and turned as well as can be; and which are in place."""
        turning, placing = self.arm.kinematics.solver("pose"), self.arm.kinematics.solver("position")
        poses = turning.solve(turning.goal(positions, rotations), guesses, self._bounds)[0]
        poses, errors = placing.solve(positions, poses, self._bounds)
        return poses, errors < EXACT

    def _moved(self, q: Array, by: Array) -> Array | None:
        """Return the pose near `q` in which the tool has moved `by` (3,) without turning, if there is one."""
        (pose,), (met,) = self._solve(self.arm.tool_position(q) + by, self.arm.tool_rotation(q), q[None])
        return pose if met and np.abs((pose - q) / self._envelope.unit).max() < 0.6 else None

    def _straight(self, q: Array, *legs: Array) -> Array | None:
        """Return waypoints from `q` on which the tool moves straight by each of `legs` (3,) in turn."""
        path = [q]
        for leg in legs:
            count = _KNOTS if np.linalg.norm(leg) > _ROOM else 1
            for _ in range(count):
                if (pose := self._moved(path[-1], leg / count)) is None:
                    return None
                path.append(pose)
        turned = angle_between(self.arm.tool_rotation(path[-1]), self.arm.tool_rotation(q))
        return np.array(path) if turned < _TURNING else None

    def _pick(self, start: Array, name: str, q: Array, middle: Array, closure: float, clearance: float) -> Visit | None:
        """Return the grasp near `q` that gets nearest to `middle` with `clearance`. It stalls at about `closure`."""
        arm, lying, grip, parts = self.arm, self._scene[name], self._grip(name), self._parts[name]
        self._arrange(name, touches=True)
        self._closure, centre = closure, self.fingers.pads(closure).mean(axis=0)
        forward = arm.tool_rotation(q) @ self._approach
        deep = float(extent(parts, -forward @ axes_of(lying)) + (middle - lying[:3]) @ forward)
        clearance = min(clearance, max(deep / 3, _CLEARANCE))  # a low object needs all the depth that there is
        objection = "the fingers do not fit round it"
        for back in np.arange(0.0, deep + _STAND_OFF * arm.size, _DEPTH_STEP):
            axes = arm.tool_rotation(q)
            seen = composed(inverted(pose_of(middle - axes @ (centre + back * self._approach), axes)), lying)
            seen = grip.between(seen, _ROOM)
            if (pose := self._moved(q, lying[:3] - axes @ seen[:3] - arm.tool_position(q))) is None:
                return self._object("it is at the edge of the arm's reach")
            q, seen = pose, composed(inverted(tool_pose(arm, pose)), lying)
            if near := self._near_at_any_opening(q, clearance):
                objection = near
            elif grip.clearance(seen) >= min(clearance, self._play(name, axes)):
                break
        else:
            return self._object(objection)
        pinch = grip.closed_on(seen)
        if pinch is None or np.tan(pinch.skew) > _CONE * self._friction(name):
            return self._object(objection if back else "it would slip from the fingers")
        way_in = self._withdrawal(name, q, lying)
        # A swinging jaw that had to slide the object would wedge it against its support. So the fixed one goes to it.
        aside = seen[:3] - pinch.pose[:3]
        if way_in is not None and self.fingers.single_jaw and (gap := float(aside @ self._axis)) > 0:
            across = self._straight(q, arm.tool_rotation(q) @ self._axis * (gap + _NUDGE))
            way_in = None if across is None else np.vstack([across[-1], way_in])
        if way_in is None:
            return self._object("the arm has no room to come at it")
        if (
            not self._is_clear(way_in, name, touches=True)
            or (way_out := self._lift(name, way_in[0], pinch.pose)) is None
        ):
            return None
        self._arrange(name)
        return self._visit(start, way_in[::-1], way_out, pinch.pose, lying)

    def _place(self, start: Array, name: str, q: Array, grasp: Array, position: Array) -> Visit | None:
        """Return the way to let go as near above `position` as is clear, with the arm about at `q`."""
        arm = self.arm
        self._arrange(name, grasp)
        for rise in np.arange(_DROP, _RESTING, _DROP):
            if (pose := self._moved(q, position + rise * _UP - composed(tool_pose(arm, q), grasp)[:3])) is None:
                return self._object("it is at the edge of the arm's reach")
            if not (near := self._near_at_any_opening(q := pose, 0.8 * _DROP)):
                break
        else:
            return self._object(near)
        lying = composed(tool_pose(arm, q), grasp)
        lying[2] -= rise
        # A fixed jaw stays against the object when the other opens.
        aside = arm.tool_rotation(q) @ (grasp[:3] - self._grip(name).between(grasp, _ROOM / 2)[:3])
        if (way_out := self._withdrawal(name, q, lying, aside)) is None:
            return self._object("the arm has no room to draw back")
        self._scene[name] = lying
        if not self._is_clear(way_out, name, touches=True) or (way_in := self._lift(name, q, grasp)) is None:
            return None
        return self._visit(start, way_in[::-1], way_out, grasp, lying)

    def _lift(self, name: str, q: Array, grasp: Array) -> Array | None:
        """Return the way straight up from `q` with an object in the hand."""
        for share in _LIFTS:
            if (path := self._straight(q, share * self.arm.size * _UP)) is None:
                self._object("the arm cannot go straight up or down there")
            elif self._is_clear(path, name, grasp):
                return path
        return None

    def _withdrawal(self, name: str, q: Array, lying: Array, aside: Array | None = None) -> Array | None:
        """Return the way on which the open fingers draw back from an object, until they are well clear of it."""
        arm, grip, tool = self.arm, self._grip(name), tool_pose(self.arm, q)
        seen = composed(inverted(tool), lying)
        tips = extent(self._parts[name], -self._approach @ axes_of(seen)) - seen[:3] @ self._approach
        back = float(tips) + grip.reach + _STAND_OFF * arm.size
        legs = [aside] if aside is not None and np.linalg.norm(aside) > EXACT else []
        path = self._straight(q, *legs, -back * axes_of(tool) @ self._approach)
        if path is None:
            return None
        gaps = [grip.clearance(composed(inverted(tool_pose(arm, pose)), lying)) for pose in path[len(legs) :]]
        return path if min(gaps) >= min(0.6 * gaps[0], _ROOM) else None

    def _play(self, name: str, axes: Array) -> float:
        """Return a little less than the room that the open fingers can leave on either side of an object."""
        way = (axes @ self._axis) @ axes_of(self._scene[name])
        width = extent(self._parts[name], np.array([way, -way])).sum()
        return max(0.4 * float(self.fingers.width(0.0) - width), _LEAST_ROOM / 2)

    def _visit(self, start: Array, approach: Array, retreat: Array, grasp: Array, lying: Array) -> Visit | None:
        if (torque_shortfall(self.arm, np.vstack([approach, retreat])) > 0).any():
            return self._object("the arm is too heavy to hold there")
        if collision := self.checker.collision(approach[0]):
            return self._object(collision)
        if travel := self._rrt.path(start, [approach[0]]):
            return Visit(np.array(travel), approach, retreat, grasp, lying, self._closure)
        return self._object("the search for a path there ran out of time")

    def _is_clear(self, path: Array, name: str, grasp: Array | None = None, touches: bool = False) -> bool:
        """Return whether nothing touches on a `path`, but for what lies on something at its start."""
        self._arrange(name, grasp, touches)
        blocked = self.checker.tolerating(path[:1], self._envelope.unit).first_blocked(path, _CLEARANCE)
        if blocked >= 0:
            self._object(self.checker.collision(path[blocked + 1], within=self.checker.margin))
        return blocked < 0

    def _arrange(self, name: str, grasp: Array | None = None, touches: bool = False) -> None:
        """Count the object as in the hand at `grasp`; or else where it lies, unless the arm `touches` it."""
        self.checker.set_objects(
            self._scene | ({} if grasp is None else {name: grasp}), None if grasp is None else name
        )
        self.checker.set_grip(0.0 if grasp is None else self._closure)
        self.checker.allow([*(each for each in self._may_touch if each != name), *[name] * touches])

    def _near_at_any_opening(self, q: Array, within: float) -> str | None:
        """Return in words what comes `within` (m) of the arm at `q`, while its fingers close or open."""
        for share in (0.0, 0.5, 1.0):
            self.checker.set_grip(share * self._closure)
            if collision := self.checker.collision(q, within=within):
                return collision
        return None

    def _object(self, cause: str | None) -> Any:
        """Note why a way will not do, and return None."""
        self._objections[cause or "something is in the way"] += 1

    def _refusal(self, what: str, advice: str) -> InputError:
        causes = self._objections.most_common(1) or [("it is out of the arm's reach, with the hand so turned", 0)]
        return InputError(f"{what}: {causes[0][0]}. {advice}")

    def _grip(self, name: str) -> GripModel:
        if name not in self._grips:
            self._grips[name] = GripModel(self.arm.robot, name)
        return self._grips[name]

    def _resting_height(self, name: str, pose: Array, poses: Mapping[str, Array], top: float) -> float:
        """Return an object's z if it lay on the first thing that is below the height `top`; minus infinity if none."""
        model, data = self.arm.robot.model, mujoco.MjData(self.arm.robot.model)
        data.qpos[pose_indices(model, poses)] = [or_far_away(each) for each in poses.values()]
        mujoco.mj_kinematics(model, data)
        roots, point = model.body_rootid[model.geom_bodyid], np.r_[(pose[:3] + self._middle(name, pose))[:2], top]
        others = ~np.isin(roots, [model.body(name).id, *model.body_rootid[arm_bodies(self.arm.robot)]])
        drops = []
        for geom in np.flatnonzero(others & is_solid(model)).tolist():
            if (kind := model.geom_type[geom]) == mujoco.mjtGeom.mjGEOM_MESH:
                drops.append(mujoco.mj_rayMesh(model, data, geom, point, -_UP))
            elif kind != mujoco.mjtGeom.mjGEOM_HFIELD:
                size = model.geom_size[geom] * (kind != mujoco.mjtGeom.mjGEOM_PLANE)  # a plane is only drawn finite
                drops.append(mujoco.mju_rayGeom(data.geom_xpos[geom], data.geom_xmat[geom], size, point, -_UP, kind))
        surface = top - min((drop for drop in drops if drop >= 0), default=np.inf)
        return float(surface + extent(self._parts[name], -_UP @ axes_of(pose)))


def _frame(across: Array, along: Array) -> Array:
    """Return axes of which the first is `across`, and the second as near to `along` as that allows."""
    along = along - across * (across @ along)
    along = along / np.linalg.norm(along)
    return np.column_stack([across, along, np.cross(across, along)])


def _turns(axis: Array, angles: Any) -> Array:
    """Return the rotations (..., 3, 3) by `angles` about a unit axis."""
    cross, angles = np.cross(np.eye(3), axis), np.asarray(angles)[..., None, None]
    return np.asarray(np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross)


def _in_words(point: Array) -> str:
    return f"({', '.join(f'{value:z.3f}' for value in point)}) m"
