"""The mesh formats that MuJoCo cannot read, and trimesh can."""

import logging
from pathlib import Path

import numpy as np

from armloop.common.arrays import Array

GLTF_FORMATS = (".glb", ".gltf")
SCENE_FORMATS = (".dae", *GLTF_FORMATS, ".ply")


def read_triangles(path: Path) -> Array:
    """Return a file's vertices, (3k, 3), of which each three in a row are a triangle. Raises ValueError if damaged.

    The nodes' transforms and the file's unit apply. As in RViz, the axis that a DAE file calls "up" does not, and
    glTF's y, which is up by its standard, becomes z.
    """
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.CRITICAL)  # it warns of textures, which are left out
    try:
        scene = trimesh.load_scene(path, process=False, skip_materials=True)
        parts = []
        for transform, name in (scene.graph[node] for node in scene.graph.nodes_geometry):
            if isinstance(mesh := scene.geometry[name], trimesh.Trimesh):
                metres = trimesh.units.unit_conversion(mesh.units or "meters", "meters")
                corners = metres * trimesh.transform_points(mesh.vertices, transform)[mesh.faces]
                parts.append(corners[:, ::-1] if np.linalg.det(transform) < 0 else corners)
        vertices = np.concatenate(parts).reshape(-1, 3)
    except Exception as error:  # each format's parser has errors of its own
        raise ValueError(str(error)) from None
    return vertices[:, [0, 2, 1]] * [1, -1, 1] if path.suffix.lower() in GLTF_FORMATS else vertices
