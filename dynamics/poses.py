"""What trying an arm in many poses shows: links that always overlap, holding gains, and a pose to start from."""

from collections import Counter

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.joints import HINGE, ancestors
from armloop.dynamics.motors import require_radians
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE, Actuators, Robot

SAMPLES = 64
HOME_CANDIDATES = 256
HOLDING_SAG = 0.01  # rad or m under the largest load
HOLDING_FREQUENCY = (30.0, 200.0)  # rad/s: the least wanted, and the most that suits a 1 ms step


def arm_bodies(robot: Robot) -> Array:
    """Return, for each body of the model, whether the arm's joints move it."""
    model = robot.model
    return np.isin(model.body_treeid, model.dof_treeid[robot.dofs])


def part_name(model: mujoco.MjModel, geom: int) -> str:
    """Return what users call the owner of a geom: a link, "floor", "obstacle 1", or a fixture's own name."""
    body = model.geom_bodyid[geom]
    return (model.body(body).name if body else model.geom(geom).name or "world").removeprefix(PREFIX)


class Survey:
    """Tries poses, each (n,), on one robot. Every answer is the same from run to run."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self.model, self.data = robot, robot.model, mujoco.MjData(robot.model)
        self.moving = arm_bodies(robot)
        self.tool = self.model.site(TOOL_SITE).id
        self.turns = self.model.jnt_type[self.model.dof_jntid[robot.dofs]] == HINGE
        limits, zero = robot.limits, self.model.qpos0[robot.qpos]
        self.zero = np.clip(zero, limits.low, limits.high)
        half = np.where(self.turns, np.pi, np.where(np.isfinite(limits.low), np.inf, 0.5))
        self.low, self.high = (
            np.maximum(limits.low, self.zero - half),
            np.minimum(limits.high, self.zero + half),
        )
        self.fold = np.eye(self.model.nv)[:, robot.dofs]  # the arm's speeds to MuJoCo's
        for mimic in robot.mimics:
            self.fold[self.model.jnt_dofadr[mimic.follower], mimic.leader] = mimic.multiplier

    def fractions(self, count: int) -> Array:
        """Return `count` rows spread evenly over the unit cube."""
        random = np.random.default_rng(0)
        return random.permuted(np.tile((np.arange(count)[:, None] + 0.5) / count, len(self.zero)), axis=0)

    def samples(self) -> Array:
        """Return poses from all over the joints' ranges."""
        return self.low + (self.high - self.low) * self.fractions(SAMPLES)

    def place(self, q: Array) -> None:
        """Work out where every part is at `q`."""
        self.robot.place(self.data, q)
        mujoco.mj_kinematics(self.model, self.data)

    def touching(self, q: Array) -> dict[tuple[int, int], tuple[int, int]]:
        """Return the pairs of bodies that overlap at `q`, with a pair of geoms for each. Loose objects aside."""
        self.place(q)
        mujoco.mj_collision(self.model, self.data)
        if not self.data.ncon:
            return {}
        geoms = self.data.contact.geom[self.data.contact.dist < 0]
        bodies = np.sort(self.model.geom_bodyid[geoms])
        moving = self.moving[bodies]
        counts = moving.any(axis=1) & (moving | (self.model.body_treeid[bodies] < 0)).all(axis=1)
        return dict(zip(map(tuple, bodies[counts].tolist()), map(tuple, geoms[counts].tolist()), strict=True))

    def collision(self, q: Array) -> str | None:
        """Return what collides at `q`, in words."""
        geoms = next(iter(self.touching(q).values()), None)
        return geoms and " touches ".join(repr(part_name(self.model, geom)) for geom in geoms)

    def load(self, q: Array) -> Array:
        """Return the torque that holds `q`."""
        self.place(q)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_tendon(self.model, self.data)
        mujoco.mj_fwdVelocity(self.model, self.data)
        return (self.data.qfrc_bias - self.data.qfrc_passive) @ self.fold

    def inertia(self) -> Array:
        """Return the inertia matrix at the pose last given to `load`."""
        full = np.zeros((self.model.nv, self.model.nv))
        mujoco.mj_makeM(self.model, self.data)
        mujoco.mj_fullM(self.model, self.data, full)
        return self.fold.T @ full @ self.fold

    def extent(self) -> tuple[float, float]:
        """Return how far the links get from the first joint, and the lowest height that they could reach; m."""
        shapes = self.moving[self.model.geom_bodyid]
        self.place(self.zero)
        first, reach = self.data.xanchor[self.model.dof_jntid[self.robot.dofs[0]]].copy(), 1e-3
        for q in (self.zero, *self.samples()):
            self.place(q)
            distances = (
                np.linalg.norm(self.data.geom_xpos[shapes] - first, axis=1) + self.model.geom_rbound[shapes]
            )
            reach = max(
                reach, distances.max(initial=0), np.linalg.norm(self.data.site_xpos[self.tool] - first)
            )
        return float(reach), float(first[2] - reach)

    def lies_below(self, height: float) -> bool:
        """Return whether, as the file draws it, the arm hangs from `height` or is sunk into it."""
        self.place(self.zero)
        heights = [*self.data.xipos[self.moving, 2], self.data.site_xpos[self.tool, 2]]
        return bool(np.median(heights) < height + 0.002)

    def overlaps(self) -> list[tuple[str, str]]:
        """Return the pairs of bodies whose contact is no collision, since they were made to overlap."""
        model, as_drawn = self.model, self.touching(self.zero)
        counts = Counter(pair for q in self.samples() for pair in self.touching(q))
        links = {
            body: {int(model.body_weldid[b]) for b in ancestors(model, body)} - {0}
            for body in range(model.nbody)
        }
        roots = set(model.body_rootid[self.moving])
        pairs = {
            (a, b)
            for a in links
            for b in links
            if a < b and not links[a] and len(links[b]) == 1 and self.moving[b] and a in ancestors(model, b)
        }
        for a, b in counts.keys() | as_drawn.keys():
            share, apart = counts[a, b] / SAMPLES, len(links[a] ^ links[b])
            own = {model.body_rootid[a], model.body_rootid[b]} <= roots
            names = model.body(a).name, model.body(b).name
            if any(name.startswith(PREFIX) and name != PREFIX + FLOOR for name in names):
                continue
            fingers = apart <= 4 and not (links[a] <= links[b] or links[b] <= links[a])
            if share > 0.95 or (
                own and (apart == 1 or (apart <= 3 and share > 0.6) or (fingers and (a, b) in as_drawn))
            ):
                pairs.add((a, b))
        return [(model.body(a).name, model.body(b).name) for a, b in sorted(pairs)]

    def burdens(self) -> tuple[Array, Array, Array]:
        """Return each joint's largest load, its mean inertia, and its least inertia when the others are free."""
        pairs = [(self.load(q), self.inertia()) for q in self.samples()[:16]]
        loads, inertias = (np.array(column) for column in zip(*pairs, strict=True))
        typical = np.diagonal(inertias, axis1=1, axis2=2).mean(axis=0)
        return (
            np.abs(loads).max(axis=0),
            typical,
            1 / np.diagonal(np.linalg.inv(inertias), axis1=1, axis2=2).max(axis=0),
        )

    def holding_gains(self) -> Actuators:
        """Return the robot's actuators with gains for those that have none. Refuses a joint that moves no mass."""
        load, typical, least = self.burdens()
        for dof, inertia, turns in zip(self.robot.dofs, typical, self.turns, strict=True):
            body = self.model.body(self.model.dof_bodyid[dof])
            if inertia < (1e-10 if turns else 1e-5):
                raise InputError(
                    f"Joint {self.model.joint(self.model.dof_jntid[dof]).name!r} moves next to no inertia. "
                    f"State the inertia of link {body.name!r}, or leave the joint out of `joints`."
                )
        slow, fast = HOLDING_FREQUENCY
        kp = np.minimum(np.maximum(load / HOLDING_SAG, typical * slow**2), least * fast**2)
        kd = np.minimum(1.5 * np.sqrt(kp * typical), 2 * least * fast)
        kp, kd = (np.array([float(f"{gain:.3g}") for gain in gains]) for gains in (kp, kd))
        given = self.robot.actuators
        return Actuators(
            given.kind, np.where(np.isnan(given.kp), kp, given.kp), np.where(np.isnan(given.kd), kd, given.kd)
        )

    def given_pose(
        self, key: str, pose: list[float] | dict[str, float], default: Array, others: list[str]
    ) -> Array:
        """Return a pose from the settings. It may also name the joints `others`."""
        joints, limits = self.robot.joints, self.robot.limits
        if isinstance(pose, dict):
            for name in pose.keys() - {*joints, *others}:
                raise unknown(f"joint in `{key}`", name, joints)
            pose = [pose.get(name, value) for name, value in zip(joints, default, strict=True)]
        if len(pose) != len(joints):
            raise InputError(
                f"`{key}` has {len(pose)} values, and needs one for each of {', '.join(joints)}."
            )
        for name, value, low, high, turns in zip(
            joints, pose, limits.low, limits.high, self.turns, strict=True
        ):
            if not low - 1e-4 <= value <= high + 1e-4:
                unit = "rad. Give radians, not degrees" if turns else "m"
                raise InputError(
                    f"`{key}` puts {name!r} at {value:g}, outside its range of {low:.4g} to {high:.4g} {unit}."
                )
            if turns and np.isinf(low):
                require_radians(f"`{key}`", value)
        return np.clip(np.array(pose, dtype=float), limits.low, limits.high)

    def _merit(self, q: Array, reach: float) -> tuple[Array, float]:
        """Return the tool's singular values at `q`, moving and then turning too, and the cost of standing there."""
        torque, jacobian = self.robot.limits.torque, np.zeros((6, self.model.nv))
        strain = (np.abs(self.load(q))[torque > 0] / torque[torque > 0]).max()
        mujoco.mj_jacSite(self.model, self.data, jacobian[:3], jacobian[3:], self.tool)
        jacobian = jacobian @ self.fold * np.where(self.turns, 1, reach)
        jacobian[:3] /= reach
        values = np.concatenate([np.linalg.svd(rows, compute_uv=False) for rows in (jacobian[:3], jacobian)])
        cost = strain + 20 * max(0, strain - 0.6) + 100 * (strain > 0.95)
        if self.robot.scene.floor is not None:
            cost += 20 * max(0, 0.3 - (self.data.site_xpos[self.tool, 2] - self.robot.scene.floor) / reach)
        return values, cost

    def find_home(self, keyframe: Array | None) -> Array | None:
        """Return the keyframe if it is fit to start from, else the best pose found, or None if all collide."""
        reach, span, limits = self.extent()[0], self.high - self.low, self.robot.limits
        centre = np.clip(self.zero, self.low + 0.3 * span, self.high - 0.3 * span)
        spread = np.linspace(0.3, 1, HOME_CANDIDATES)[:, None] * np.where(
            self.turns, np.minimum(span / 2, 2.2), span / 2
        )
        poses = centre + spread * (2 * self.fractions(HOME_CANDIDATES) - 1)
        poses = np.clip(poses, self.low + 0.15 * span, self.high - 0.15 * span).round(3)
        poses[:, limits.torque == 0] = self.zero[limits.torque == 0]
        if keyframe is not None and ((limits.low <= keyframe) & (keyframe <= limits.high)).all():
            values, cost = self._merit(keyframe, reach)
            usual = np.median([self._merit(q, reach)[0] for q in poses[-8:]], axis=0)
            if (
                cost < 100
                and (values >= 0.05 * usual - 1e-9)[: min(3, len(span))].all()
                and not self.touching(keyframe)
            ):
                return keyframe

        def costs(candidates: Array) -> Array:
            values, cost = (
                np.array(column) for column in zip(*(self._merit(q, reach) for q in candidates), strict=True)
            )
            weights = np.where(np.arange(values.shape[1]) < min(3, len(span)), 1.0, 0.5)
            distance = (((candidates - centre) / np.where(self.turns, np.pi, span)) ** 2).sum(axis=1)
            return cost + distance - np.log(values + 0.01) @ weights

        nudges = 0.1 * np.minimum(span, np.pi) * np.sign(self.fractions(12) - 0.5)
        free = [q for q in poses[np.argsort(costs(poses).round(6), kind="stable")] if not self.touching(q)]
        roomy = (q for q in free[:40] if not any(self.touching(q + nudge) for nudge in nudges))
        home = next(roomy, free[0] if free else None)
        if home is None:
            return next((q for q in (self.zero, *self.samples()) if not self.touching(q)), None)
        for joint in np.flatnonzero(
            limits.torque > 0
        ):  # centre the joints that gain nothing, such as the first
            tidy = np.where(np.arange(len(span)) == joint, centre.round(3), home)
            if np.diff(costs(np.array([home, tidy])))[0] < 0.02 and not any(
                map(self.touching, (tidy, *(tidy + nudges)))
            ):
                home = tidy
        return home
