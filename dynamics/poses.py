"""What trying an arm in many poses shows: its reach, the links that always overlap, and gains that hold it."""

import math
from collections import Counter

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.contacts import BodyPair, Contact, ContactQuery, arm_bodies
from armloop.dynamics.loading.joints import ancestors
from armloop.dynamics.obstacles import is_solid
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE, Actuators, Robot

SAMPLES = 64  # poses: enough to tell "mostly" from "always", and few enough for a quick load
# Default holding gains are the stiffer of two wishes, a small sag and a quick response, capped for stability.
HOLDING_SAG, MAX_SAG = 0.01, 0.03  # rad or m under the largest load: wished for, and accepted at worst
HOLDING_FREQUENCY = 30.0  # rad/s, the least wanted; chosen by trial
MAX_FREQUENCY = 200.0  # rad/s; this and the next keep a device that steps at 1 ms stable
MAX_DAMPING_RATE = 700.0  # 1/s
ALWAYS, MOSTLY = 0.95, 0.6  # shares of the poses in which any two bodies, or neighbours, overlap if made to; by trial
ON_FLOOR = 0.002  # m of rounding in a file that still count as standing on the floor


class PoseSampler:
    """Tries poses, each (n,), on one robot. Every answer is the same from run to run."""

    def __init__(self, robot: Robot) -> None:
        self._contacts = ContactQuery(robot)
        self.robot, self.model, self.data, self.moving = robot, robot.model, self._contacts.data, arm_bodies(robot)
        self._contacts.allowed = (self.model.body_treeid >= 0) & ~self.moving  # loose objects may be anywhere by now
        self.tool = self.model.site(TOOL_SITE).id
        self.turns = ~robot.slides
        limits, zero = robot.limits, self.model.qpos0[robot.qpos]
        self.zero = np.clip(zero, limits.low, limits.high)
        half = np.where(self.turns, np.pi, np.where(np.isfinite(limits.low), np.inf, 0.5))
        self.low, self.high = np.maximum(limits.low, self.zero - half), np.minimum(limits.high, self.zero + half)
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

    def touching(self, q: Array) -> dict[BodyPair, Contact]:
        """Return the pairs of bodies that overlap at `q`, with a contact for each. Loose objects aside."""
        return {contact.bodies: contact for contact in self._contacts.at(q) if contact.distance < 0}

    def collision(self, q: Array) -> str | None:
        """Return what collides at `q`, in words."""
        return next(map(self._contacts.describe, self.touching(q).values()), None)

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
            distances = np.linalg.norm(self.data.geom_xpos[shapes] - first, axis=1) + self.model.geom_rbound[shapes]
            reach = max(reach, distances.max(initial=0), math.dist(self.data.site_xpos[self.tool], first))
        return float(reach), float(first[2] - reach)

    def sunk(self) -> bool:
        """Return whether the arm as the file draws it, or a loose object, hangs from the floor or lies in it."""
        self.place(self.zero)
        surface, heights = self.data.body(PREFIX + FLOOR).xpos[2], self.data.xipos[:, 2]
        typical = np.median([*heights[self.moving], self.data.site_xpos[self.tool, 2]])
        loose = heights[(self.model.body_treeid >= 0) & ~self.moving]
        if typical < surface + ON_FLOOR or (loose < surface - ON_FLOOR).any():
            return True
        return any(share > ALWAYS and self._dips(pair) for pair, share in self._shares().items())

    def _shares(self) -> dict[BodyPair, float]:
        """Return the share of poses in which each pair of bodies overlaps."""
        counts = Counter(pair for q in self.samples() for pair in self.touching(q))
        return {pair: count / SAMPLES for pair, count in counts.items()}

    def _dips(self, pair: BodyPair) -> bool:
        """Return whether `pair` is the floor and a link whose centre can go beneath it."""
        link, floor = pair  # the floor is added after every link
        if self.model.body(floor).name != PREFIX + FLOOR:
            return False
        for q in self.samples():
            self.place(q)
            if self.data.xipos[link, 2] < self.data.xpos[floor, 2] - ON_FLOOR:
                return True
        return False

    def overlaps(self) -> list[tuple[str, str]]:
        """Return the pairs of bodies whose contact is no collision, since they were made to overlap."""
        model, shares, as_drawn = self.model, self._shares(), self.touching(self.zero)
        # For each body, the jointed links from it down to the base.
        links = [{int(model.body_weldid[b]) for b in ancestors(model, body)} - {0} for body in range(model.nbody)]
        solid = np.unique(model.geom_bodyid[is_solid(model)]).tolist()
        # MuJoCo itself ignores neighbouring links, except the first link and the base.
        firsts = [body for body in solid if self.moving[body] and len(links[body]) == 1]
        mounts = {first: model.body_parentid[model.body_weldid[first]] for first in firsts}
        pairs = {(int(mount), first) for first, mount in mounts.items() if mount and mount in solid}
        roots = set(model.body_rootid[self.moving])
        for a, b in shares.keys() | as_drawn.keys():
            if model.body(b).name.startswith(PREFIX + "obstacle") or self._dips((a, b)):
                continue
            share, apart = shares.get((a, b), 0.0), len(links[a] ^ links[b])
            branches = not (links[a] <= links[b] or links[b] <= links[a])
            neighbours = (apart <= 3 and share > MOSTLY) or (apart == 1 and (a, b) in as_drawn)
            fingers = branches and apart <= 4 and (a, b) in as_drawn
            if share > ALWAYS or ({model.body_rootid[a], model.body_rootid[b]} <= roots and (neighbours or fingers)):
                pairs.add((a, b))
        return [(model.body(a).name, model.body(b).name) for a, b in sorted(pairs)]

    def burdens(self) -> tuple[Array, Array, Array]:
        """Return each joint's largest load, its mean inertia, and its least inertia when the others are free."""
        pairs = [(self.load(q), self.inertia()) for q in self.samples()[:16]]
        loads, inertias = (np.array(column) for column in zip(*pairs, strict=True))
        typical = np.diagonal(inertias, axis1=1, axis2=2).mean(axis=0)
        least = 1 / np.diagonal(np.linalg.inv(inertias), axis1=1, axis2=2).max(axis=0)
        return np.abs(loads).max(axis=0), typical, least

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
        wanted = np.maximum(load / HOLDING_SAG, typical * HOLDING_FREQUENCY**2)
        # A light link between two joints limits the gains, but a long arm must neither buckle nor sway.
        kp = np.maximum(np.minimum(wanted, least * MAX_FREQUENCY**2), load / MAX_SAG)
        critical = 2 * np.sqrt(kp * typical)
        kd = np.clip(least * MAX_DAMPING_RATE, 0.3 * critical, 0.75 * critical)
        kp, kd = (np.array([float(f"{gain:.3g}") for gain in gains]) for gains in (kp, kd))
        given = self.robot.actuators
        kp, kd = np.where(np.isnan(given.kp), kp, given.kp), np.where(np.isnan(given.kd), kd, given.kd)
        return Actuators(given.kind, kp, kd)
