"""A `Robot` as bytes that need nothing beside them, for trials and worker processes.

The bytes are zlib-compressed JSON: a format version, the model as MJCF with every digit, and the rest of
`Robot`. Meshes are their collision hulls. No folder is named, since trials get shared.
"""

import copyreg
import json
import zlib
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from armloop.common.errors import InputError
from armloop.dynamics.fingers import Fingers, Linkage
from armloop.dynamics.identified import Identified
from armloop.dynamics.robot import Actuators, Limits, Mimic, Robot, TorqueCurve
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import ArmSpec

FORMAT = 1
MAX_UNPACKED_BYTES = 50_000_000  # as for a robot file; a few compressed bytes must not fill the memory
# These read files, load plugins, or make a large model from a few bytes.
FOREIGN_TAGS = ("include", "extension", "plugin", "model", "attach", "replicate", "composite", "flexcomp", "texture")
_DAMAGE = zlib.error, ValueError, KeyError, TypeError, AttributeError, RecursionError, ElementTree.ParseError


def as_xml(source: mujoco.MjSpec) -> str:
    """Return MJCF that holds exactly what `source` does. By default MuJoCo rounds to six digits."""
    source.compiler.savecompiled = source.compiler.savecanonical = False
    root = ElementTree.fromstring(source.to_xml())
    for extension in root.findall("extension"):  # of actuators and sensors that have been removed
        root.remove(extension)
    for default in root.iter("default"):  # it may name a texture that has been removed
        for material in default.findall("material"):
            default.remove(material)
    classes = [default for default in root.iter("default") if default.get("class")]
    last = {default.get("class"): default for default in classes}
    for index, default in enumerate(classes):  # a model attached without a prefix may repeat a name; parts use the last
        if last[default.get("class")] is not default:
            default.set("class", f"{default.get('class')} {index}")
    for key in ("meshdir", "texturedir", "assetdir"):
        for compiler in root.iter("compiler"):
            compiler.attrib.pop(key, None)
    return ElementTree.tostring(root, encoding="unicode")


def compile_exactly(xml: str) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """Compile MJCF that reads no file and loads no plugin."""
    root = ElementTree.fromstring(xml)
    for element in root.iter():
        if element.tag in FOREIGN_TAGS or root.tag != "mujoco" or any(key.startswith("file") for key in element.attrib):
            raise InputError(f"A stored model may not use other files or plugins, as its <{element.tag}> does.")
    source = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    model = source.compile()
    model.actuator_forcerange[np.abs(model.actuator_forcerange) < 1e-200] = 0.0  # joints without a motor
    return source, model


def pack(robot: Robot) -> bytes:
    """Return bytes from which `unpack` makes the same robot, bit for bit, without its visuals and notes."""
    return zlib.compress(json.dumps(_document(robot), default=np.ndarray.tolist).encode())


def without_folders(arm: dict) -> dict:
    """Return an `arm` mapping in which files go by their names alone."""
    return arm | {key: Path(arm[key]).name for key in ("model", "identified") if arm.get(key)}


def _document(robot: Robot) -> dict:
    document = {
        "format": FORMAT,
        "mjcf": as_xml(robot.source),
        "spec": without_folders(robot.spec.model_dump(exclude_unset=True)),
        "scene": robot.scene.model_dump(exclude_unset=True),
        "limits": asdict(robot.limits),
        "actuators": asdict(robot.actuators),
        "mimics": [asdict(mimic) for mimic in robot.mimics],
        **{key: getattr(robot, key) for key in ("name", "joints", "home", "rest", "beyond_equations")},
    }
    if robot.gripper:
        document["gripper"] = robot.gripper.model_dump()
    if robot.identified and robot.nominal:
        document |= {"identified": robot.identified.model_dump(), "nominal": _document(robot.nominal)}
    return document


def unpack(content: bytes) -> Robot:
    """Return the robot that `pack` stored."""
    try:
        stored = json.loads(zlib.decompressobj().decompress(content, MAX_UNPACKED_BYTES))
        if stored["format"] != FORMAT:
            raise InputError(f"The stored arm has format {stored['format']!r}, not {FORMAT}. Update armloop.")
        return _robot(stored)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"The stored arm is damaged: {str(error).splitlines()[0]}.") from None


def _robot(stored: dict) -> Robot:
    models = {key: Path(value).absolute() for key, value in stored["spec"].items() if key.lower() == "model"}
    if any(model.suffix.lower() in (".yaml", ".yml") for model in models.values()):  # those would be read
        raise ValueError("its settings name another file")
    source, model = compile_exactly(stored["mjcf"])
    ids = [model.joint(name).id for name in stored["joints"]]

    def arrays(values: dict, *keys: str) -> list[np.ndarray]:
        return [np.array(values[key], dtype=float).reshape(len(ids)) for key in keys]

    limits, actuators = stored["limits"], stored["actuators"]
    home, rest = arrays(stored, "home", "rest")
    low, high, speed, torque = arrays(limits, "low", "high", "speed", "torque")
    kp, kd = arrays(actuators, "kp", "kd")
    # Bundles from before this flag tell bus servos by their lack of damping.
    bus_servos = bool(actuators.get("bus_servos", actuators["kind"] == "position" and not kd.any()))
    optional = {key: arrays(actuators, key)[0] for key in ("gain", "backlash", "goal_speed") if actuators.get(key)}
    release_delay = float(actuators.get("release_delay", 0.0))
    curve = TorqueCurve(*np.array(actuators["curve"], float).reshape(3, len(ids))) if actuators.get("curve") else None
    gripper = stored.get("gripper")
    return Robot(
        name=stored["name"],
        spec=ArmSpec.model_validate(stored["spec"] | models),
        scene=SceneSpec.model_validate(stored["scene"]),
        source=source,
        model=model,
        joints=tuple(stored["joints"]),
        qpos=model.jnt_qposadr[ids].astype(int),
        dofs=model.jnt_dofadr[ids].astype(int),
        mimics=tuple(Mimic(**mimic) for mimic in stored["mimics"]),
        limits=Limits(low, high, speed, torque, tuple(limits["unstated"])),
        actuators=Actuators(
            actuators["kind"], kp, kd, bus_servos=bus_servos, curve=curve, release_delay=release_delay, **optional
        ),
        home=home,
        rest=rest,
        beyond_equations=stored["beyond_equations"],
        identified=Identified.model_validate(stored["identified"]) if "identified" in stored else None,
        nominal=_robot(stored["nominal"]) if "identified" in stored else None,
        gripper=(Fingers if "sides" in gripper else Linkage).model_validate(gripper) if gripper else None,
    )


# Every Robot is made by way of this module. `pack` leaves out the folders and the notes, so they go beside it.
copyreg.pickle(Robot, lambda robot: (unpack, (pack(robot),), {"spec": robot.spec, "notes": robot.notes}))
