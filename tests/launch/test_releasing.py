"""`release` lowers an arm round the obstacles of its launch, or of its last run, whatever state it is in."""

import contextlib

import numpy as np
import pytest
from emulated import Stepped, is_off, six_joint_arm, stays, wired

import armloop
from armloop.common.errors import Fault, InputError
from armloop.common.files import write_yaml
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import arm_spec
from armloop.hw.bus import Goal
from armloop.hw.joints import Calibration
from armloop.hw.wiring import load_wired
from armloop.launch import release, run
from armloop.launch.devices.scenes import recall, remember
from armloop.launch.spec import resolve

HOME = {"shoulder_pan": 1.3, "shoulder_lift": 0.4, "elbow_flex": 0.0, "wrist_flex": 0.0, "wrist_roll": 0.0}
SCENE = {"obstacles": [{"center": [0.228, -0.187, 0.1], "radius": 0.03}]}
LAUNCH = {"arm": {"model": "so101", "home": HOME}, "scene": SCENE, "controller": "lqr"}


def holding_beside_a_post():
    rig = Stepped(load_wired(arm_spec(LAUNCH["arm"]), SceneSpec(**SCENE)))
    rig.start()
    rig.plant.close()
    return rig


def hits(rig):
    return [event for event in rig.bench.physics.events if "obstacle 1" in event.details.get("between", ())]


@pytest.mark.slow
@pytest.mark.parametrize("told_by", ["launch", "launch as arm", "run", "script", "set_obstacles"])
def test_release_goes_round_the_scene(told_by):
    rig, how = holding_beside_a_post(), {"arm": "so101"}
    write_yaml("post.yaml", LAUNCH)
    if told_by == "run":
        here = armloop.load_arm("so101").tool_position(list(HOME.values()))
        run("post.yaml", set={"task.target": here, "task.duration": 0.5}, port=rig.link, calibration=rig.calibration)
    elif told_by == "script":
        armloop.connect(LAUNCH["arm"], rig.link, calibration=rig.calibration, set={"scene": SCENE}).close()
    elif told_by == "set_obstacles":
        over_home = {"center": armloop.load_arm("so101").tool_position(armloop.load_arm("so101").home), "radius": 0.005}
        with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
            robot.set_obstacles([*SCENE["obstacles"], over_home])
    else:
        how = {"launch" if told_by == "launch" else "arm": "post.yaml"}
    assert release(**how, port=rig.link, calibration=rig.calibration)["lowered"]
    assert not hits(rig) and rig.q == pytest.approx(rig.robot.rest, abs=0.05)


@pytest.mark.slow
def test_the_post_is_in_the_way_of_an_arm_that_is_told_it_has_gone():
    rig = holding_beside_a_post()
    remember(rig.robot.name, rig.link.name, rig.calibration, resolve(LAUNCH))
    with contextlib.suppress(Fault):
        release("so101", rig.link, calibration=rig.calibration, set=["scene.obstacles=[]"])
    assert hits(rig)


def test_objects_are_remembered_where_they_were_left():
    cube = {"center": [0.25, 0.05, 0.015], "size": [0.03, 0.03, 0.03]}
    scene = {"objects": {"moved": cube, "gone": cube | {"center": [0.25, -0.05, 0.015]}}}
    rig = Stepped("so101")
    with armloop.connect("so101", rig.link, calibration=rig.calibration, set={"scene": scene}) as robot:
        robot.observe_objects({"moved": [0.2, 0.2, 0.015], "gone": None})
    last = resolve("reach", arm="so101", set=recall(rig.robot.name, rig.link.name, rig.calibration))
    assert {name: each.center for name, each in last.scene.objects.items()} == {"moved": (0.2, 0.2, 0.015)}
    assert release("so101", rig.link, calibration=rig.calibration)["lowered"]


def test_an_arm_is_known_by_its_calibration_and_failing_that_by_its_port():
    left, right, redone = (
        Calibration(family="feetech", joints={"a": {"id": 1, "zero": zero, "range": (0, 1)}}) for zero in np.arange(3.0)
    )
    for port, calibration, floor in (("A", left, -0.1), ("B", right, -0.2), ("A", left, -0.3)):
        remember("so101", port, calibration, resolve("reach", arm="so101", set={"scene.floor": floor}))
    found = [recall("so101", *arm).get("scene") for arm in (("B", left), ("C", right), ("B", redone), ("C", redone))]
    assert found == [{"floor": -0.3}, {"floor": -0.2}, {"floor": -0.2}, None]
    assert not recall("openarm", "A", left)


def test_release_now_needs_no_valid_scene_but_an_arm():
    rig = Stepped("so101")
    rig.start()
    with pytest.raises(InputError, match="Name the arm"):
        release(port=rig.link)
    release(launch=LAUNCH | {"scene": {"floor": -750}}, port=rig.link, now=True)
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


def test_release_reaches_every_servo_though_one_reports_an_overload():
    rig = Stepped("so101")
    rig.start()
    rig.plant.close()
    rig.device("elbow_flex").overload()
    with pytest.raises(Fault, match=r"elbow_flex.*overload.*--now"):
        release("so101", rig.link, calibration=rig.calibration)
    assert not is_off(rig)
    (problem,) = release("so101", rig.link, now=True)["problems"]
    assert "elbow_flex (id 3) reports overload" in problem
    assert is_off(rig)


@pytest.mark.parametrize(("arm", "motor"), [("openmanipulator", "XM540-W270"), ("openarm", "DM4310")])
def test_release_now_works_though_the_file_names_the_wrong_motor(arm, motor):
    rig = Stepped(arm)
    rig.start()
    release(arm, rig.link, now=True, set={"arm.bus.joints.joint2.motor": motor})
    assert is_off(rig)


def test_a_hot_arm_can_be_lowered():
    rig = Stepped("so101", faults=[{"kind": "hot", "joint": "elbow_flex"}])
    rig.connect().bus.enable(rig.plant.bus.devices[0], Goal(np.pi))
    assert release("so101", rig.link, calibration=rig.calibration)["lowered"]


@pytest.mark.slow
def test_release_asks_for_support_where_the_arm_cannot_lie(tmp_path):
    urdf, mapping = six_joint_arm(tmp_path, "damiao")
    rig = Stepped(wired(urdf, bus=mapping["bus"]))
    rig.start()
    rig.plant.close()

    def nobody(text):
        raise InputError(text)

    with pytest.raises(InputError, match="would fall"):
        release(mapping, rig.link, calibration=rig.calibration, prompt=nobody)
    assert stays(rig, 2)
