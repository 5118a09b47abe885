"""What armloop adds or chooses itself is never what makes a run fail, or the safety layer act."""

from pathlib import Path

import numpy as np
import pytest

from armloop import InputError, load_arm, run
from armloop.dynamics.poses import PoseSampler
from armloop.launch import train


def chain(joints):
    """Write a URDF whose links have no shapes."""
    tensor = '<inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/>'
    parts = ['<link name="l0"/>']
    for i in range(1, joints + 1):
        parts.append(
            f'<link name="l{i}"><inertial><origin xyz="0 0 .025"/><mass value=".1"/>{tensor}</inertial></link>'
            f'<joint name="j{i}" type="revolute"><parent link="l{i - 1}"/><child link="l{i}"/><origin xyz="0 0 .05"/>'
            f'<axis xyz="{i % 2} {1 - i % 2} 0"/><limit lower="-1" upper="1" effort="30" velocity="2"/></joint>'
        )
    Path("chain.urdf").write_text(f"<robot>{''.join(parts)}</robot>")
    return "chain.urdf"


def test_added_capsules_leave_a_long_chain_its_whole_range():
    sampler = PoseSampler(load_arm(chain(21), base={"position": [0, 0, 2]}).robot)
    assert not len(sampler.model.exclude_signature)
    for first in range(18):  # three joints at their stops cannot close a loop
        assert not sampler.touching(np.isin(np.arange(21), [first + 2, first + 3, first + 1]) * 1.0)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["reach", "via", "track", "waypoints"])
def test_a_slow_arm_gets_a_pace_that_it_can_keep(task):
    arm = load_arm("iiwa14")
    arm = load_arm("iiwa14", limits={name: {"speed": 0.04 if task != "reach" else 0.2} for name in arm.joints})
    points = arm.tool_position(arm.home) + np.array([[0, 0, 0], [0, 0.05, 0], [0, 0.05, 0.05]])
    np.savetxt("path.csv", points, delimiter=",")
    settings = {"task.waypoints": "path.csv"} if task == "waypoints" else {}
    trial = run(task.replace("waypoints", "track"), arm=arm, controller="lqr", set=settings | {"rate": 100})
    assert trial.metrics["reached"] and not trial.interventions.any()
    assert np.ptp(arm.tool_position(trial.q), axis=0).max() > 0.03


@pytest.mark.slow
def test_a_planners_path_at_the_speed_limit_is_slowed_a_hair():
    arm = load_arm("pendulum", limits={"pivot": {"torque": 50, "speed": 1}})
    times = np.linspace(0, 2, 101)
    for top in (1.0, 1.5):
        angles = top * 2 / np.pi * (1 - np.cos(np.pi * times / 2))
        np.savetxt("path.csv", np.c_[times, angles], delimiter=",", header="time,pivot", comments="")
        if top > 1:
            with pytest.raises(InputError, match="times its speed limit"):
                run("track", arm=arm, controller="lqr", set={"task.waypoints": "path.csv"})
        else:
            trial = run("track", arm=arm, controller="lqr", set={"task.waypoints": "path.csv"})
            assert trial.metrics["reached"] and not trial.interventions.any() and trial.time[-1] < 2.8


@pytest.mark.slow
def test_a_long_demonstration_under_other_headers_runs_with_no_duration():
    arm, times = {"model": "pendulum", "limits": {"pivot": {"torque": 20}}}, np.linspace(0, 5, 51)
    angles = 30 * (1 - np.cos(np.pi * times / 5))
    np.savetxt("shown.csv", np.c_[1000 * times, angles], delimiter=",", header="tick,A1", comments="")
    log = {"columns": {"time": "tick [ms]", "pivot": "A1"}, "unit": "deg"}
    settings = {"controller.demonstration": "shown.csv", "controller.log": log}
    train("reach", arm=arm, controller="pi2", set=settings, out="p.npz")
    target = {"task.target": load_arm("pendulum").tool_position([np.pi / 3])}
    trial = run("reach", arm=arm, policy="p.npz", set=target)
    assert trial.metrics["reached"] and np.interp(2.5, trial.time, trial.q[:, 0]) == pytest.approx(np.pi / 6, abs=0.05)
    with pytest.raises(InputError, match="leave it out"):
        run("reach", arm=arm, policy="p.npz", set=target | {"task.duration": 3})
