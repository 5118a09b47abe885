import struct

import mujoco
import numpy as np
import pytest
from random_arms import random_arm

from armloop.common.errors import InputError
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.loading.meshes import visual_model
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import TOOL_SITE
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import arm_spec
from armloop.runtime.interface import Command
from armloop.sim import Physics, WorldSpec

TENSOR = 'ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"'
INERTIAL = f'<inertial><origin xyz="0.1 0 0"/><mass value="0.2"/><inertia {TENSOR}/></inertial>'
LIMIT = '<limit lower="-2" upper="2" effort="2" velocity="3"/>'
CORNERS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])


def link(name, inside=INERTIAL):
    return f'<link name="{name}">{inside}</link>\n'


def joint(name, parent, child, inside=LIMIT, kind="revolute", xyz="0.2 0 0", axis="0 1 0"):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}"/><axis xyz="{axis}"/>{inside}</joint>\n'
    )


def two_links(fore=INERTIAL, more="", height=0.5):
    links = link("base", "") + link("upper") + link("fore", fore)
    joints = joint("shoulder", "base", "upper", xyz=f"0 0 {height}") + joint("elbow", "upper", "fore")
    return f'<robot name="two">\n{links}{joints}{more}</robot>'


def shape(tag, uri):
    return f'<{tag}><geometry><mesh filename="{uri}"/></geometry></{tag}>'


def binary_stl(size, repeats=1):
    faces = b"".join(struct.pack("<12fH", 0, 0, 0, *(size * CORNERS[face]).ravel(), 0) for face in FACES)
    return b"solid, as some exporters begin a binary file".ljust(80) + struct.pack("<I", 4 * repeats) + faces * repeats


def ascii_stl(size):
    corners = "".join("  vertex {} {} {}\r\n".format(*corner) for corner in size * CORNERS[FACES.ravel()])
    return f"solid part\r\n{corners}endsolid".encode()


def obj(size):
    lines = [
        *("v {} {} {}".format(*c) for c in size * CORNERS),
        "vn 0 0 1",
        *("f {} {} {}".format(*f) for f in FACES + 1),
    ]
    return "\n".join(lines).encode()


def volume(model, geom):
    mesh = model.mesh(model.geom_dataid[geom])
    corners = model.mesh_vert[mesh.vertadr[0] :][model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]]
    return abs(np.linalg.det(corners).sum()) / 6


@pytest.fixture
def load(tmp_path):
    def load(text, scene=None, name="arm.urdf", **settings):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_robot(arm_spec(path, **settings), scene)

    return load


def test_effort_limits_become_bounded_actuators(load):
    robot = load(two_links())
    assert robot.joints == ("shoulder", "elbow")
    assert robot.model.actuator_forcerange.tolist() == [[-2, 2], [-2, 2]]
    assert robot.limits.speed.tolist() == [3, 3]
    assert robot.limits.unstated == ()
    assert any("no actuators: added 2" in note for note in robot.notes)


def test_limits_left_at_zero_are_unstated(load):
    robot = load(two_links().replace(LIMIT, '<limit lower="0" upper="0" effort="0" velocity="0"/>', 1))
    assert (robot.limits.torque[0], robot.limits.speed[0], robot.limits.high[0]) == (np.inf, 30, np.inf)
    assert robot.limits.unstated == ("shoulder speed", "shoulder torque")


def test_package_paths_resolve_and_stay_distinct(load, tmp_path):
    for folder, size in (("visual", 0.1), ("collision", 0.05)):
        (tmp_path / "my arm" / folder).mkdir(parents=True)
        (tmp_path / "my arm" / folder / "link.STL").write_bytes(binary_stl(size))
    shapes = "".join(shape(tag, f"package://my arm/{tag}/link.STL") for tag in ("collision", "visual"))
    robot = load(two_links(INERTIAL + shapes), name="my arm/urdf/arm.urdf")
    shown = visual_model(robot.source, robot.visuals)
    first = shown.body("fore").geomadr[0]
    assert [volume(shown, first), volume(shown, first + 1)] == pytest.approx([0.05**3 / 6, 0.1**3 / 6], rel=1e-4)

    (tmp_path / "my arm/collision/link.STL").unlink()
    robot = load(two_links(INERTIAL + shapes), name="my arm/urdf/arm.urdf")
    (note,) = [note for note in robot.notes if "not found" in note]
    for part in ("'fore'", "package://my arm/collision/link.STL", str(tmp_path / "my arm/collision/link.STL")):
        assert part in note
    assert robot.model.body("fore").mass == 0.2
    with pytest.raises(InputError, match=r"'fore' takes its inertia from a mesh.*collision/link.STL"):
        load(two_links(shapes), name="my arm/urdf/arm.urdf")


@pytest.mark.parametrize(
    ("file", "uri", "content"),
    [
        ("meshes/a.stl", "meshes/a.stl", ascii_stl(0.05)),
        ("meshes/a.stl", "package://renamed/meshes/a.STL", binary_stl(0.05)),
        ("meshes/a b.obj", "file://meshes/a%20b.obj", obj(0.05)),
        ("meshes/é.stl", "meshes\\é.stl", binary_stl(0.05, repeats=50_001)),
    ],
    ids=["ascii", "other case", "obj", "too large for MuJoCo"],
)
def test_meshes_collide_as_their_hulls(load, tmp_path, file, uri, content):
    (tmp_path / "meshes").mkdir()
    (tmp_path / file).write_bytes(content)
    model = load(two_links(INERTIAL + shape("collision", uri))).model
    assert volume(model, model.body("fore").geomadr[0]) == pytest.approx(0.05**3 / 6, rel=1e-4)


@pytest.mark.parametrize(("file", "cause"), [("a.fbx", "cannot read .fbx"), ("a.stl", "damaged")])
def test_an_unreadable_mesh_gives_way_to_a_massless_capsule(load, tmp_path, file, cause):
    (tmp_path / file).write_text("<COLLADA/>")
    robot = load(two_links(INERTIAL + shape("visual", file) + shape("collision", file)))
    fore = robot.model.body("fore")
    assert any(cause in note and "'fore'" in note for note in robot.notes)
    assert int(mujoco.mjtGeom.mjGEOM_CAPSULE) in robot.model.geom_type[robot.model.geom_bodyid == fore.id]
    assert (fore.mass, *fore.inertia) == pytest.approx((0.2, 0.01, 0.01, 0.01))


def test_an_inertia_estimated_from_a_shape_is_noted(load):
    robot = load(two_links('<collision><geometry><box size="0.1 0.1 0.1"/></geometry></collision>'))
    assert robot.model.body("fore").mass == pytest.approx(1)
    assert any("'fore' states no inertia" in note for note in robot.notes)


def test_a_frames_placeholder_inertia_is_taken_with_a_note(load):
    ones = " ".join(f'{key}="1e-6"' for key in ("ixx", "ixy", "ixz", "iyy", "iyz", "izz"))
    frame = link("frame", f'<inertial><mass value="1e-6"/><inertia {ones}/></inertial>')
    robot = load(two_links(more=frame + joint("frame", "fore", "frame", "", "fixed")))
    assert any("'frame': its principal moments were raised" in note for note in robot.notes)


def fingers(*mimics):
    parts = link("f0") + joint("f0", "fore", "f0", axis="0 0 1")
    for index, mimic in enumerate(mimics, 1):
        parts += link(f"f{index}") + joint(f"f{index}", "fore", f"f{index}", f"{LIMIT}<mimic {mimic}/>", axis="0 0 1")
    return two_links(more=parts)


def test_a_mimic_joint_follows_its_leader(load):
    robot = load(fingers('joint="f0" multiplier="-1" offset="0.02"'), joints=["f0"], home=[0])
    assert (robot.model.nu, robot.model.neq, robot.beyond_equations) == (1, 1, None)
    physics, zero = Physics(robot, WorldSpec(), [0]), np.zeros(1)
    physics.command(Command(np.array([0.3]), zero, robot.actuators.kp, robot.actuators.kd, zero))
    physics.advance(1.0)
    assert physics.data.joint("f1").qpos == pytest.approx(-0.28, abs=1e-4)


def test_mimic_chains_lead_to_one_joint_and_lock_with_it(load):
    text = fingers('joint="f2" multiplier="2" offset="0.1"', 'joint="f0" multiplier="-1" offset="0.02"')
    robot = load(text, joints=["shoulder", "elbow", "f0"])
    assert robot.joints == ("shoulder", "elbow", "f0")
    assert [(m.leader, m.multiplier, round(m.offset, 9)) for m in robot.mimics] == [(2, -2, 0.14), (2, -1, 0.02)]
    assert "The tool is 'fore'" in " ".join(robot.notes)
    locked = load(text, gripper={"joint": "f0", "open": 0.3, "closed": 0})
    assert (locked.joints, locked.model.nv, locked.model.neq) == (("shoulder", "elbow"), 2, 0)
    assert locked.model.body("f1").quat == pytest.approx([np.cos(-0.23), 0, 0, np.sin(-0.23)])


def test_the_default_tool_is_the_makers_frame(load):
    more = "".join(link(name, "") + joint(name, "fore", name, "", "fixed") for name in ("camera", "tool0", "cable"))
    more += (
        link("finger") + joint("finger", "fore", "finger") + link("tip", "") + joint("t", "finger", "tip", "", "fixed")
    )
    model = load(two_links(more=more)).model
    assert model.body(model.site(TOOL_SITE).bodyid[0]).name == "tool0"


def test_a_file_as_makers_save_it_loads_the_same(load):
    clutter = (
        link("world", "") + joint("bolt", "world", "base", "", "fixed", "0 0 0")
        + '<!-- modèle --><xacro:property name="a" value="1"/><gazebo><sensor:camera/></gazebo>'
        + '<material name="a"/><material name="a"><color rgba="1 0 0"/></material>'
        + '<transmission name="t"><joint name="elbow"/></transmission>'
    )  # fmt: skip
    look = '<visual><geometry><sphere radius="0.01"/></geometry><material name="undefined"/></visual>'
    text = '<?xml version="1.0" encoding="{}"?>\n' + two_links(INERTIAL + look, clutter).replace("\n", "\r\n")
    clean = load(two_links())
    for content in (text.format("utf-8").encode("utf-8-sig"), b"\n" + text.format("latin1").encode("latin1")):
        robot = load(content, name="Bras é.URDF")
        assert (robot.fingerprint, robot.home.tolist()) == (clean.fingerprint, clean.home.tolist())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('izz="0.01"', 'izz="0.05"', "'upper' has an impossible inertia"),
        ('value="0.2"', 'value="-1"', "'upper' has an impossible inertia"),
        ('value="0.2"', 'value="0,2"', "'upper'.*decimal points"),
        ('value="0.2"', 'value="nan"', "'upper'.*finite"),
        ('value="0.2"', 'value="${mass}"', "xacro"),
        ("revolute", "floating", "'shoulder' is floating"),
        ("revolute", "revolut", "Did you mean 'revolute'"),
        ('lower="-2"', 'lower="3"', "'shoulder' has a lower limit"),
        ('lower="-2" upper="2"', 'lower="-90" upper="90"', "'shoulder'.*degrees"),
        ('parent link="upper"', 'parent link="uper"', "'elbow'.*Did you mean 'upper'"),
        ('parent link="base"', 'parent link="fore"', "loop"),
        (link("fore"), link("fore", ""), "inertia of link 'fore'"),
        (LIMIT, '<mimic joint="shoulder"/>', "shoulder"),
        ("</robot>", "", "not an MJCF or URDF file.*line"),
    ],
)
def test_what_cannot_work_is_refused_by_name(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(two_links().replace(old, new, 1))


def test_the_default_floor_makes_way_but_a_stated_one_does_not(load):
    hanging = two_links(height=-0.1)
    robot = load(hanging)
    survey = PoseSampler(robot)
    assert robot.scene.floor < -0.4
    assert not any("floor" in (survey.collision(q) or "") for q in survey.samples())
    assert load(two_links()).scene.floor == 0
    with pytest.raises(InputError, match="floor"):
        load(hanging, SceneSpec(floor=0))


@pytest.mark.parametrize("seed", range(4))
def test_links_match_mujocos_own_reader(tmp_path, seed):
    path, random = random_arm(seed, tmp_path, urdf=True), np.random.default_rng(seed)
    pieces = path.read_text().replace('ixy="0"', 'ixy="1e-8"').split("<origin ")
    path.write_text(
        pieces[0] + "".join('<origin rpy="{} {} {}" '.format(*random.normal(size=3)) + p for p in pieces[1:])
    )
    accelerations = []
    for model in (load_robot(arm_spec(path), SceneSpec(floor=None)).model, mujoco.MjModel.from_xml_path(str(path))):
        data = mujoco.MjData(model)
        data.qpos[:], data.qvel[:] = 0.3, 1.0
        mujoco.mj_forward(model, data)
        accelerations.append(data.qacc_smooth)
    np.testing.assert_allclose(*accelerations, rtol=1e-4, atol=1e-4)
