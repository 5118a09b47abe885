"""The poses that an arm starts from and rests in."""

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.loading.motors import require_radians
from armloop.dynamics.poses import PoseSampler

CANDIDATES = 256
HOME_MARGIN = 0.15  # of each range
ROUNDING = 1e-4  # rad or m
UNHOLDABLE = 100.0  # the cost of a pose that takes nearly all of a motor's torque


def home_and_rest(
    survey: PoseSampler, keyframe: dict[str, float], locked: list[str], notes: list[str]
) -> tuple[Array, Array]:
    """Return the poses in the settings, which may also name `locked` joints, filling in what they leave out."""
    robot, home = survey.robot, survey.zero
    given = robot.spec.home
    if given is None or (isinstance(given, dict) and not given.keys() >= set(robot.joints)):
        search = _Search(survey)
        drawn = np.array([keyframe[name] for name in robot.joints]) if keyframe else None
        home = drawn if drawn is not None and search.accepts(drawn) else search.best()
        if keyframe and home is not drawn:
            notes.append("The file's keyframe is singular, colliding or past a limit; `home` is another pose.")
    if given is not None:
        home = given_pose(survey, "home", given, home, locked)
        home = _within_limits(survey, "home", home, HOME_MARGIN, notes)
        if collision := survey.collision(home):
            raise InputError(f"At `home`, {collision}. Set another `home`, or change `scene` or `base`.")
    rest = home if robot.spec.rest is None else given_pose(survey, "rest", robot.spec.rest, home, locked)
    return home, _within_limits(survey, "rest", rest, 0.0, notes)


def _within_limits(survey: PoseSampler, key: str, q: Array, margin: float, notes: list[str]) -> Array:
    """Return `q`, with the joints that narrowed `limits` shut out moved a share of their range inside."""
    limits = survey.robot.limits
    outside, room = np.abs(q - np.clip(q, limits.low, limits.high)) > ROUNDING, margin * (survey.high - survey.low)
    if outside.any():
        notes.append(f"Moved `{key}` inside the limits of {', '.join(np.array(survey.robot.joints)[outside])}.")
    return np.clip(q, limits.low + outside * room, limits.high - outside * room)


def given_pose(
    survey: PoseSampler, key: str, pose: list[float] | dict[str, float], default: Array, locked: list[str]
) -> Array:
    """Return a pose from the settings as an array. It must lie within the joints' own travel."""
    joints = survey.robot.joints
    if isinstance(pose, dict):
        for name in pose.keys() - {*joints, *locked}:
            raise unknown(f"joint in `{key}`", name, joints)
        pose = [pose.get(name, value) for name, value in zip(joints, default, strict=True)]
    if len(pose) != len(joints):
        raise InputError(f"`{key}` has {len(pose)} values, and needs one for each of {', '.join(joints)}.")
    for index, value in enumerate(pose):
        joint, turns = survey.model.joint(joints[index]), survey.turns[index]
        low, high = joint.range if joint.limited[0] else (-np.inf, np.inf)
        if not low - ROUNDING <= value <= high + ROUNDING:
            unit = "rad. Give radians, not degrees" if turns and abs(value) > np.pi else "rad" if turns else "m"
            raise InputError(
                f"`{key}` puts {joints[index]!r} at {value:g}, outside its range of {low:.4g} to {high:.4g} {unit}."
            )
        if turns and np.isinf(low):
            require_radians(f"`{key}`", value)
    return np.array(pose, dtype=float)


class _Search:
    """Looks for a pose near the middle of the ranges in which the tool moves freely and the motors have an easy job."""

    def __init__(self, survey: PoseSampler) -> None:
        self.survey, self.reach, self.span = survey, survey.extent()[0], survey.high - survey.low
        self.driven = survey.robot.limits.torque > 0
        self.directions = min(3, len(self.span))
        self.centre = self._inside(survey.zero, 0.3)
        self.nudges = 0.1 * np.minimum(self.span, np.pi) * np.sign(survey.fractions(12) - 0.5)
        widest = np.where(survey.turns, np.minimum(self.span / 2, 2.2), self.span / 2)
        spread = np.linspace(0.3, 1, CANDIDATES)[:, None] * widest
        self.poses = self._inside(self.centre + spread * (2 * survey.fractions(CANDIDATES) - 1), HOME_MARGIN)

    def _inside(self, q: Array, margin: float) -> Array:
        """Return `q` kept a share of each range from its ends, with motorless joints at zero."""
        room = margin * self.span
        inside = np.clip(q, self.survey.low + room, self.survey.high - room).round(4)
        return np.where(self.driven, inside, self.survey.zero)

    def _measure(self, q: Array) -> tuple[Array, float]:
        """Return the singular values of the tool's motion, then of its motion and turning; and the cost of standing."""
        survey, robot = self.survey, self.survey.robot
        strain = (np.abs(survey.load(q))[self.driven] / robot.limits.torque[self.driven]).max()
        cost = strain + 20 * max(0, strain - 0.6) + UNHOLDABLE * (strain > 0.95)
        if robot.scene.floor is not None:
            cost += 20 * max(0, 0.3 - (survey.data.site_xpos[survey.tool, 2] - robot.scene.floor) / self.reach)
        jacobian = np.zeros((6, robot.model.nv))
        mujoco.mj_jacSite(robot.model, survey.data, jacobian[:3], jacobian[3:], survey.tool)
        jacobian = jacobian @ survey.fold * np.where(survey.turns, 1, self.reach)
        jacobian[:3] /= self.reach
        return np.concatenate([np.linalg.svd(rows, compute_uv=False) for rows in (jacobian[:3], jacobian)]), cost

    def _cost(self, q: Array) -> float:
        values, cost = self._measure(q)
        logs = np.log(values + 0.01)
        away = (q - self.centre) / np.where(self.survey.turns, np.pi, self.span)
        return round(cost + away @ away - logs[: self.directions].sum() - logs[self.directions :].sum() / 2, 6)

    def _roomy(self, q: Array) -> bool:
        return not any(map(self.survey.touching, (q, *(q + self.nudges))))

    def accepts(self, q: Array) -> bool:
        """Return whether `q` is fit to start from."""
        limits = self.survey.robot.limits
        values, cost = self._measure(q)
        usual = np.median([self._measure(pose)[0] for pose in self.poses[-8:]], axis=0)
        singular = (values < 0.05 * usual - 1e-9)[: self.directions].any()
        inside = ((limits.low <= q) & (q <= limits.high)).all()
        return bool(inside and cost < UNHOLDABLE and not singular and not self.survey.touching(q))

    def best(self) -> Array:
        """Return the best pose found."""
        survey = self.survey
        ranked = (*sorted(self.poses, key=self._cost), survey.zero, *survey.samples())
        free = [q for q in ranked if not survey.touching(q)]
        if not free:
            raise InputError(
                f"In every pose tried, {survey.collision(survey.zero)} or the like. Check `scene` and `base`."
            )
        home = next(filter(self._roomy, free[:40]), free[0])
        for joint in range(len(home)):  # centre the joints that gain nothing by turning, such as the first
            tidy = np.where(np.arange(len(home)) == joint, self.centre, home)
            if self._cost(tidy) < self._cost(home) + 0.02 and self._roomy(tidy):
                home = tidy
        return home
