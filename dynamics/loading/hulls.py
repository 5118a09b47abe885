"""The convex hulls of mesh files."""

import re
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.cache import cached
from armloop.common.files import read_bytes

MAX_MESH_BYTES = 500_000_000  # ten million STL triangles
HULL_VERTICES = 128  # at most, since every trial stores the hulls and every contact query searches them
MESH = mujoco.mjtGeom.mjGEOM_MESH
FORMATS = (".stl", ".obj", ".msh")


def unusable(path: Path) -> str | None:
    """Return why a mesh file cannot be read, if its name shows that."""
    if not path.is_file():
        return f"{path} was not found"
    return None if path.suffix.lower() in FORMATS else f"MuJoCo cannot read {path.suffix.lower()} files"


def read_vertices(path: Path) -> Array:
    """Return the vertices, (k, 3), in a mesh file. In an STL file each three in a row are a triangle."""
    content = read_bytes(path, MAX_MESH_BYTES)
    if path.suffix.lower() == ".msh":
        return np.frombuffer(content, "<f4", 3 * int.from_bytes(content[:4], "little"), 16).reshape(-1, 3)
    count = int.from_bytes(content[80:84], "little")
    if path.suffix.lower() == ".stl" and count and 0 <= len(content) - 84 - 50 * count < 50:
        triangle = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("spare", "<u2")])
        return np.frombuffer(content, triangle, count, 84)["vertices"].reshape(-1, 3)
    rows = re.findall(rb"(?im)^[ \t]*v(?:ertex)?[ \t]+(\S+[ \t]+\S+[ \t]+\S+)", content)
    return np.array(b" ".join(rows).split(), dtype=np.float32).reshape(-1, 3)


def _hull_of(vertices: Array) -> Array:
    rows = np.ascontiguousarray(vertices, dtype=np.float32).view("V12")
    spec = mujoco.MjSpec()
    spec.add_mesh(name="hull", uservert=np.unique(rows).view(np.float32).tolist(), maxhullvert=HULL_VERTICES)
    spec.worldbody.add_geom(type=MESH, meshname="hull")
    model, rotation = spec.compile(), np.zeros(9)
    mujoco.mju_quat2Mat(rotation, model.mesh_quat[0])
    return model.mesh_vert[np.unique(model.mesh_face)] @ rotation.reshape(3, 3).T + model.mesh_pos[0]


def hull(path: Path) -> Array:
    """Return the vertices of a mesh file's convex hull, flat. Raises ValueError if it has none."""
    stat = path.stat()
    key = f"hull {HULL_VERTICES} {path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return np.frombuffer(cached(key, lambda: _hull_of(read_vertices(path)).astype("<f4").tobytes()), "<f4")
