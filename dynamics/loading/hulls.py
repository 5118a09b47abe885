"""The convex hulls of mesh files."""

import contextlib
import itertools
import json
import re
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.cache import cached
from armloop.common.files import read_bytes
from armloop.dynamics.loading.triangles import SCENE_FORMATS, read_triangles

MAX_MESH_BYTES = 500_000_000  # ten million STL triangles
HULL_VERTICES = 128  # at most, since every trial stores the hulls and every contact query searches them
_SLABS, _SLAB_VERTICES = 8, 28
MESH = mujoco.mjtGeom.mjGEOM_MESH
FORMATS = (".stl", ".obj", ".msh", *SCENE_FORMATS)


def unusable(path: Path) -> str | None:
    """Return why a mesh file cannot be read, if its name shows that."""
    if not path.is_file():
        return f"{path} was not found"
    return None if path.suffix.lower() in FORMATS else f"armloop cannot read {path.suffix.lower()} files"


def read_vertices(path: Path) -> Array:
    """Return the vertices, (k, 3), in a mesh file. But for OBJ and MSH, each three in a row are a triangle."""
    content = read_bytes(path, MAX_MESH_BYTES)
    if path.suffix.lower() in SCENE_FORMATS:
        return read_triangles(path)
    if path.suffix.lower() == ".msh":
        return np.frombuffer(content, "<f4", 3 * int.from_bytes(content[:4], "little"), 16).reshape(-1, 3)
    count = int.from_bytes(content[80:84], "little")
    if path.suffix.lower() == ".stl" and count and 0 <= len(content) - 84 - 50 * count < 50:
        triangle = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("spare", "<u2")])
        return np.frombuffer(content, triangle, count, 84)["vertices"].reshape(-1, 3)
    rows = re.findall(rb"(?im)^[ \t]*v(?:ertex)?[ \t]+(\S+[ \t]+\S+[ \t]+\S+)", content)
    return np.array(b" ".join(rows).split(), dtype=np.float32).reshape(-1, 3)


def _hull_of(vertices: Array, most: int = HULL_VERTICES) -> Array:
    """Return at `most` so many corners of the convex hull of points (k, 3). Raises ValueError if they have none."""
    rows = np.ascontiguousarray(vertices, dtype=np.float32).view("V12")
    spec = mujoco.MjSpec()
    spec.add_mesh(name="hull", uservert=np.unique(rows).view(np.float32).tolist(), maxhullvert=most)
    spec.worldbody.add_geom(type=MESH, meshname="hull")
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)  # MuJoCo moves the vertices to their principal axes, and the geom back
    return model.mesh_vert[np.unique(model.mesh_face)] @ data.geom_xmat[0].reshape(3, 3).T + data.geom_xpos[0]


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def hull(path: Path) -> Array:
    """Return the vertices of a mesh file's convex hull, flat. Raises ValueError if it has none."""
    key = f"hull {HULL_VERTICES} {_stamp(path)}"
    return np.frombuffer(cached(key, lambda: _hull_of(read_vertices(path)).astype("<f4").tobytes()), "<f4")


def crossings(starts: Array, ends: Array, direction: Array, level: float) -> Array:
    """Return where the lines from `starts` to `ends`, (..., 3) each, cross the plane at `level` along `direction`."""
    starts, ends = np.broadcast_arrays(starts, ends)
    before, after = starts @ direction - level, ends @ direction - level
    cross = (before < 0) != (after < 0)
    return starts[cross] + (before[cross] / (before - after)[cross])[:, None] * (ends - starts)[cross]


def slabs(path: Path, along: Array) -> list[Array]:
    """Return the hulls, (k, 3) each, of a mesh's slices across a direction. They keep faces that its hull hides."""
    along = (along / np.linalg.norm(along)).round(3) + 0.0

    def cut() -> bytes:
        starts, found = _triangles(path), []
        ends, heights = np.roll(starts, 1, axis=1), starts @ along
        for low, high in itertools.pairwise(np.linspace(heights.min(), heights.max(), _SLABS + 1)):
            rims = [crossings(starts, ends, along, level) for level in (low, high)]
            with contextlib.suppress(ValueError):  # nothing there, or a flat piece
                points = np.vstack([starts[(low <= heights) & (heights <= high)], *rims])
                found.append(_hull_of(points, _SLAB_VERTICES).tolist())
        return json.dumps(found).encode()

    key = f"slabs {_SLABS} {_SLAB_VERTICES} {along} {_stamp(path)}"
    return [] if path.suffix.lower() == ".msh" else [np.array(each) for each in json.loads(cached(key, cut))]


def _triangles(path: Path) -> Array:
    """Return the corners of a mesh file's faces, (k, 3, 3)."""
    vertices = read_vertices(path).astype(float)
    if path.suffix.lower() != ".obj":
        return vertices.reshape(-1, 3, 3)
    lines = re.findall(rb"(?m)^[ \t]*f[ \t]+([^#\n]+)", read_bytes(path, MAX_MESH_BYTES))
    faces = [[int(corner.partition(b"/")[0]) for corner in line.split()] for line in lines]
    fans = np.array([(face[0], *edge) for face in faces for edge in itertools.pairwise(face[1:])], int)
    return vertices[fans - (fans > 0)] if len(fans) else np.repeat(vertices[:, None], 3, axis=1)
