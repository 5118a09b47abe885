"""The poses that an arm starts from and rests in."""

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.arguments import ROUNDING, out_of_range, require_radians
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import joint_units

CANDIDATES = 256  # poses that are ranked; each costs two SVDs when an arm without a `home` is loaded
HOME_MARGIN = 0.15  # of each range, kept from the limits so that a task can move both ways
_HOLDABLE = 0.95  # of a motor's torque
UNHOLDABLE = 100.0  # the cost of a pose that takes nearly all of a motor's torque; it outweighs every other term
INSET = 0.02  # rad that a keyframe is kept from the limits, since the safety layer acts just short of them


def home_and_rest(
    sampler: PoseSampler, keyframe: dict[str, float], locked: list[str], notes: list[str]
) -> tuple[Array, Array]:
    """Return the poses in the settings, which may also name `locked` joints, filling in what they leave out."""
    robot, home = sampler.robot, sampler.zero
    given = robot.spec.home
    if given is None or (isinstance(given, dict) and not given.keys() >= set(robot.joints)):
        search = _HomeSearch(sampler)
        drawn = search.off_limits(np.array([keyframe[name] for name in robot.joints])) if keyframe else None
        home = drawn if drawn is not None and search.accepts(drawn) else search.best()
        if keyframe and home is not drawn:
            notes.append("The file's keyframe is singular, colliding or past a limit; `home` is another pose.")
    if given is not None:
        home = given_pose(sampler, "home", given, home, locked)
        home = _within_limits(sampler, "home", home, HOME_MARGIN, notes)
        if collision := sampler.collision(home):
            raise InputError(f"At `home`, {collision}. Set another `home`, or change `scene` or `base`.")
    if _strain(sampler, home).max() > 1:
        _require_strength(sampler)
    rest = home if robot.spec.rest is None else given_pose(sampler, "rest", robot.spec.rest, home, locked)
    return home, _within_limits(sampler, "rest", rest, 0.0, notes)


def _strain(sampler: PoseSampler, q: Array) -> Array:
    """Return the share of each motor's torque that holding `q` takes; 0 where there is no motor."""
    limit = sampler.robot.limits.torque
    return np.abs(sampler.load(q)) / np.where(limit > 0, limit, np.inf)


def _lightest(sampler: PoseSampler) -> list[Array]:
    """Return poses that load the motors least, lightest first. Chance would miss the few that a weak arm holds."""
    from scipy.optimize import least_squares

    inset = 0.01 * (sampler.high - sampler.low)
    low, high = sampler.low + inset, sampler.high - inset
    found = [
        least_squares(lambda q: _strain(sampler, q) ** 2, np.clip(start, low, high), bounds=(low, high), max_nfev=40).x
        for start in (sampler.zero, *sampler.samples()[:7])
    ]
    return sorted(found, key=lambda q: _strain(sampler, q).max())


def _require_strength(sampler: PoseSampler) -> None:
    """Refuse an arm that can hold no pose at all."""
    q = _lightest(sampler)[0]
    if (strain := _strain(sampler, q)).max() > 1:
        j = int(strain.argmax())
        name, unit = sampler.robot.joints[j], "N m" if sampler.turns[j] else "N"
        raise InputError(
            f"The arm can hold no pose: at the lightest, joint {name!r} needs {abs(sampler.load(q)[j]):.4g} {unit} "
            f"and has {sampler.robot.limits.torque[j]:.4g}. Set `limits.{name}.torque`, or correct the file's masses."
        )


def _within_limits(sampler: PoseSampler, key: str, q: Array, margin: float, notes: list[str]) -> Array:
    """Return `q`, with the joints that narrowed `limits` shut out moved a share of their range inside."""
    limits = sampler.robot.limits
    outside, room = np.abs(q - np.clip(q, limits.low, limits.high)) > ROUNDING, margin * (sampler.high - sampler.low)
    if outside.any():
        notes.append(f"Moved `{key}` inside the limits of {', '.join(np.array(sampler.robot.joints)[outside])}.")
    return np.clip(q, limits.low + outside * room, limits.high - outside * room)


def given_pose(
    sampler: PoseSampler, key: str, pose: list[float] | dict[str, float], default: Array, locked: list[str]
) -> Array:
    """Return a pose from the settings as an array. It must lie within the joints' own travel."""
    joints = sampler.robot.joints
    if isinstance(pose, dict):
        for name in pose.keys() - {*joints, *locked}:
            raise unknown(f"joint in `{key}`", name, joints)
        pose = [pose.get(name, value) for name, value in zip(joints, default, strict=True)]
    if len(pose) != len(joints):
        raise InputError(f"`{key}` has {len(pose)} values, and needs one for each of {', '.join(joints)}.")
    for index, value in enumerate(pose):
        joint, turns = sampler.model.joint(joints[index]), sampler.turns[index]
        low, high = joint.range if joint.limited[0] else (-np.inf, np.inf)
        if not low - ROUNDING <= value <= high + ROUNDING:
            raise out_of_range(f"`{key}`", joints[index], value, low, high, not turns)
        if turns and np.isinf(low):
            require_radians(f"`{key}`", value)
    return np.array(pose, dtype=float)


class _HomeSearch:
    """Looks for a pose near the middle of the ranges with high manipulability and a light gravity load."""

    def __init__(self, sampler: PoseSampler) -> None:
        self.sampler, self.reach, self.span = sampler, sampler.extent()[0], sampler.high - sampler.low
        self.driven = sampler.robot.limits.torque > 0
        self.directions = min(3, len(self.span))
        self.centre = self._inside(sampler.zero, 0.3)
        self.nudges = 0.1 * np.minimum(self.span, np.pi) * np.sign(sampler.fractions(12) - 0.5)
        widest = np.where(sampler.turns, np.minimum(self.span / 2, 2.2), self.span / 2)
        spread = np.linspace(0.3, 1, CANDIDATES)[:, None] * widest
        self.poses = self._inside(self.centre + spread * (2 * sampler.fractions(CANDIDATES) - 1), HOME_MARGIN)

    def _inside(self, q: Array, margin: float) -> Array:
        """Return `q` kept a share of each range from its ends, with motorless joints at zero."""
        room = margin * self.span
        inside = np.clip(q, self.sampler.low + room, self.sampler.high - room).round(4)
        return np.where(self.driven, inside, self.sampler.zero)

    def off_limits(self, q: Array) -> Array:
        """Return `q` with the joints that lie on a limit, or a hair past it, moved just inside."""
        limits = self.sampler.robot.limits
        room = np.minimum(INSET * joint_units(~self.sampler.turns), self.span / 10)
        inside = np.clip(q, limits.low + room, limits.high - room)
        return np.where(self.driven & (np.abs(inside - q) < 2 * room), inside, q)

    def _measure(self, q: Array) -> tuple[Array, float]:
        """Return the singular values of the tool's motion, then of its motion and turning; and the cost of standing."""
        sampler, robot = self.sampler, self.sampler.robot
        load = _strain(sampler, q).max()
        # Steep penalties for a load above 60% of a motor's torque, and for a tool in the lowest 30% of its reach.
        cost = load + 20 * max(0, load - 0.6) + UNHOLDABLE * (load > _HOLDABLE)
        if robot.scene.floor is not None:
            cost += 20 * max(0, 0.3 - (sampler.data.site_xpos[sampler.tool, 2] - robot.scene.floor) / self.reach)
        jacobian = np.zeros((6, robot.model.nv))
        mujoco.mj_jacSite(robot.model, sampler.data, jacobian[:3], jacobian[3:], sampler.tool)
        jacobian = jacobian @ sampler.fold * np.where(sampler.turns, 1, self.reach)
        jacobian[:3] /= self.reach
        return np.concatenate([np.linalg.svd(rows, compute_uv=False) for rows in (jacobian[:3], jacobian)]), cost

    def _cost(self, q: Array) -> float:
        values, cost = self._measure(q)
        logs = np.log(values + 0.01)
        away = (q - self.centre) / np.where(self.sampler.turns, np.pi, self.span)
        return round(cost + away @ away - logs[: self.directions].sum() - logs[self.directions :].sum() / 2, 6)

    def _has_clearance(self, q: Array) -> bool:
        return not any(map(self.sampler.touching, (q, *(q + self.nudges))))

    def accepts(self, q: Array) -> bool:
        """Return whether `q` is fit to start from."""
        limits = self.sampler.robot.limits
        values, cost = self._measure(q)
        usual = np.median([self._measure(pose)[0] for pose in self.poses[-8:]], axis=0)
        singular = (values < 0.05 * usual - 1e-9)[: self.directions].any()
        inside = ((limits.low <= q) & (q <= limits.high)).all()
        return bool(inside and cost < UNHOLDABLE and not singular and not self.sampler.touching(q))

    def best(self) -> Array:
        """Return the best pose found."""
        sampler = self.sampler
        ranked = (*sorted(self.poses, key=self._cost), sampler.zero, *sampler.samples())
        free = [q for q in ranked if not sampler.touching(q)]
        if not free:
            raise InputError(
                f"In every pose tried, {sampler.collision(sampler.zero)} or the like. Check `scene` and `base`."
            )
        if _strain(sampler, free[0]).max() > _HOLDABLE:
            light = [q for q in (*free, *_lightest(sampler)) if _strain(sampler, q).max() <= _HOLDABLE]
            free = [q for q in light if not sampler.touching(q)] or free
        home = next(filter(self._has_clearance, free[:40]), free[0])
        for joint in range(len(home)):  # centre the joints that gain nothing by turning, such as the first
            tidy = np.where(np.arange(len(home)) == joint, self.centre, home)
            if self._cost(tidy) < self._cost(home) + 0.02 and self._has_clearance(tidy):
                home = tidy
        return home
