"""Spheres that cover a convex shape, and stick out of it only a little."""

import inspect
import itertools
import sys

import numpy as np

from armloop.common.arrays import Array
from armloop.common.cache import cached

_GRID = 9  # places along each axis at which a sphere is tried; odd, so that the middle is one


def along_axis(radius: float, half: float, overshoot: float) -> Array:
    """Return `covering` for a capsule of `radius`, whose axis runs `half` to either side along z."""
    count = max(1, int(np.ceil(half / np.sqrt(overshoot * (overshoot + 2 * radius)))) + (half > 0))
    spheres = np.tile([0, 0, 0, np.hypot(radius, half / max(count - 1, 1)), radius], (count, 1))
    spheres[:, 2] = np.linspace(-half, half, count)
    return spheres


def covering(points: Array, overshoot: float) -> Array:
    """Return spheres that hold all the surface of the hull of `points` (k, 3), and pass it by at most `overshoot`.

    Each row is a centre, a radius, and the radius within which the sphere lies inside the hull; (count, 5).
    """
    key = repr((inspect.getsource(sys.modules[__name__]), points.tobytes(), overshoot))
    return np.frombuffer(cached(key, lambda: _cover(points, overshoot).tobytes())).reshape(-1, 5)


def _cover(points: Array, overshoot: float) -> Array:
    """Cut the surface into small triangles, and keep taking the sphere that holds most of the area that is left."""
    from scipy.spatial import ConvexHull

    hull = ConvexHull(points, qhull_options="QJ")
    triangles = _subdivided(points[hull.simplices], 1.2 * overshoot)
    areas = np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1) + 1e-12
    corners, places = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    axes = np.linspace(points.min(axis=0), points.max(axis=0), _GRID + 2)[1:-1].T
    centres = np.array(list(itertools.product(*axes)))

    def fit(centres: Array) -> tuple[Array, Array]:
        """Return each centre's depth, and its distance from the farthest corner of each triangle."""
        depths = -(centres @ hull.equations[:, :3].T + hull.equations[:, 3]).max(axis=1)
        squared = (centres**2).sum(axis=1)[:, None] - 2 * centres @ corners.T + (corners**2).sum(axis=1)
        return depths, np.sqrt(squared.clip(min=0))[:, places.reshape(-1, 3).T].max(axis=1)

    depths, distances = fit(centres)
    holds = (distances <= (depths + overshoot)[:, None]).astype(np.float32) * (depths >= 0)[:, None]
    spheres, left, gains = [], np.ones(len(areas), dtype=bool), holds @ areas
    while left.any():
        best = gains.argmax()
        centre, depth, distance = centres[best], depths[best], distances[best]
        if not holds[best, left].any():  # a corner too sharp for the grid
            centre = triangles[left.argmax()].mean(axis=0)
            (depth,), (distance,) = fit(centre[None])
        taken = left & (distance <= depth + overshoot)
        spheres.append([*centre, distance[taken].max(), max(depth, 0.0)])
        left, gains = left & ~taken, gains - holds[:, taken] @ areas[taken]
    return np.array(spheres)


def _subdivided(triangles: Array, longest: float) -> Array:
    """Halve each of `triangles` (count, 3, 3) across its longest edge, until none is longer than `longest`."""
    done = []
    while len(triangles):
        edges = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
        small = edges.max(axis=1) <= longest
        done.append(triangles[small])
        order = (edges[~small].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[~small], order[:, :, None], axis=1).swapaxes(0, 1)
        triangles = np.vstack([np.stack([end, (a + b) / 2, c], axis=1) for end in (a, b)])
    return np.vstack(done)
