"""A robot file as an MjSpec, whichever format it has."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import mujoco

from armloop.common.errors import InputError, require_at_most
from armloop.common.files import decoded, read_bytes
from armloop.dynamics.loading.gltf import orient_gltf
from armloop.dynamics.loading.meshes import locate_meshes
from armloop.dynamics.loading.templates import expanded, has_substitutions, is_template
from armloop.dynamics.loading.urdf import Urdf

MAX_FILE_BYTES, MAX_BODIES = 50_000_000, 500  # far beyond any arm, so that a wrong file is refused quickly


def read_model(
    path: Path, notes: list[str], arguments: Mapping[str, Any] = {}
) -> tuple[mujoco.MjSpec, dict[str, float], dict[str, str]]:
    """Return a file's model, its speed limits by joint, and what is missing by mesh. `arguments` are for xacro."""
    content = read_bytes(path, MAX_FILE_BYTES)
    content = (content if content.isascii() else decoded(content).encode()).lstrip()
    # ROS and MuJoCo take anything in a comment, such as a row of dashes. Its lines stay, for the numbers in errors.
    content = re.sub(rb"(?s)<!--.*?(-->|\Z)", lambda comment: b"\n" * comment[0].count(b"\n"), content)
    is_mjcf = b"<mujoco" in content and not re.search(rb"<robot[\s>]", content)
    root = Element("mujoco") if is_mjcf and b"xacro" not in content else _parsed(content, path)
    if is_template(root):
        try:
            content = expanded(path, root, arguments, notes)
            root = _parsed(content, path)
        except InputError as error:
            if arguments or has_substitutions(root) or root.find("joint") is None:
                raise
            notes.append(f"Left out the file's xacro elements, and any links that they add. {error}")
        if not is_mjcf and root.find("link") is None:
            raise InputError(f"{path} only defines macros. Name the xacro file that uses them.")
    elif arguments:
        raise InputError(f"{path} is no xacro file. Leave out `xacro`.")
    if is_mjcf:
        named = path if path.suffix == ".xml" else path.with_name(f"{path.name}.xml")  # MuJoCo goes by the suffix
        with mujoco.MjVfs() as files:
            files[str(named)] = content
            source = mujoco.MjSpec.from_file(str(named), vfs=files)
        _drop_what_cannot_be_stored(source, notes)
        require_at_most("The number of bodies", len(source.bodies), MAX_BODIES)
        locate_meshes(source, path if re.search(rb"<(include|model)\s", content) else None)
        return source, {}, {}
    if root.tag != "robot":
        raise InputError(f"{path} holds <{root.tag}>. An MJCF file holds <mujoco>, and a URDF file <robot>.")
    require_at_most("The number of links", len(root.findall("link")), MAX_BODIES)
    urdf = Urdf(root, path, notes)
    orient_gltf(urdf.source, notes)
    return urdf.source, urdf.speeds, urdf.missing


def _parsed(content: bytes, path: Path) -> Element:
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")  # takes undeclared prefixes
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not an MJCF or URDF file: {error}.") from None
    return builder.close()


def _drop_what_cannot_be_stored(source: mujoco.MjSpec, notes: list[str]) -> None:
    """Remove flexible bodies, and height fields from files. Neither can be a part of the arm's mechanism."""
    fields = [field for field in source.hfields if field.file]
    names = [part.name for part in (*source.flexes, *fields)]
    vertices = {
        name for flex in source.flexes for name in (*flex.vertbody, *flex.nodebody) if name.startswith(flex.name)
    }
    for part in (
        *(each for each in source.equalities if each.type.name.startswith("mjEQ_FLEX")),
        *source.flexes,
        *(body for body in source.bodies if body.name in vertices and not (body.geoms or body.bodies)),
        *(geom for geom in source.geoms if geom.hfieldname and geom.hfieldname in names),
        *fields,
    ):
        source.delete(part)
    if names:
        notes.append(f"Left out {', '.join(names)}: flexible bodies and height fields. Nothing keeps clear of them.")


def tidy(source: mujoco.MjSpec) -> None:
    """Name every part, and drop what armloop never reads."""
    if any(part.plugin.active for part in (*source.bodies, *source.geoms, *source.meshes)):
        raise InputError("armloop cannot take bodies or shapes that need a MuJoCo plugin. Remove them.")
    for element in (*source.sensors, *source.tuples):
        source.delete(element)
    for kind, parts in (("body", source.bodies), ("joint", source.joints), ("tendon", source.tendons)):
        taken = {part.name for part in parts}
        for index, part in enumerate(parts):
            name = f"{kind}{index + (kind != 'body')}"
            while name in taken:
                name += "_"
            part.name = part.name or name
    source.compiler.fusestatic = source.compiler.discardvisual = source.compiler.usethread = False


def take_keyframe(source: mujoco.MjSpec, model: mujoco.MjModel) -> dict[str, float]:
    """Remove the keyframes, and return the joint positions in the one named home, or else the first."""
    for key in list(source.keys):
        source.delete(key)
    if not model.nkey:
        return {}
    qpos = model.key_qpos[max(0, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"))]
    return {model.joint(joint).name: float(qpos[model.jnt_qposadr[joint]]) for joint in range(model.njnt)}
