"""The tool: the frame that tasks move."""

import re

import mujoco
import numpy as np

from armloop.common.errors import unknown
from armloop.dynamics.lengths import not_metres
from armloop.dynamics.loading.joints import ancestors
from armloop.dynamics.robot import TOOL_SITE

_LONGEST_OFFSET = 2.0  # m; a longer tool could be meant only on an arm that is larger still

# What makers call the end of an arm, best first.
TOOL_NAMES = (
    r"tcp|gripper_?frame|grasp|pinch",
    r"tool_?(0|frame)",
    r"end_?eff|(^|[\W_])eef?([\W_]|$)|tool",
    r"attachment|flange|(^|[\W_])tip",
)
_ASIDE = re.compile(r"cam|optical|imu", re.IGNORECASE)
NOT_THE_END = re.compile(rf"finger|jaw|knuckle|claw|thumb|(^|[\W_])pad|{_ASIDE.pattern}", re.IGNORECASE)


def add_tool(
    source: mujoco.MjSpec,
    model: mujoco.MjModel,
    name: str | None,
    joints: list[str],
    fingers: set[int],
    notes: list[str],
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0),
) -> int:
    """Add `TOOL_SITE` at the site or body `name`, or at the end of the arm, and return the body that carries it.

    `joints` are those that may move the tool, and `fingers` the bodies that are never chosen. The tool lies
    `offset` (m) from that site or body, in its frame.
    """
    frames = {model.body(body).name: (body, np.zeros(3), np.array([1.0, 0, 0, 0])) for body in range(1, model.nbody)}
    sites = {
        site.name: (site.bodyid[0], site.pos, site.quat) for site in map(model.site, range(model.nsite)) if site.name
    }
    frames |= sites
    if name is None:
        name = _natural_end(model, {name: frame[0] for name, frame in frames.items()}, set(sites), joints, fingers)
        body, pos, quat = frames[name]
        if len(joints) == 1 and name not in sites and model.body_jntnum[body]:
            frames[name] = body, model.body_ipos[body], quat  # the link's origin would never move
            notes.append(f"The tool is the centre of mass of {name!r}; set `tool` to choose another.")
        else:
            notes.append(f"The tool is {name!r}; set `tool` to choose another.")
    if name not in frames:
        raise unknown("tool (a site or body)", name, frames)
    body, pos, quat = frames[name]
    if (length := float(np.linalg.norm(offset))) > max(_LONGEST_OFFSET, model.stat.extent):
        raise not_metres("arm.tool_offset", offset, length, 0.1)
    shift = np.empty(3)
    mujoco.mju_rotVecQuat(shift, np.array(offset, float), quat)
    pos, site = pos + shift, source.site(TOOL_SITE)
    if site is not None:
        source.delete(site)
    source.body(model.body(body).name).add_site(name=TOOL_SITE, pos=pos, quat=quat, size=[0.004] * 3, group=4)
    return int(body)


def _natural_end(
    model: mujoco.MjModel, bodies: dict[str, int], sites: set[str], joints: list[str], fingers: set[int]
) -> str:
    """Return the site or body, among `bodies` by name, that ends the longest chain short of its fingers."""
    moved = [model.joint(name).bodyid[0] for name in joints]
    fingers = fingers | {
        body for name, body in zip(joints, moved, strict=True) if _ASIDE.search(f"{name} {model.body(body).name}")
    }

    def merit(name: str) -> tuple[float, ...]:
        chain = ancestors(model, bodies[name])
        depth = sum(body in chain for body in moved)
        rank = next((i for i, pattern in enumerate(TOOL_NAMES) if re.search(pattern, name, re.IGNORECASE)), 9)
        aside = bool(fingers.intersection(chain)) or bool(NOT_THE_END.search(name) and rank == 9)
        return depth > 0, not aside, depth, -rank, name in sites, len(chain)

    return max(bodies, key=merit)
