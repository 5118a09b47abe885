"""URDF as makers ship it, turned into an MjSpec. Every link becomes a body, fixed links included."""

import contextlib
import math
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.loading.meshes import existing, mesh_places
from armloop.dynamics.transforms import quat_of, rpy_quat

TOKEN_MASS = 1e-6  # kg; MuJoCo refuses a moving body without mass or inertia
TOKEN_INERTIA = 1e-12  # kg m²
# An impossible inertia hardly matters if it is within this share of a possible one, as fitted figures often are, or if
# its link is this light beside the whole robot.
_MENDABLE, _LIGHT = 0.15, 0.03
JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed")
_LOOSE = ("floating", "planar")
GREY = (0.7, 0.7, 0.72, 1.0)


def numbers(element: Element | None, key: str, default: tuple[float, ...], owner: str) -> Array:
    """Return an attribute's numbers, as many as `default` has."""
    text = "" if element is None else element.get(key, "").strip()
    if element is None or not text:
        return np.array(default, dtype=float)
    try:
        values = np.array([float(word) for word in text.split()])
    except ValueError:
        values = np.array([])
    if len(values) != len(default) or not (np.isfinite(values) | (element.tag == "limit") & np.isinf(values)).all():
        raise InputError(
            f'{owner}: <{element.tag} {key}="{text}"> must hold {len(default)} finite number(s), '
            f"with spaces between them and decimal points."
        )
    return values


def number(element: Element | None, key: str, default: float, owner: str) -> float:
    """Return an attribute's one number."""
    return float(numbers(element, key, (default,), owner)[0])


def origin(element: Element, owner: str) -> dict[str, Array]:
    """Return the `pos` and `quat` of an element's <origin>."""
    tag = element.find("origin")
    return {"pos": numbers(tag, "xyz", (0, 0, 0), owner), "quat": rpy_quat(numbers(tag, "rpy", (0, 0, 0), owner))}


class Urdf:
    """One URDF file.

    Attributes:
        source: The model. Effort limits are the joints' actuator force ranges, and there are no actuators.
        speeds: The speed limits that the file states, by joint name.
        missing: For each mesh that was not found, by mesh name: its URI and the places searched.
    """

    def __init__(self, root: Element, path: Path, notes: list[str]) -> None:
        self.source = mujoco.MjSpec()
        self.source.modelname = root.get("name") or path.stem
        self.source.compiler.degree = False
        self.speeds: dict[str, float] = {}
        self.missing: dict[str, str] = {}
        self._folder, self._notes, self._left_out = path.parent, notes, list[str]()
        compiler = root.find("mujoco/compiler")
        self._meshdir = "" if compiler is None else compiler.get("meshdir", "")
        self._balance = compiler is not None and compiler.get("balanceinertia") == "true"
        self._colors = {m.get("name"): m.find("color") for m in root.iter("material") if m.find("color") is not None}
        self._links, joints = _by_name(root, "link"), _by_name(root, "joint")
        self._children: dict[str, list[tuple[Element, str]]] = defaultdict(list)
        parents: dict[str, str] = {}
        for name, joint in joints.items():
            parent, child = self._end(joint, "parent"), self._end(joint, "child")
            if parents.setdefault(child, name) != name:
                raise InputError(f"Link {child!r} is the child of both {parents[child]!r} and {name!r}. Keep one.")
            self._children[parent].append((joint, child))
        roots = [name for name in self._links if name not in parents]
        self._grow([(self.source.worldbody, None, name, False) for name in reversed(roots)])
        for name in self._links:
            if self.source.body(name) is None and name not in self._left_out:
                raise InputError(f"Link {name!r} is part of a loop of joints. A URDF must be a tree.")
        for name, joint in joints.items():
            self._add_mimic(name, joint, joints)

    def _end(self, joint: Element, tag: str) -> str:
        end = joint.find(tag)
        name = "" if end is None else end.get("link", "")
        if name == "world":
            self._links.setdefault(name, Element("link"))
        if name not in self._links:
            raise InputError(f"Joint {joint.get('name')!r}: {unknown(f'{tag} link', name, self._links)}")
        return name

    def _grow(self, pending: list[tuple[mujoco.MjsBody, Element | None, str, bool]]) -> None:
        """Add links, depth first. Each entry is the parent body, the joint, the link and whether the parent moves."""
        while pending:
            parent, joint, name, moves = pending.pop()
            body = parent if name == "world" else parent.add_body(name=name)
            jointed = joint is not None and self._add_joint(body, joint)
            if name != "world":
                self._add_inertia(body, jointed, moves or jointed)
            for tag in ("collision", "visual"):
                for shape in self._links[name].findall(tag):
                    try:
                        self._add_shape(body, shape)
                    except InputError as error:
                        if tag == "collision" or not body.explicitinertial:
                            raise
                        self._notes.append(f"Left out a shape that is only shown. {error}")
            for joint, child in reversed(self._children[name]):
                if joint.get("type") in _LOOSE and self._is_rigid(child):
                    self._notes.append(f"Left out {child!r}, which is loose; see `scene.objects`.")
                    self._left_out += self._welded(child)
                else:
                    pending.append((body, joint, child, moves or jointed))

    def _is_rigid(self, name: str) -> bool:
        """Return whether no joint moves beyond a link."""
        return all(joint.get("type") == "fixed" for link in self._welded(name) for joint, _ in self._children[link])

    def _add_joint(self, body: mujoco.MjsBody, element: Element) -> bool:
        name, kind = element.get("name", ""), element.get("type", "").strip().lower()
        owner = f"Joint {name!r}"
        if kind in _LOOSE:
            raise InputError(f'{owner} is {kind}, and armloop needs an arm on a fixed base. Make it type="fixed".')
        if kind not in JOINT_TYPES:
            raise InputError(f"{owner}: {unknown('type', kind, JOINT_TYPES)}")
        body.pos, body.quat = origin(element, owner).values()
        if kind == "fixed":
            return False
        axis = numbers(element.find("axis"), "xyz", (1, 0, 0), owner)
        if not axis.any():
            raise InputError(f"{owner} has the axis 0 0 0. Give it a direction.")
        slides, joint = kind == "prismatic", body.add_joint(name=name, axis=axis)
        joint.type = mujoco.mjtJoint.mjJNT_SLIDE if slides else mujoco.mjtJoint.mjJNT_HINGE
        joint.damping[0] = number(element.find("dynamics"), "damping", 0, owner)
        joint.frictionloss = number(element.find("dynamics"), "friction", 0, owner)
        limit = element.find("limit")
        low, high, effort, speed = (number(limit, key, 0, owner) for key in ("lower", "upper", "effort", "velocity"))
        if kind != "continuous" and low > high:
            raise InputError(f"{owner} has a lower limit of {low:g} above its upper limit of {high:g}. Swap them.")
        if kind != "continuous" and 0 < high - low < 1e6:
            widest = max(-low, high)  # 50, 100 and 200 are also typed for "no limit"
            if not slides and low % 5 == high % 5 == 0 and 30 <= widest <= 360 and widest not in (50, 100, 200):
                raise InputError(f"{owner} has the range {low:g} to {high:g}, which looks like degrees. Give radians.")
            joint.range = low, high
        elif kind != "continuous":
            self._notes.append(f"{owner} states no range, so it has none.")
        if 0 < effort < math.inf:  # exporters write 0 for a limit that nobody filled in
            joint.actfrcrange = -effort, effort
        if 0 < speed < math.inf:
            self.speeds[name] = speed
        return True

    def _welded(self, name: str) -> list[str]:
        """Return a link and those fixed to it."""
        names = [name]
        for link in names:
            names += [child for joint, child in self._children[link] if joint.get("type") == "fixed"]
        return names

    def _total_mass(self) -> float:
        return sum(
            number(link.find("inertial/mass"), "value", 0, f"Link {name!r}") for name, link in self._links.items()
        )

    def _add_inertia(self, body: mujoco.MjsBody, jointed: bool, moves: bool) -> None:
        owner, link = f"Link {body.name!r}", self._links[body.name]
        inertial = link.find("inertial")
        mass = number(link.find("inertial/mass"), "value", 0, owner)
        body.explicitinertial, body.ipos = True, np.zeros(3)
        if inertial is None or mass == 0:
            if not jointed or any(
                number(self._links[part].find("inertial/mass"), "value", 0, owner) for part in self._welded(body.name)
            ):
                return
            if inertial is None and (link.find("collision") is not None or link.find("visual") is not None):
                body.explicitinertial, body.ipos = False, np.full(3, np.nan)
                self._notes.append(f"{owner} states no inertia; it is estimated from its shape at 1,000 kg/m³.")
            else:
                body.mass, body.inertia = TOKEN_MASS, np.full(3, TOKEN_INERTIA)
                self._notes.append(f"{owner} moves and has no mass; it was given {TOKEN_MASS:g} kg.")
            return
        keys = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
        tensor = np.array([number(inertial.find("inertia"), key, 0, owner) for key in keys]).reshape(3, 3)
        moments, axes = np.linalg.eigh(tensor)
        if self._balance and moments[0] > 0 and moments[2] > moments[1] + moments[0]:
            moments = np.full(3, moments.mean())
            self._notes.append(f"{owner}: its impossible principal moments were averaged, as the file asks.")
        excess = moments[2] - moments[1] - moments[0]
        lacking, slack = max(-2 * moments[0], excess * 1.001), max(1e-3 * moments[2], 1e-10)  # for rounded figures
        placeholder = 0 < mass <= 10 * TOKEN_MASS and moments[2] < 1e-5
        if not placeholder and (mass < 0 or lacking > 2 * slack):
            problem = f"{owner} has an impossible inertia: mass {mass:g} kg, principal moments "
            problem += f"{', '.join(f'{moment:.4g}' for moment in moments)} kg m²."
            if not moves:
                self._notes.append(f"{problem} It never moves, so that is left out.")
                return
            if mass < 0 or (lacking > _MENDABLE * moments[2] and mass > _LIGHT * self._total_mass()):
                raise InputError(f"{problem} All must be positive, and no moment may exceed the sum of the other two.")
            self._notes.append(problem)
        if moments[0] < TOKEN_INERTIA or excess > 0:  # a point, a rod or a plate, perhaps with rounded figures
            raised = max(TOKEN_INERTIA, lacking)
            moments = moments + raised
            self._notes.append(f"{owner}: its principal moments were raised by {raised:.2g} kg m², as MuJoCo needs.")
        pose, quat = origin(inertial, owner), np.zeros(4)
        mujoco.mju_mulQuat(quat, pose["quat"], quat_of(axes * np.linalg.det(axes)))
        body.mass, body.inertia, body.ipos, body.iquat = mass, moments, pose["pos"], quat

    def _add_shape(self, body: mujoco.MjsBody, element: Element) -> None:
        owner, shape = f"Link {body.name!r}", element.find("geometry/*")
        if shape is None or shape.tag not in ("box", "sphere", "cylinder", "capsule", "mesh"):
            return
        if shape.tag == "box":
            size = numbers(shape, "size", (0, 0, 0), owner) / 2
        else:
            radius = number(shape, "radius", 0, owner)
            half_length = radius if shape.tag == "sphere" else number(shape, "length", 0, owner) / 2
            size = np.array([radius, half_length, radius])
        if shape.tag != "mesh" and size.min() <= 0:
            return
        one_scale = len(shape.get("scale", "").split()) == 1
        scale = np.ones(3) * numbers(shape, "scale", (1,) if one_scale else (1, 1, 1), owner)
        geom = body.add_geom(
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{shape.tag.upper()}"), size=size, **origin(element, owner)
        )
        geom.group, geom.rgba = 3, GREY
        if element.tag == "visual":
            geom.group, geom.contype, geom.conaffinity = 2, 0, 0
            if self._links[body.name].find("collision") is not None:
                geom.density = 0
            material = element.find("material")
            if material is not None:
                color = material.find("color") if len(material) else self._colors.get(material.get("name"))
                with contextlib.suppress(InputError):  # a bad colour is no reason to refuse an arm
                    geom.rgba = numbers(color, "rgba", GREY, owner)
        if shape.tag == "mesh":
            uri = shape.get("filename", "")
            places = mesh_places(uri, self._folder, self._meshdir)
            file = next(filter(None, map(existing, places)), None)
            geom.meshname = f"mesh {len(self.source.meshes)}"
            mesh = self.source.add_mesh(name=geom.meshname, file=str(file.absolute() if file else uri))
            mesh.scale, mesh.inertia = scale, mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
            if file is None:
                self.missing[geom.meshname] = f"{uri} was not found (searched {', '.join(map(str, places))})"

    def _add_mimic(self, name: str, joint: Element, joints: dict[str, Element]) -> None:
        mimic, owner = joint.find("mimic"), f"Joint {name!r}"
        if mimic is None or self.source.joint(name) is None:
            return
        leader = mimic.get("joint", "")
        if leader not in joints:
            raise InputError(f"{owner}: {unknown('joint to mimic', leader, joints)}")
        equality = self.source.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, objtype=mujoco.mjtObj.mjOBJ_JOINT, name1=name)
        equality.name2 = "" if self.source.joint(leader) is None else leader
        equality.data[:5] = number(mimic, "offset", 0, owner), number(mimic, "multiplier", 1, owner), 0, 0, 0


def _by_name(root: Element, tag: str) -> dict[str, Element]:
    found: dict[str, Element] = {}
    for element in root.findall(tag):
        name = element.get("name", "")
        if not name or name in found:
            raise InputError(f"Each {tag} needs a name of its own, and {name!r} is repeated or empty.")
        found[name] = element
    return found
