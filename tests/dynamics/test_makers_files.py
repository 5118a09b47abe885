"""Robot files as makers ship them: in several folders, as xacro, with options of their own."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from armloop import InputError
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.loading.meshes import visual_model
from armloop.dynamics.obstacles import geom_solid
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import arm_spec

LIMIT = '<limit lower="-2" upper="2" effort="20" velocity="3"/>'
BAR = [0.2, 0.04, 0.02]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def load(name, scene=None, **settings):
    return load_robot(arm_spec(name, **settings), scene)


def box(extents, kind):
    import trimesh

    return trimesh.creation.box(extents).export(file_type=kind)


def one_link(inside, kind="revolute", limit=LIMIT, axis="0 1 0"):
    return (
        f'<link name="base"/><link name="bar">{inside}</link><joint name="j" type="{kind}"><parent link="base"/>'
        f'<child link="bar"/><origin xyz="0 0 1"/><axis xyz="{axis}"/>{limit}</joint>'
    )


def mesh(uri):
    return f'<collision><origin xyz="0.1 0 0"/><geometry><mesh filename="{uri}"/></geometry></collision>'


def inertial(mass, izz=0.01):
    tensor = f'<inertia ixx=".01" iyy=".01" izz="{izz}" ixy="0" ixz="0" iyz="0"/>'
    return f'<inertial><origin xyz="0.2 0 0"/><mass value="{mass}"/>{tensor}</inertial>'


@pytest.mark.parametrize("own_mesh", ["meshes/part.obj", "meshes/other.obj"])
def test_an_attached_model_finds_its_meshes_as_mujoco_does(own_mesh):
    write(f"arm/{own_mesh}", box(BAR, "obj"))
    write("hand/meshes/part.obj", box([0.05] * 3, "obj"))
    write("hand/hand.xml", """<mujoco><compiler meshdir="meshes"/><asset><mesh file="part.obj"/></asset>
        <worldbody><body name="palm"><geom type="mesh" mesh="part"/></body></worldbody></mujoco>""")  # fmt: skip
    write("arm/parts.xml", '<mujoco><asset><model name="hand" file="../hand/hand.xml"/></asset></mujoco>')
    write("arm/arm.xml", f"""<mujoco><include file="parts.xml"/><asset><mesh name="bar" file="{own_mesh}"/></asset>
        <worldbody><body pos="0 0 1"><joint/><geom type="mesh" mesh="bar"/>
        <frame pos=".2 0 0"><attach model="hand" body="palm" prefix="h/"/></frame>
        </body></worldbody></mujoco>""")  # fmt: skip
    ours, theirs = load("arm/arm.xml").model, mujoco.MjModel.from_xml_path(str(Path("arm/arm.xml").absolute()))
    assert ours.nmesh == 2 and ours.body_mass[1:3] == pytest.approx(theirs.body_mass[1:3])
    assert ours.body("h/palm").mass == pytest.approx(0.125)


@pytest.mark.filterwarnings("ignore:Attaching")
def test_a_model_attached_without_a_prefix_keeps_its_own_defaults():
    def model(density, inside):
        shape = f'<default><default class="shape"><geom size=".05" density="{density}"/></default></default>'
        return f"<mujoco>{shape}{inside}</mujoco>"

    write("hand.xml", model(500, '<worldbody><body name="palm" pos=".2 0 0"><geom class="shape"/></body></worldbody>'))
    arm = '<body pos="0 0 1"><joint/><geom class="shape"/><attach model="h" body="palm" prefix=""/></body>'
    write("arm.xml", model(2000, f'<asset><model name="h" file="hand.xml"/></asset><worldbody>{arm}</worldbody>'))
    assert load("arm.xml").model.body_mass[1:3] == pytest.approx(mujoco.MjModel.from_xml_path("arm.xml").body_mass[1:])


def collada_in_millimetres():
    corners = " ".join(str(x) for corner in np.ndindex(2, 2, 2) for x in 500 * np.multiply(corner, BAR))
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
    <asset><unit meter="0.001"/><up_axis>Y_UP</up_axis></asset><library_geometries><geometry id="g"><mesh>
    <source id="s"><float_array id="f" count="24">{corners}</float_array><technique_common>
    <accessor source="#f" count="8" stride="3"><param name="X"/><param name="Y"/><param name="Z"/></accessor>
    </technique_common></source><vertices id="v"><input semantic="POSITION" source="#s"/></vertices>
    <polylist count="2"><input semantic="VERTEX" source="#v" offset="0"/><vcount>4 4</vcount><p>0 1 3 2 4 6 7 5</p>
    </polylist></mesh></geometry></library_geometries><library_visual_scenes><visual_scene id="all"><node id="n">
    <translate>-100 -20 -10</translate><scale>2 2 2</scale><instance_geometry url="#g"/></node></visual_scene>
    </library_visual_scenes><scene><instance_visual_scene url="#all"/></scene></COLLADA>"""


@pytest.mark.parametrize("kind", ["dae", "glb"])
def test_scene_formats_give_a_link_its_shape_and_inertia(kind):
    write(f"bar.{kind}", collada_in_millimetres() if kind == "dae" else box(np.take(BAR, [0, 2, 1]), kind))
    robot = load(write("arm.urdf", f"<robot>{one_link(mesh(f'bar.{kind}'))}</robot>"))
    bar, data = robot.model.body("bar"), mujoco.MjData(robot.model)
    mujoco.mj_kinematics(robot.model, data)
    assert bar.mass == pytest.approx(0.16) and bar.ipos == pytest.approx([0.1, 0, 0], abs=1e-6)
    moments = data.ximat[bar.id].reshape(3, 3) ** 2 @ bar.inertia
    assert moments == pytest.approx(0.16 / 12 * (np.sum(np.square(BAR)) - np.square(BAR)), rel=1e-4)
    assert visual_model(robot.source, robot.visuals).nmesh


@pytest.mark.parametrize(("up", "stored"), [("y", [0, 2, 1]), ("z", [0, 1, 2])])
def test_a_gltf_mesh_lies_round_its_link_whichever_axis_its_maker_had_up(up, stored):
    import trimesh

    post = trimesh.creation.box(bounds=np.array([[-0.01, -0.02, 0], [0.01, 0.02, 0.3]])[:, stored])
    write("post.glb", post.export(file_type="glb"))
    shape = '<geometry><mesh filename="post.glb" scale="1 1 2"/></geometry>'
    link = inertial(1).replace("0.2 0 0", "0 0 0.22") + f"<collision>{shape}</collision><visual>{shape}</visual>"
    robot = load(write("arm.urdf", f"<robot>{one_link(link)}</robot>"))
    assert f"have {up} up" in " ".join(robot.notes)
    for model in (robot.model, visual_model(robot.source, robot.visuals)):
        solid = geom_solid(model, np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))[-1])
        corners = solid.origin + solid.vertices @ solid.rotation.T
        assert corners.min(axis=0) == pytest.approx([-0.01, -0.02, 0], abs=1e-6)
        assert corners.max(axis=0) == pytest.approx([0.01, 0.02, 0.6], abs=1e-6)


def test_a_damaged_scene_file_is_left_out():
    write("bar.dae", "<COLLADA>")
    robot = load(write("arm.urdf", f"<robot>{one_link(inertial(1) + mesh('bar.dae'))}</robot>"))
    assert "bar.dae is damaged" in " ".join(robot.notes)


def test_a_mesh_named_by_its_path_on_another_computer_is_found():
    write("my_arm/meshes/bar.stl", box(BAR, "stl"))
    uri = "file:///home/someone/install/my_arm/share/my_arm/meshes/bar.stl"
    robot = load(write("my_arm/urdf/arm.urdf", f"<robot>{one_link(mesh(uri))}</robot>"))
    assert robot.model.body("bar").mass == pytest.approx(0.16)


@pytest.fixture
def template():
    head = '<robot xmlns:xacro="http://www.ros.org/wiki/xacro" name="arm$(arg size)">'
    write("src/other/parts/config/masses.yaml", "small: 1.5\nlarge: 4")
    write("src/arm-main/package.xml", "<package><name>my_arm</name></package>")
    write("src/arm-main/meshes/bar.stl", box(BAR, "stl"))
    link = one_link(inertial("${2 * mass}") + mesh("file://$(find my_arm)/meshes/bar.stl"))
    write("src/arm-main/urdf/macros.xacro", f"""<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
        <xacro:macro name="arm" params="mass">{link}</xacro:macro></robot>""")  # fmt: skip
    return write("src/arm-main/urdf/arm.urdf.xacro", f"""{head}<xacro:arg name="size" default="small"/>
        <xacro:include filename="macros.xacro"/>
        <xacro:arm mass="${{xacro.load_yaml('$(find parts)/config/masses.yaml')['$(arg size)']}}"/>
        </robot>""")  # fmt: skip


def test_xacro_is_expanded_without_ros(template):
    usual, large = load(template), load(template, xacro={"size": "large"})
    assert (usual.model.body("bar").mass, large.model.body("bar").mass) == (3, 8)
    assert usual.model.nmesh == 1 and "defaults; set them in `xacro`: size" in usual.notes[0]


def test_what_xacro_lacks_is_named(template):
    for name, settings, message in (
        (template, {"size": "huge"}, "huge.*arguments go in `xacro`: size"),
        (template, {"sise": "large"}, "sise.*size"),
        (template.replace("arm.urdf", "macros"), None, "only defines macros"),
    ):
        with pytest.raises(InputError, match=message):
            load(name, xacro=settings)
    Path("src/other").rename("elsewhere")
    with pytest.raises(InputError, match="needs the ROS package 'parts'"):
        load(template)


def hanging(flags):
    return write("arm.xml", f"""<mujoco><option><flag {flags}/></option><worldbody><geom type="plane" size="1 1 1"/>
        <geom type="box" size=".1 .1 .1" pos=".4 0 .3"/><body pos="0 0 .3"><body>
        <joint name="j" axis="0 1 0" range="-200 200" frictionloss="0.3"/>
        <geom type="capsule" fromto="0 0 0 0 0 .5" size=".02"/></body></body></worldbody></mujoco>""")  # fmt: skip


@pytest.mark.parametrize("flag", ["contact", "constraint"])
def test_a_file_without_contact_touches_only_the_stated_scene(flag):
    def touches(robot):
        return [bool(PoseSampler(robot).touching(np.array([q]))) for q in (np.pi / 2, np.pi)]

    assert touches(load(hanging(""))) == [True, True]
    robot = load(hanging(f'{flag}="disable"'))
    assert touches(robot) == [False, False] and "disables contact" in " ".join(robot.notes)
    assert touches(load("arm.xml", SceneSpec(floor=0))) == [False, True]
    assert robot.model.dof_frictionloss[0] == (0.3 if flag == "contact" else 0)
    assert ('limit="disable"' in " ".join(robot.notes)) == (flag == "constraint")


def test_every_assumed_limit_is_noted():
    notes = " ".join(load(hanging("")).notes)
    assert "30 rad/s is assumed" in notes and "No torque limit" in notes
    assert "limit is stated" not in " ".join(load("arm.xml", limits={"j": {"speed": 2, "torque": 9}}).notes)
    assert "limit is stated" not in " ".join(load("so101").notes)  # its motors state them


def test_menagerie_robots_load_by_name(monkeypatch):
    monkeypatch.setenv("MENAGERIE_ROOT", str(Path.cwd()))  # a checkout, so that nothing is downloaded
    write("kuka_iiwa_14/iiwa14.xml", Path(hanging("")).read_text())
    write("kuka_iiwa_14/scene.xml", Path("arm.xml").read_text().replace('"j"', '"k"'))
    assert (load("menagerie:kuka_iiwa_14").joints, load("menagerie:kuka_iiwa_14/scene").joints) == (("j",), ("k",))
    with pytest.raises(InputError, match="Did you mean 'kuka_iiwa_14'"):
        load("menagerie:kuka_iiwa14")


@pytest.mark.parametrize(
    ("kind", "limit", "axis", "message"),
    [
        ("prismatic", 'lower="0" upper=".3" effort="10"', "0 0 1", "needs 29.43 N and has 10"),
        ("revolute", 'lower="-.1" upper=".1" effort="1"', "0 1 0", "needs 5.8.. N m and has 1"),
    ],
)
def test_an_arm_that_can_hold_no_pose_is_refused(kind, limit, axis, message):
    with pytest.raises(InputError, match=message):
        load(write("arm.urdf", f"<robot>{one_link(inertial(3), kind, f'<limit {limit}/>', axis)}</robot>"))


def test_a_weak_arm_gets_a_home_that_it_can_hold():
    link = '<joint axis="0 1 0" range="-170 170"/><geom type="capsule" fromto="0 0 0 .3 0 0" size=".02" mass="1"/>'
    motors = "".join(f'<motor joint="joint{i}" ctrlrange="-.1 .1"/>' for i in (1, 2, 3))
    bodies = f'<body pos="0 0 2">{link}<body pos=".3 0 0">{link}<body pos=".3 0 0">{link}</body></body></body>'
    for i in (1, 2, 3):
        bodies = bodies.replace("<joint a", f'<joint name="joint{i}" a', 1)
    robot = load(write("arm.xml", f"<mujoco><worldbody>{bodies}</worldbody><actuator>{motors}</actuator></mujoco>"))
    model = mujoco.MjModel.from_xml_path("arm.xml")
    data = mujoco.MjData(model)
    data.qpos = robot.home
    mujoco.mj_forward(model, data)
    assert np.abs(data.qfrc_bias).max() < 0.1


def test_a_keyframe_on_a_limit_is_moved_off_it():
    text = Path(hanging("")).read_text().replace("-200 200", "0 40")
    robot = load(write("arm.xml", text.replace("</mujoco>", '<keyframe><key qpos="0"/></keyframe></mujoco>')))
    assert 0.005 < robot.home[0] < 0.05


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "gb2312"])
def test_comments_and_encodings_refuse_no_file(encoding):
    head = f'<?xml version="1.0" encoding="{encoding}"?>\n<!------ 90° ------>\n'
    robot = load(write("arm.urdf", f"{head}<robot>{one_link(inertial(1))}</robot>".encode(encoding)))
    assert robot.model.body("bar").mass == 1


@pytest.mark.parametrize(("mass", "izz", "mended"), [(0.01, 0.2, True), (1, 0.021, True), (1, 0.2, False)])
def test_an_impossible_inertia_is_mended_where_it_hardly_matters(mass, izz, mended):
    camera = f'<link name="camera">{inertial(mass, izz)}</link>'
    mount = '<joint name="mount" type="fixed"><parent link="bar"/><child link="camera"/></joint>'
    write("arm.urdf", f"<robot>{one_link(inertial(1))}{camera}{mount}</robot>")
    if mended:
        assert "'camera' has an impossible inertia" in " ".join(load("arm.urdf").notes)
    else:
        with pytest.raises(InputError, match="'camera' has an impossible inertia"):
            load("arm.urdf")


def test_a_cloth_and_a_terrain_are_left_out_with_a_note():
    cloth = '<flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1" pos="2 0 1" dim="2">'
    more = f'{cloth}<edge equality="true"/></flexcomp><geom type="hfield" hfield="hills" pos="5 0 0"/></worldbody>'
    more += '<asset><hfield name="hills" file="hills.png" size="1 1 1 1"/></asset>'
    robot = load(write("arm.xml", Path(hanging("")).read_text().replace("</worldbody>", more)))
    assert robot.model.nq == 1 and "Left out cloth, hills" in robot.notes[0]


def test_a_loose_link_and_a_broken_visual_are_left_out_with_a_note():
    shown = '<visual><geometry><box size="1,1,1"/></geometry></visual>'
    loose = '<link name="cup"/><joint name="f" type="floating"><parent link="base"/><child link="cup"/></joint>'
    notes = " ".join(load(write("arm.urdf", f"<robot>{one_link(inertial(1) + shown)}{loose}</robot>")).notes)
    assert "'cup', which is loose" in notes and "only shown" in notes


def test_settings_pasted_from_a_web_page():
    write("arm.yaml", "```yaml\nmodel:\u00a0pendulum\nlimits:\n\u00a0\u00a0pivot: {speed:\u00a03}\n```\n")
    assert load("arm.yaml").limits.speed[0] == 3
