import numpy as np
import pytest
from closed_loop import PARALLELOGRAM
from random_arms import random_arm

from armloop.common.errors import InputError
from armloop.controllers import solve_ilqr
from armloop.dynamics import LeastSquares, Problem, load_arm
from armloop.launch import run
from armloop.runtime import Command

STICKY_WRIST = """<mujoco><default><joint axis="0 1 0" range="-140 140" frictionloss="2"/></default><worldbody>
<body pos="0 0 1"><joint name="shoulder"/><geom type="capsule" fromto="0 0 0 0 0 -.4" size=".03"/>
  <body pos="0 0 -.4"><joint name="wrist"/><geom type="capsule" fromto="0 0 0 0 0 -.08" size=".012"/>
  <site name="tool" pos="0 0 -.08"/></body></body></worldbody></mujoco>"""


def arm_from(folder, text, **settings):
    (folder / "arm.xml").write_text(text)
    return load_arm(folder / "arm.xml", **settings)


@pytest.mark.parametrize("controller", ["lqr", "ilqr", pytest.param("mppi", marks=pytest.mark.slow)])
def test_a_closed_loop_reaches(tmp_path, controller):
    arm = arm_from(tmp_path, PARALLELOGRAM)
    a, b = 0.3, -0.4
    target = [0.3 * (np.sin(a) + np.cos(b)), 0, 0.5 + 0.3 * (np.cos(a) - np.sin(b))]
    trial = run("reach", arm=arm, controller=controller, set={"task.target": target})
    assert trial.metrics["error_m"] < 0.002
    assert trial.q[-1, [0, 2]] == pytest.approx([a, b], abs=0.01)


def test_ctrl_c_while_planning_on_mujoco_gets_through(tmp_path, monkeypatch):
    arm = arm_from(tmp_path, PARALLELOGRAM)
    problem = Problem(arm.system(0.01), 20, LeastSquares(lambda x, u: [x, u]))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mujoco.mj_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        solve_ilqr(problem, np.zeros(8))


def test_dry_friction_on_a_light_wrist(tmp_path):
    arm = arm_from(tmp_path, STICKY_WRIST, limits={name: {"speed": 2, "torque": 25} for name in ("shoulder", "wrist")})
    for controller in ("lqr", "mpc"):
        trial = run("reach", arm=arm, controller=controller, set={"task.target": arm.tool_position([0.7, -1.2])})
        assert trial.metrics["error_m"] < 0.002

    class Lean:  # less than the friction, against which MuJoCo's joints creep
        def reset(self, state):
            pass

        def act(self, state):
            return Command(torque=arm.holding_torque(state.q) + np.array([0, 1.4]))

    trial = run("reach", arm=arm, controller=Lean())
    assert 1 < trial.v.max() <= 2 and trial.q[:, 1].max() <= arm.limits.high[1]


def test_a_rate_too_slow_for_the_arm_is_refused():
    with pytest.raises(InputError, match="rate of 36 or more"):
        run("reach", arm="pendulum", set={"rate": 20})


@pytest.mark.slow
def test_derivatives_of_twenty_joints_fit_on_the_stack(tmp_path):
    assert run("reach", arm=random_arm(3, tmp_path, joints=20)).metrics["error_m"] < 0.002
