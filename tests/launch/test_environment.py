"""The Gymnasium environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import armloop
from armloop.launch.environment import TaskEnv

NAME = "armloop.launch.environment:armloop/Task-v0"
STEPPED = {"emulate": True, "set": {"emulator.clock": "stepped"}}


def episode(env, policy, **reset):
    """Return the sum of the rewards, the last observation, and the last info."""
    (seen, _), total, over = env.reset(**reset), 0.0, False
    while not over:
        seen, reward, over, truncated, info = env.step(policy(seen))
        total += reward
        assert not truncated
    return total, seen, info


def toward_the_goal(env, arm):
    def policy(seen):
        q, tool, goal = (seen[env.layout[part]] for part in ("q", "tool", "goal"))
        return np.linalg.pinv(arm.jacobian(q.astype(float))[:3], rtol=0.05) @ (5 * (goal - tool))

    return policy


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "how",
    [
        {"arm": "so101", "record": False, "set": {"world.position_noise": 0.001}},
        pytest.param({"task": "swingup", "arm": "pendulum"}, marks=pytest.mark.slow),
    ],
)
def test_gymnasium_finds_no_fault(how):
    with gymnasium.make(NAME, **how) as env:
        check_env(env.unwrapped)


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, STEPPED, {"realtime": True}])
def test_an_agent_reaches_and_its_episodes_replay(how):
    with TaskEnv("reach", "so101", out="episodes", **how) as env:
        policy = toward_the_goal(env, arm := armloop.load_arm("so101"))
        target = {"task.target": [0.25, 0.1, 0.12], "task.duration": 2.0}
        good, seen, info = episode(env, policy, seed=1, options=target)
        assert info["stop"] is None and info["metrics"]["reached"]
        assert arm.tool_position(seen[env.layout["q"]]) == pytest.approx(target["task.target"], abs=0.005)
        assert -good == pytest.approx(info["metrics"]["cost"], rel=0.3)  # rewards sample it once a step
        idle, seen, last = episode(env, lambda seen: np.zeros(5), options=target)
        assert seen[env.layout["q"]] == pytest.approx(arm.home, abs=0.03)
        assert idle < good and not last["metrics"]["reached"]
    assert all(armloop.replay(path).identical for path in {info["trial"], last["trial"]})


@pytest.mark.slow
@pytest.mark.parametrize("action", ["speed", "position", "torque"])
def test_a_reckless_agent_touches_nothing_and_keeps_the_limits(action):
    with TaskEnv("reach", "so101", action=action, speed=1.0) as env:
        random = np.random.default_rng(0)
        _, _, info = episode(env, lambda seen: np.array([0.3, 1, 0.2, 0.3, 1]) + random.normal(size=5) / 3)
    trial, limits = armloop.load_trial(info["trial"]), armloop.load_arm("so101").limits
    assert trial.summary["interventions"] and not trial.signals["contact_force"].any()
    assert ((limits.low < trial.q) & (trial.q < limits.high)).all()


@pytest.mark.slow
def test_a_safety_stop_ends_the_episode_and_does_not_pay():
    wall = {"world.obstacles": [{"center": [0.27, -0.08, 0.1], "size": [0.2, 0.02, 0.2]}]}
    with TaskEnv("reach", "so101", record=False) as env:
        idle, *_ = episode(env, lambda seen: np.zeros(5))
        crashed, seen, info = episode(env, lambda seen: np.eye(5)[0], options=wall)
    assert "blocked" in info["stop"] and not info["metrics"]["reached"]
    assert seen[0] < 1.5 and crashed < idle / 2  # as if it had stayed there


@pytest.mark.slow
def test_an_arm_whose_agent_falls_silent_holds():
    with armloop.connect("so101") as robot:
        robot.run("reach", controller="agent", wait=False)
        robot.send("action", dt=0.1, v=np.eye(5)[0])
        robot.wait(1)
        assert robot.state.q[0] == pytest.approx(0.23, abs=0.03)  # 0.1 s of ramp, 0.15 s at 1 rad/s, and braking


def test_mistakes_are_named():
    for how, cause in [
        ({"action": "velocity"}, "speed, position, torque"),
        ({"period": 0.001}, "a tick"),
        ({"emulate": True, "record": False}, "unrecorded"),
    ]:
        with pytest.raises(armloop.InputError, match=cause):
            TaskEnv(arm="so101", **how)
    with TaskEnv(arm="so101", record=False) as env:
        with pytest.raises(armloop.InputError, match="reset"):
            env.step(np.zeros(5))
        with pytest.raises(armloop.InputError, match="between episodes"):
            env.reset(options={"rate": 50})
        env.reset()
        with pytest.raises(armloop.InputError, match="NaN"):
            env.step(np.full(5, np.nan))
