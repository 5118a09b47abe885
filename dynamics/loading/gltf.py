"""Which way is up in a URDF file's glTF meshes.

The standard says y. Drake, Blender and newer versions of RViz turn that to z; Gazebo and older versions of RViz do not.
Files are made for either kind, and do not say which. But a link's centre of mass lies about in the middle of its mesh.
"""

import contextlib
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.loading.hulls import hull
from armloop.dynamics.loading.triangles import GLTF_FORMATS
from armloop.dynamics.transforms import rotation_of, rpy_quat

_Y_TO_Z = rpy_quat([np.pi / 2, 0, 0])  # how they are read. As a mesh's `refquat`, it undoes that
_CLEARLY, _LEAST_GAIN = 0.7, 1e-3  # against the standard, the misfit must fall to this share, and by so many m


def orient_gltf(source: mujoco.MjSpec, notes: list[str]) -> None:
    """Leave the glTF meshes as they are stored, if they then fit the links' centres of mass clearly better."""
    meshes = {mesh.name: mesh for mesh in source.meshes if Path(mesh.file).suffix.lower() in GLTF_FORMATS}
    if not meshes:
        return
    turned, stored = (
        sum(_misfit(body, meshes, rotation) for body in source.bodies[1:] if body.mass and body.ipos.any())
        for rotation in (np.eye(3), rotation_of(_Y_TO_Z))
    )
    if stored < _CLEARLY * turned - _LEAST_GAIN:
        for mesh in meshes.values():
            mesh.refquat = _Y_TO_Z
        notes.append("The glTF meshes are taken to have z up, as in Gazebo: they then fit the links' centres of mass.")
    else:
        notes.append("The glTF meshes are taken to have y up, as their standard says.")


def _misfit(body: mujoco.MjsBody, meshes: dict[str, mujoco.MjsMesh], undone: Array) -> float:
    """Return how far the middle of a link's `meshes` is from its centre of mass, with a rotation `undone`; m."""
    clouds = []
    for geom in body.geoms:
        if mesh := meshes.get(geom.meshname):
            with contextlib.suppress(ValueError, OSError):  # `reduce_meshes` tells of missing and damaged files
                points = hull(Path(mesh.file)).reshape(-1, 3) @ undone * mesh.scale
                clouds.append(geom.pos + points @ rotation_of(geom.quat).T)
    if not clouds:
        return 0.0
    points = np.vstack(clouds)
    return float(np.linalg.norm((points.min(axis=0) + points.max(axis=0)) / 2 - body.ipos))
