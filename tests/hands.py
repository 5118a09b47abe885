"""Grippers of each kind on a small arm, and a simulation that starts with something between the fingers."""

import itertools
import struct

import mujoco
import numpy as np

from armloop.dynamics.robot import TOOL_SITE
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec

_ARM = """<mujoco><compiler angle="radian"/>{assets}
<default><geom type="box"/><default class="arm"><joint range="-2 2" armature=".02" damping=".5" axis="0 1 0"/>
<geom type="capsule" size=".015"/></default></default>
<worldbody><body pos="0 0 .5"><joint class="arm" name="a" axis="0 0 1"/><geom class="arm" fromto="0 0 0 .1 0 0"/>
<body pos=".1 0 0"><joint class="arm" name="b"/><geom class="arm" fromto="0 0 0 .2 0 0"/>
<body pos=".2 0 0"><joint class="arm" name="c"/><geom class="arm" fromto="0 0 0 .1 0 0"/>
<body name="palm" pos=".13 0 0"><joint class="arm" name="d" axis="1 0 0"/><geom size=".01 .04 .01"/>{hand}
</body></body></body></body></worldbody>{ties}
<actuator><motor joint="a"/><motor joint="b"/><motor joint="c"/><motor joint="d"/>{motor}</actuator></mujoco>"""


def _both(text):
    return "".join(text.format(n=name, s=sign) for name, sign in (("p", ""), ("q", "-")))


# No name gives a finger away. Each pad's face is at y = ±0.03 when open, and ends at x = 0.08.
_SLIDES = _both(
    '<body name="{n}" pos=".05 {s}.035 0"><joint name="{n}" type="slide" axis="0 {s}1 0" range="-.03 0"/>'
    '<geom size=".03 .005 .01"/></body>'
)
# A parallelogram with arms of 4 cm on each side, whose loop a constraint closes.
_FOUR_BARS = _both(
    '<body name="{n}" pos="0 {s}.045 0"><joint name="{n}" axis="0 0 {s}1" range="-.848 0"/>'
    '<geom pos=".02 0 0" size=".02 .002 .004"/><body name="{n}2" pos=".04 0 0"><joint name="{n}2" axis="0 0 1"/>'
    '<geom pos=".02 0 0" size=".02 .015 .01"/></body></body>'
    '<body name="{n}3" pos="0 {s}.035 0"><joint name="{n}3" axis="0 0 1"/>'
    '<geom pos=".02 0 0" size=".02 .002 .004"/></body>'
)
_MIMIC = '<joint joint1="q" joint2="p"/>'
_SPLIT = '<tendon><fixed name="t"><joint joint="p" coef=".5"/><joint joint="q" coef=".5"/></fixed></tendon>'
_JAW = (
    '<geom pos=".04 -.005 0" size=".04 .005 .01"/><body name="p" pos=".01 .005 0">'
    '<joint name="p" axis="0 0 1" range="-.1 .9"/><geom pos=".035 0 0" size=".035 .005 .01"/></body>'
)
KINDS = {
    "mimic": {
        "hand": _SLIDES,
        "ties": f"<equality>{_MIMIC}</equality>",
        "motor": '<motor joint="p" ctrlrange="-30 30"/>',
    },
    "two motors": {"hand": _SLIDES, "motor": _both('<motor joint="{n}" ctrlrange="-15 15"/>')},
    "tendon": {"hand": _SLIDES, "ties": _SPLIT, "motor": '<position tendon="t" kp="900" forcerange="-30 30"/>'},
    "linkage": {
        "hand": _FOUR_BARS,
        "ties": f"{_SPLIT}<equality>{_MIMIC}"
        + _both('<connect body1="{n}3" body2="{n}2" anchor=".04 0 0"/>')
        + "</equality>",
        "motor": '<motor tendon="t" ctrlrange="-1 1"/>',
    },
    "jaw": {"hand": _JAW, "motor": '<motor joint="p" ctrlrange="-1 1"/>'},
    # As "mimic", but each finger is an L whose heel reaches 2 cm further into the gap than its face.
    "concave": {
        "assets": '<asset><mesh name="p" file="l.stl"/><mesh name="q" file="l.stl" scale="1 -1 1"/></asset>',
        "hand": _SLIDES.replace('size=".03 .005 .01"', 'type="mesh" mesh="{}"').format("p", "q"),
        "ties": f"<equality>{_MIMIC}</equality>",
        "motor": '<motor joint="p" ctrlrange="-30 30"/>',
    },
}


def write_arm(folder, kind, **changes):
    """Write an arm with this kind of gripper, and return its file."""
    faces = []
    for low, high in ([(-0.03, -0.005, -0.01), (0.03, 0.005, 0.01)], [(-0.03, -0.025, -0.01), (-0.025, -0.005, 0.01)]):
        corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
        for a, b, c, d in (0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3):
            faces += [corners[[a, b, c]], corners[[a, c, d]]]
    triangles = b"".join(struct.pack("<12fH", 0, 0, 0, *face.ravel(), 0) for face in faces)
    (folder / "l.stl").write_bytes(bytes(80) + struct.pack("<I", len(faces)) + triangles)
    (folder / "arm.xml").write_text(_ARM.format(**{"assets": "", "ties": ""} | KINDS[kind] | changes))
    return folder / "arm.xml"


def holding(robot, radius=0.012, mass=0.03, kind=mujoco.mjtGeom.mjGEOM_SPHERE, **world):
    """Return a simulation at home whose fingers have just been told to close on a free body "thing"."""

    def add(source):
        body = source.worldbody.add_body(name="thing")
        body.add_freejoint(name="thing")
        body.add_geom(type=kind, size=[radius] * 3, mass=mass, contype=1, conaffinity=1, friction=[1, 0.005, 0.0001])

    physics, fingers = Physics(robot, WorldSpec(**world), robot.home, add), robot.fingers
    physics.refresh()
    tool, pose = physics.data.site(TOOL_SITE), physics.data.joint("thing").qpos
    grip, axes = fingers.grip_at(2 * radius + 0.001), tool.xmat.reshape(3, 3)
    pose[:3] = tool.xpos + axes @ fingers.pads(grip).mean(axis=0)
    square = np.column_stack([fingers.axis, fingers.approach, np.cross(fingers.axis, fingers.approach)])
    mujoco.mju_mat2Quat(pose[3:], (axes @ square).ravel())
    physics.close_on(grip)
    return physics


def in_tool(physics):
    """Return where the thing is in the tool's frame, m."""
    physics.refresh()
    tool = physics.data.site(TOOL_SITE)
    return (physics.data.body("thing").xpos - tool.xpos) @ tool.xmat.reshape(3, 3)


def squeeze(physics):
    """Return the normal force on the thing from each side, N."""
    wrench, total = np.zeros(6), 0.0
    for index in range(physics.data.ncon):
        mujoco.mj_contactForce(physics.model, physics.data, index, wrench)
        total += wrench[0]
    return total / 2


def creep(robot, **thing):
    """Return how far a held thing moves in the hand in 3 s, once the fingers have settled; m."""
    physics = holding(robot, **thing)
    physics.advance(0.5)
    before = in_tool(physics)
    physics.advance(3.0)
    assert physics.gripper.touching(physics.model.body("thing").id)
    return float(np.linalg.norm(in_tool(physics) - before))
