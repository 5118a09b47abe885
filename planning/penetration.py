"""Collision shapes as a smooth cost: a few spheres on each link, against the scene and against each other."""

import itertools
from typing import Any

import casadi as ca
import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Formula
from armloop.dynamics.compiler.equations import link_poses
from armloop.dynamics.compiler.tree import WORLD

# The cost is evaluated at every step of every rollout, so its size is capped. Both caps were chosen by trial.
_SPHERES_A_LINK = 3
_MOST_SELF_PAIRS = 40
# Points on a shape, as shares of its bounding box: between those of a box and of an ellipsoid.
_OUTLINE = np.vstack([np.eye(3), -np.eye(3), 0.65 * np.array(list(itertools.product([-1, 1], repeat=3)))])


def penetration(arm: Arm, poses: Array, margin: float) -> Formula:
    """Return `penetration(q)`: how deep the arm is within `margin` of the scene, and within itself; m, (2,).

    The spheres are only a rough fit, so use this to steer a plan, and MuJoCo's shapes to check it. Pairs that
    never come near each other in any of `poses` (samples, n) are left out.
    """
    model, data = arm.robot.model, mujoco.MjData(arm.robot.model)
    mujoco.mj_kinematics(model, data)
    root = model.body_rootid[model.dof_bodyid[arm.robot.dofs[0]]]
    solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    moving = {body for body, place in arm.tree.bodies.items() if place.link != WORLD}
    bodies = model.geom_bodyid
    own = [geom for geom in solid if bodies[geom] in moving or model.body_rootid[bodies[geom]] == root]
    links, centres, radii = _spheres(arm, [geom for geom in own if bodies[geom] in arm.tree.bodies])
    if not len(links):
        return Formula(arm.n, 1, lambda q: ca.SX.zeros(2))

    def locate(q: Any) -> Any:
        frames = link_poses(arm.tree, q)
        return ca.horzcat(
            *[frames[link][0] + frames[link][1] @ centre for link, centre in zip(links, centres, strict=True)]
        )

    located = Formula(arm.n, 1, locate).function
    seen = located(np.vstack([arm.home, poses]).T).full().T.reshape(-1, len(links), 3)
    touches = np.linalg.norm(seen[:, :, None] - seen[:, None], axis=3) < radii[:, None] + radii
    parents = np.array([WORLD - 1 if link == WORLD else arm.tree.links[link].parent for link in links])
    apart = (links[:, None] < links) & (links[:, None] != parents)
    # Spheres that overlap at home, or in much of the workspace, do so only because they fit badly.
    often = touches.mean(axis=0) * (apart & ~touches[0] & (touches.mean(axis=0) < 0.4))
    likeliest = np.argsort(-often, axis=None, kind="stable")[: min(_MOST_SELF_PAIRS, np.count_nonzero(often))]
    first, second = (each.tolist() for each in np.unravel_index(likeliest, often.shape))

    def write(q: Any) -> Any:
        points, scene = located(q), ca.SX(0)
        for geom in sorted(set(solid) - set(own)):
            distance = _distance_to(model, data, geom)
            clearances = distance(seen.reshape(-1, 3).T).full().reshape(len(seen), -1) - radii
            least, most = clearances.min(axis=0), clearances.max(axis=0)
            near = (least < margin + 0.2 * arm.size) & (most > margin) & (links != WORLD)
            if near.any():
                scene += ca.sum2(ca.fmax(ca.DM(radii[near] + margin).T - distance(points[:, np.flatnonzero(near)]), 0))
        reach = ca.DM(radii[first] + radii[second]).T
        squared = ca.sum1((points[:, first] - points[:, second]) ** 2)
        return ca.vertcat(scene, ca.sum2(ca.fmax(reach / 2 - squared * (0.5 / reach), 0)) if first else 0)

    return Formula(arm.n, 1, write)


def _distance_to(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> Any:
    """Return the signed distance from a point to a plane, a sphere, or any other shape's bounding box."""
    point, size, kinds = ca.SX.sym("point", 3), model.geom_aabb[geom, 3:], mujoco.mjtGeom
    local = ca.SX(data.geom_xmat[geom].reshape(3, 3).T) @ (point - data.geom_xpos[geom])
    if model.geom_type[geom] == kinds.mjGEOM_PLANE:
        distance = local[2]
    elif model.geom_type[geom] == kinds.mjGEOM_SPHERE:
        distance = ca.sqrt(ca.sumsqr(local) + 1e-12) - size[0]
    else:
        beyond = ca.fabs(local - model.geom_aabb[geom, :3]) - size
        distance = ca.sqrt(ca.sumsqr(ca.fmax(beyond, 0)) + 1e-12) + ca.fmin(ca.mmax(beyond), 0)
    return ca.Function("distance", [point], [distance])


def _spheres(arm: Arm, geoms: list[int]) -> tuple[Array, Array, Array]:
    """Return each sphere's link, its centre in that link, and its radius."""
    model, clouds, rotation = arm.robot.model, dict[int, list[Array]](), np.empty(9)
    for geom in geoms:
        body, box = arm.tree.bodies[model.geom_bodyid[geom]], model.geom_aabb[geom]
        mujoco.mju_quat2Mat(rotation, model.geom_quat[geom])
        points = model.geom_pos[geom] + (box[:3] + _OUTLINE * box[3:]) @ rotation.reshape(3, 3).T
        clouds.setdefault(body.link, []).append(body.origin + points @ body.rotation.T)
    links, centres, radii = [], [], []
    for link, cloud in sorted(clouds.items()):
        points = np.vstack(cloud)
        middle = (points.min(axis=0) + points.max(axis=0)) / 2
        axis = np.linalg.svd(points - middle, full_matrices=False)[2][0]
        along = (points - middle) @ axis
        radius = np.percentile(np.linalg.norm(points - middle - np.outer(along, axis), axis=1), 90)
        count = int(np.clip(round(np.ptp(along) / (2 * radius + 1e-9) + 0.3), 1, _SPHERES_A_LINK))
        first, last = (along.min() + radius, along.max() - radius) if count > 1 else (along.mean(), 0)
        links += [link] * count
        radii += [radius] * count
        centres += [middle + axis * place for place in np.linspace(first, last, count)]
    return np.array(links), np.array(centres), np.array(radii)
