"""Obstacles of every shape, from a launch to MuJoCo's model and back out of a trial."""

import itertools

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armloop
from armloop.dynamics.loading.bundle import pack, unpack
from armloop.dynamics.obstacles import upright_box

CENTER, TURN = [0.0, 1.0, 0.5], [0.3, -0.4, 0.5]
WEDGE = np.array([[0, 0, 0], [0.2, 0, 0], [0, 0.1, 0], [0, 0, 0.3]])
PLAIN = """<default><geom size=".02"/></default>"""
DEFAULTS = """<default><geom type="capsule" fromto="0 0 0 0 0 .3" size=".02"/><mesh scale="9 9 9"/></default>"""
MOVED = """<default><geom type="capsule" pos="0 0 .1" euler="20 0 0" size=".02 .1"/></default>"""
POLE = """<mujoco>{}<worldbody><body pos="0 0 1"><joint name="j" axis="0 1 0"/><geom/><site name="tool" pos="0 0 .3"/>
</body></worldbody></mujoco>"""


def write_wedge(folder, scale=1):
    (folder / "wedge.obj").write_text("".join(f"v {x} {y} {z}\n" for x, y, z in scale * WEDGE))
    return str(folder / "wedge.obj")


def height(robot, point):
    """Return where a ray from above first meets obstacle 1, by MuJoCo."""
    data, geom = mujoco.MjData(robot.model), np.zeros(1, np.int32)
    mujoco.mj_forward(robot.model, data)
    down = mujoco.mj_ray(robot.model, data, np.r_[point[:2], 5.0], np.array([0, 0, -1.0]), None, 1, -1, geom)
    assert robot.model.geom(geom[0]).name == "armloop_obstacle 1"
    return 5 - down


@pytest.mark.parametrize("defaults", [PLAIN, DEFAULTS, MOVED], ids=["plain", "fromto", "moved"])
@pytest.mark.parametrize("shape", ["box", "cylinder", "mesh"])
def test_a_shape_is_where_it_was_stated_whatever_the_files_defaults(tmp_path, shape, defaults):
    keys, top = {
        "box": ({"size": [0.1, 0.2, 0.3]}, [0.02, 0.03, 0.15]),
        "cylinder": ({"radius": 0.05, "height": 0.4}, [0.03, 0.01, 0.2]),
        "mesh": ({"mesh": write_wedge(tmp_path, 1000), "scale": 0.001}, WEDGE[1:].mean(axis=0)),
    }[shape]
    (tmp_path / "pole.xml").write_text(POLE.format(defaults))
    rotation = Rotation.from_euler("xyz", TURN)
    point = CENTER + rotation.apply(top)
    for orientation in (TURN, rotation.as_quat(scalar_first=True).tolist()):
        scene = {"obstacles": [{"center": CENTER, "orientation": orientation, **keys}]}
        robot = armloop.load_arm(tmp_path / "pole.xml", scene).robot
        assert [height(robot, point), height(unpack(pack(robot)), point)] == pytest.approx([point[2]] * 2, abs=1e-6)


def test_the_upright_box_just_holds_a_turned_shape():
    angles, rotation = np.linspace(0, 2 * np.pi, 2000), Rotation.from_euler("xyz", TURN)
    rims = [[0.05 * np.cos(angle), 0.05 * np.sin(angle), z] for angle in angles for z in (-0.2, 0.2)]
    corners = list(itertools.product([-0.05, 0.05], [-0.1, 0.1], [-0.15, 0.15]))
    shapes = [{"radius": 0.05, "height": 0.4}, {"size": [0.1, 0.2, 0.3]}, {"vertices": WEDGE.tolist()}]
    scene = {"obstacles": [{"center": CENTER, "orientation": TURN, **keys} for keys in shapes]}
    for obstacle, points in zip(
        armloop.load_arm("pendulum", scene).robot.scene.obstacles, (rims, corners, WEDGE), strict=True
    ):
        (middle, half), placed = upright_box(obstacle), CENTER + rotation.apply(points)
        assert np.allclose([middle - half, middle + half], [placed.min(axis=0), placed.max(axis=0)], atol=1e-6)


def test_a_trial_holds_its_meshes_and_replays_without_their_files(tmp_path):
    write_wedge(tmp_path)
    obstacles = "{obstacles: [{center: [0, 1, 0.5], mesh: wedge.obj}]}"
    (tmp_path / "l.yaml").write_text(f"{{arm: pendulum, controller: lqr, scene: {obstacles}, world: {obstacles}}}")
    armloop.run(tmp_path / "l.yaml", set={"task.target": [0.05, 0, 0.5]}, out=tmp_path / "trial.mcap")
    (tmp_path / "wedge.obj").unlink()
    assert str(tmp_path) not in str(armloop.load_trial(tmp_path / "trial.mcap").launch)
    assert armloop.replay(tmp_path / "trial.mcap").identical


@pytest.mark.parametrize("section", ["scene", "world"])
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"center": [300, 0, 200], "radius": 0.03}, "center of .*obstacle 1.*millimetres"),
        ({"radius": 30, "height": 150}, "radius and height .* give 0.03, 0.15"),
        ({"vertices": (1000 * WEDGE).tolist()}, "`scale: 0.001`"),
        ({"vertices": (WEDGE * [1, 1, 0]).tolist()}, "one plane"),
        ({"size": [0.1, 0.1, 0.1], "orientation": [0, 0, 45]}, "degrees"),
        ({"size": [0.1, 0.1, 0.1], "orientation": [0, 0, 0, 0]}, "unit quaternion"),
        ({"size": [0.1, 0.1, 0.1], "height": 0.1}, "one shape"),
        ({"mesh": "absent.stl"}, "was not found"),
    ],
)
def test_a_mistaken_obstacle_is_refused(section, keys, message):
    settings = {f"{section}.obstacles": [{"center": CENTER, **keys}]}
    with pytest.raises(armloop.InputError, match=message):
        armloop.run("reach", arm="pendulum", controller="lqr", set=settings)
