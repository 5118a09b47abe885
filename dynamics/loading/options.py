"""A robot file's own physics options: each is kept, or noted."""

import mujoco

from armloop.dynamics.loading.meshes import collides

_SCENE_ONLY = {"contype": 1 << 30, "conaffinity": 0}  # the floor and obstacles touch every type
_NEEDED = {
    "limit": "its joints keep to their ranges",
    "actuation": "its motors work",
    "refsafe": "its constraints are no stiffer than the step allows",
    "filterparent": "neighbouring links never collide",
}


def _bit(flag: str) -> int:
    return int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))


def take_options(source: mujoco.MjSpec, real: bool, notes: list[str]) -> bool:
    """Set the options that armloop relies on, and return whether the file's parts are solid.

    What the file disables is taken out of the model instead, so that the scene still counts and every planner sees
    the same arm. An arm that may be `real` stays solid.
    """
    option, parts = source.option, ("contact", "equality", "frictionloss", "limit")
    off = {flag for flag in (*parts, *_NEEDED, "constraint") if option.disableflags & _bit(flag)}
    option.disableflags &= ~sum(map(_bit, off))
    off |= set(parts) if "constraint" in off else set()
    if "equality" in off:
        for equality in source.equalities:
            equality.active = False
    if "frictionloss" in off:
        for part in (*source.joints, *source.tendons):
            part.frictionloss = 0
    if not any(joint.range.any() for joint in source.joints):
        off.discard("limit")
    needed = _NEEDED | ({"contact": "its parts collide, since it has a bus"} if real else {})
    notes += [f'The file has {flag}="disable", but here {effect}.' for flag, effect in needed.items() if flag in off]
    if option.disableactuator:
        notes.append("The file disables groups of actuators, but here they all count.")
    if option.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        notes.append("The file overrides its contacts' parameters, but here each shape keeps its own.")
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.enableflags = option.disableactuator = 0
    if real or "contact" not in off:
        return True
    for pair in list(source.pairs):
        source.delete(pair)
    for geom in filter(collides, list(source.geoms)):
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            source.delete(geom)
        else:
            geom.contype, geom.conaffinity = _SCENE_ONLY.values()
    notes.append("The file disables contact, so its parts touch only the floor and obstacles that `scene` states.")
    return False
