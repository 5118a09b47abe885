"""Meshes. Physics needs only their convex hulls, so the full ones are read again only to be shown."""

import contextlib
import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.loading.hulls import MESH, hull, read_vertices, unusable
from armloop.dynamics.loading.packages import package_places
from armloop.dynamics.loading.triangles import SCENE_FORMATS
from armloop.dynamics.robot import VisualMesh

HIDDEN_GROUP = 5  # MuJoCo draws groups 0 to 2


def collides(geom: mujoco.MjsGeom) -> bool:
    """Return whether a geom is a collision shape."""
    return bool(geom.contype or geom.conaffinity)


def mesh_places(uri: str, folder: Path, meshdir: str) -> list[Path]:
    """Return where the mesh that a file in `folder` names may be, likeliest first."""
    scheme, _, rest = unquote(uri.strip()).replace("\\", "/").rpartition("://")
    if rest.startswith("$(find "):
        scheme, rest = "package", rest.removeprefix("$(find ").replace(")", "", 1)
    if scheme not in ("package", "model"):
        places = [folder / meshdir / rest, folder / rest, folder.parent / rest]
        for root in (folder, *folder.parents):  # an expanded xacro file names folders of the computer that made it
            if root.name and f"/{root.name}/" in rest:
                places.append(root / rest.rpartition(f"/{root.name}/")[2])
        return list(dict.fromkeys([*places, folder / meshdir / Path(rest).name] if meshdir else places))
    package, _, inside = rest.partition("/")
    places = [root / inside for root in package_places(package, folder)]
    places += [root / inside for root in (folder, *folder.parents[:2])]  # the package's folder has been renamed
    return list(dict.fromkeys([*places, folder / meshdir / Path(inside).name] if meshdir else places))


def existing(path: Path) -> Path | None:
    """Return the file at `path`, or beside it under another letter case, as Windows and macOS would."""
    if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it takes any name
        return path
    siblings = sorted(path.parent.iterdir()) if os.path.isdir(path.parent) else []  # noqa: PTH112
    return next((file for file in siblings if file.name.lower() == path.name.lower()), None)


def locate_meshes(source: mujoco.MjSpec, file: Path | None) -> None:
    """Give each mesh of an MJCF model its whole path. Pass its `file` if that may attach other models."""
    # An attached model's meshes start from its own folder, which an MjSpec does not tell.
    used = [Path(name) for name in mujoco.mju_getXMLDependencies(str(file))] if file else []
    folders = dict.fromkeys([Path(source.modelfiledir), *(each.parent for each in used if each.suffix == ".xml")])
    meshes, compiled = [mesh for mesh in source.meshes if mesh.file], None
    paths = []
    for mesh in meshes:
        inside = Path(mesh.compiler.meshdir) / (Path(mesh.file).name if source.strippath else mesh.file)
        places = [folder / inside for folder in folders]
        found = list(dict.fromkeys(path.resolve() for path in map(existing, places) if path))
        if len(found) > 1:  # only compiling tells which, and that reads every mesh in full
            compiled = compiled or source.compile()
            found = [Path(compiled.paths[compiled.mesh_pathadr[mesh.id] :].partition(b"\0")[0].decode())]
        paths.append(found[0] if found else places[0])
    for mesh, path in zip(meshes, paths, strict=True):
        mesh.name, mesh.file = mesh.name or Path(mesh.file).stem, str(path.absolute())
    source.strippath = False


def _weighs(source: mujoco.MjSpec, geom: mujoco.MjsGeom) -> bool:
    """Return whether the inertia of a moving body comes from this geom."""
    body, mode = geom.parent, source.compiler.inertiafromgeom
    massless = geom.mass == 0 or (np.isnan(geom.mass) and not geom.density)
    if massless or mode == 0 or (mode != 1 and body.explicitinertial):  # 0 is never, 1 always, 2 unless stated
        return False
    while body is not None and not body.joints:
        body = body.parent
    return body is not None


def reduce_meshes(source: mujoco.MjSpec, missing: dict[str, str], notes: list[str]) -> dict[str, VisualMesh]:
    """Free `source` of its files, and return the visuals that it lost. No inertia changes.

    Collision meshes become hulls. Each mesh that is only shown leaves a hidden geom that marks its place.
    `missing` says, by mesh name, why a file is not there.
    """
    meshes = {mesh.name: mesh for mesh in source.meshes if mesh.file}
    files = {name: Path(mesh.file) for name, mesh in meshes.items()}
    paired = {name for pair in source.pairs for name in (pair.geomname1, pair.geomname2)}
    hulls: dict[str, Array] = {}
    problems: dict[str, list[str]] = {}
    geoms, exact = [], False
    for geom in [geom for geom in source.geoms if geom.meshname in meshes]:
        name, link, weighs = geom.meshname, geom.parent.name, _weighs(source, geom)
        problem = missing.get(name) or unusable(files[name])
        if not problem and (collides(geom) or weighs or geom.name in paired) and name not in hulls:
            try:
                hulls[name] = hull(files[name])
            except ValueError:
                problem = f"{files[name]} is damaged, empty or flat"
        if problem and weighs:
            raise InputError(
                f"Link {link!r} takes its inertia from a mesh, but {problem}. Fix that, or state the inertia."
            )
        if problem:
            problems.setdefault(problem, []).append(link)
            source.delete(geom)
        else:
            geoms.append(geom)
            exact |= geom.type != MESH or (
                weighs and meshes[name].inertia != mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
            )
    for problem, links in problems.items():
        named = ", ".join(map(repr, dict.fromkeys(links)))
        notes.append(f"Left out a mesh of {named}: {problem}. Inertias are unchanged.")
    for name in meshes.keys() - {geom.meshname for geom in geoms}:
        source.delete(meshes.pop(name))
    _drop_textures(source)
    if exact or source.compiler.settotalmass > 0:
        _keep_what_meshes_give(source, geoms)
    visuals = {}
    for index, geom in enumerate(geom for geom in geoms if geom.meshname):
        mesh, geom.name = meshes[geom.meshname], geom.name or f"{geom.parent.name} mesh {index}"
        visuals[geom.name] = VisualMesh(
            str(files[mesh.name]), tuple(mesh.scale), tuple(mesh.refpos), tuple(mesh.refquat), geom.group
        )
        if mesh.name not in hulls:
            geom.type, geom.meshname, geom.size = mujoco.mjtGeom.mjGEOM_SPHERE, "", np.full(3, 1e-4)
            geom.group, geom.mass = HIDDEN_GROUP, 0
    for name, mesh in meshes.items():
        if name in hulls:
            mesh.file, mesh.content_type, mesh.uservert, mesh.userface = "", "", hulls[name].tolist(), []
        else:
            source.delete(mesh)
    return visuals


def _drop_textures(source: mujoco.MjSpec) -> None:
    """Leave materials their plain colours, since textures are files."""
    for material in source.materials:
        material.textures = [""] * len(material.textures)
    for light in source.lights:
        light.texture = ""
    for element in (*source.skins, *source.textures):
        source.delete(element)


def _keep_what_meshes_give(source: mujoco.MjSpec, geoms: list[mujoco.MjsGeom]) -> None:
    """Write down the inertias and fitted shapes that MuJoCo works out from the full meshes."""
    for mesh in source.meshes:
        with contextlib.suppress(ValueError):  # then MuJoCo names the damaged file
            for key, value in _content(mesh.file).items():
                setattr(mesh, key, value)
    model = source.compile()
    for body in source.bodies[1:]:
        compiled = model.body(body.name)
        body.mass, body.inertia = compiled.mass[0], compiled.inertia
        body.ipos, body.iquat = compiled.ipos, compiled.iquat
        body.explicitinertial, body.fullinertia[0] = True, np.nan
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    source.compiler.settotalmass = -1
    source.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    for geom, fitted in [(geom, model.geom(geom.id)) for geom in geoms if geom.type != MESH]:
        shape = geom.parent.add_geom(type=geom.type, size=fitted.size, pos=fitted.pos, quat=fitted.quat, rgba=geom.rgba)
        shape.contype, shape.conaffinity, shape.condim = geom.contype, geom.conaffinity, geom.condim
        shape.friction, shape.group = geom.friction, geom.group
        geom.type, geom.contype, geom.conaffinity, geom.group = MESH, 0, 0, HIDDEN_GROUP


def visual_model(source: mujoco.MjSpec, visuals: dict[str, VisualMesh]) -> mujoco.MjModel:
    """Return a model to show, with the same joints as `source` and its full meshes.

    A link that has nothing else to show shows its collision shapes.
    """
    source = source.copy()
    names: dict[VisualMesh, str | None] = {}
    for name, visual in visuals.items():
        if visual.group < 3 and visual not in names:
            names[visual] = _add_visual(source, visual, f"visual {len(names)}")
        if names.get(visual):
            geom = source.geom(name)
            geom.type, geom.meshname, geom.group = MESH, names[visual], visual.group
            geom.contype = geom.conaffinity = 0
    for body in source.bodies:
        if all(geom.group > 2 for geom in body.geoms):
            for geom in filter(collides, body.geoms):
                geom.group = 0
    return source.compile()


def _content(file: str) -> dict[str, Any]:
    """Return the attributes that give MuJoCo a full mesh. Of STL files it reads neither ASCII nor large ones."""
    if Path(file).suffix.lower() not in (".stl", *SCENE_FORMATS):
        return {"file": file}
    corners = read_vertices(Path(file))
    return {"file": "", "uservert": corners.ravel().tolist(), "userface": list(range(len(corners)))}


def _add_visual(source: mujoco.MjSpec, visual: VisualMesh, name: str) -> str | None:
    """Add a full mesh and return its name, or None if it cannot be read."""
    settings = {"scale": visual.scale, "refpos": visual.refpos, "refquat": visual.refquat}
    try:
        settings |= _content(visual.file)
        alone = mujoco.MjSpec()
        alone.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL, **settings)
        alone.compile()
    except ValueError:
        return None
    source.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL, **settings)
    return name
