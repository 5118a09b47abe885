"""Policy files: training them, running them, and refusing them."""

import dataclasses
import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from armloop.cli.main import app
from armloop.common.errors import InputError
from armloop.controllers import load_policy
from armloop.controllers.kinds import POLICIES
from armloop.controllers.policies.file import Policy, TrainingProgress
from armloop.controllers.throw import table as tables
from armloop.dynamics import load_arm
from armloop.launch import replay, run, train, training


@pytest.fixture(scope="module")
def small_table(tmp_path_factory):
    """A table whose training got Ctrl-C as soon as it had something to keep."""
    whole, path = tables.train_table, tmp_path_factory.mktemp("policies") / "table.npz"

    def interrupted(*arguments):
        for lesson in whole(*arguments):
            yield lesson
            if lesson.policy:
                raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(training.TrainingInterrupted) as stop:
        patch.setattr(tables, "train_table", interrupted)
        train("throw", out=path, set={"task.aim": [0.01, 0]})
    assert stop.value.training.interrupted
    return path


@pytest.mark.parametrize("kind", POLICIES)
def test_files_of_format_1_still_run(kind):
    path = Path(__file__).with_name("policies-format-1") / f"{kind}.npz"
    launch, arm = ("throw", "openarm") if kind == "throws" else ("reach", "pendulum")
    assert load_policy(path).kind == kind
    assert run(launch, arm=arm, policy=path).metrics["reached"]


def test_the_learning_curve_stays_in_view_while_training_goes_on(monkeypatch):
    shown, policy = [], Policy("throws", "Throw", {}, "nothing")
    lessons = [
        TrainingProgress(0.1, 100.0),
        TrainingProgress(0.2, 10.0),
        TrainingProgress(0.5),
        TrainingProgress(1.0, 0.1, policy=policy),
    ]
    monkeypatch.setattr(tables, "train_table", lambda *_: lessons)
    monkeypatch.setattr(training, "progress", lambda *_: nullcontext(lambda done, note: shown.append(note)))
    train("throw", out="table.npz")
    assert shown[1:] == ["cost: 100 █▁ 10", "cost: 100 █▁ 10", "cost: 100 █▆▁ 0.1"]


@pytest.mark.slow
def test_the_aim_of_the_run_counts_and_not_that_of_the_training(small_table):
    trial = run("throw", policy=small_table, set={"task.aim": [0, 0.01]})
    assert trial.metrics["landing"] == pytest.approx([1.2, 0.01], abs=0.001)


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_policy_so_far(small_table):
    trial = run("throw", policy=small_table, set={"task.target": [1.23, -0.04]})
    assert trial.metrics["miss_m"] < 0.005


@pytest.mark.parametrize(
    ("launch", "settings", "message"),
    [
        ("throw", {"task.target": [1.5, 0]}, "outside this policy's range, which is targets with x from 1.16 to 1.24"),
        ("throw", {"arm": "so101"}, "another arm"),
        ("throw", {"arm.actuators": "torque"}, "another arm"),
        ("throw", {"task.ball": 0.1}, "task.ball.mass 0.05"),
        ("throw", {"task.bin": True}, "task.bin"),
        ("throw", {"arm.limits.joint1.speed": 2}, "pass its limits"),
        ("throw", {"scene.obstacles": [{"center": [1, 0, 0.3], "size": [0.1, 1, 0.6]}]}, "would hit 'obstacle 1'"),
        ("reach", {}, "not for reach"),
    ],
)
@pytest.mark.slow
def test_a_policy_is_refused_where_it_does_not_apply(small_table, launch, settings, message):
    with pytest.raises(InputError, match=message):
        run(launch, policy=small_table, set=settings | {"task.target": settings.get("task.target", [1.2, 0, 0])})


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").absolute(),)


def test_damaged_and_hostile_files_get_a_message_and_run_nothing(small_table):
    policy, content = load_policy(small_table), small_table.read_bytes()
    Path("cut.npz").write_bytes(content[: len(content) // 2])
    Path("empty.npz").touch()
    np.savez("pickled.npz", header=np.array([Trap()]))
    np.savez("future.npz", header=json.dumps({"format": 2}))
    dataclasses.replace(policy, kind="pathlib:Path").save("class.npz")
    dataclasses.replace(policy, details={}).save("bare.npz")
    dataclasses.replace(policy, arrays=policy.arrays | {"weights": np.ones((2, 2))}).save("shape.npz")
    for name, message in {
        "cut": "damaged", "empty": "damaged", "pickled": "damaged", "future": "format 2", "class": "Unknown kind",
        "bare": "damaged", "shape": "shape", "missing": "Cannot read",
    }.items():  # fmt: skip
        with pytest.raises(InputError, match=message):
            run("throw", policy=f"{name}.npz")
    assert not Path("sprung").exists()


def test_training_replaces_no_other_kind_of_file():
    Path("notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a policy"):
        train("throw", out="notes.txt")
    assert Path("notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="no training for track"):
        train("track", out="track.npz")


def demonstrate(limit=None):
    """Fit a primitive to a move from 0 to 1 rad of a strong pendulum, and return a way to run it."""
    times = np.linspace(0, 2, 41)
    angles = (1 - np.cos(np.pi * times / 2)) / 2 + 0.4 * np.sin(np.pi * times / 2) ** 4
    np.savetxt("shown.csv", np.c_[times, np.degrees(angles)], delimiter=";", header="Time;pivot [deg]", comments="")
    arm = {"model": "pendulum", "limits": {"pivot": {"torque": 20, "position": limit}}}
    train(
        "reach", arm=arm | {"limits": {}}, controller="pi2", set={"controller.demonstration": "shown.csv"}, out="p.npz"
    )

    def reach(goal):
        target = load_arm("pendulum").tool_position([goal])
        return run("reach", arm=arm, policy="p.npz", set={"task.target": target, "task.duration": 4})

    return times, angles, reach


@pytest.mark.slow
def test_a_demonstration_is_repeated_from_a_table_and_from_a_trial():
    times, angles, reach = demonstrate()
    trial = reach(1.0)
    assert np.interp(times, trial.time, trial.q[:, 0]) == pytest.approx(angles, abs=0.02)
    assert reach(0.1).metrics["reached"]
    train("reach", arm="pendulum", controller="pi2", set={"controller.demonstration": trial.path}, out="p.npz")
    assert reach(1.0).q == pytest.approx(trial.q, abs=0.06)


@pytest.mark.parametrize("goal", [0.1, 0.0])
def test_a_primitive_that_would_pass_a_limit_is_refused_before_the_arm_moves(goal):
    with pytest.raises(InputError, match="joint 'pivot' would reach a position"):
        demonstrate(limit=[-1.5, 0.3])[2](goal)
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["reach", "via"])
def test_pi2_comes_near_ilqr(task):
    learned, optimised = (run(task, controller=kind) for kind in ("pi2", "ilqr"))
    assert learned.metrics["reached"]
    assert learned.metrics["cost"] < 1.1 * optimised.metrics["cost"]
    assert replay(learned.path).identical


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openarm", "so101"])
def test_the_distilled_reach_costs_little_more_than_ilqr_from_new_starts(name):
    arm, policy = load_arm(name), train("reach", arm=name, out="reach.npz").policy
    for offset in np.random.default_rng(5).uniform(-0.3, 0.3, (6, arm.n)):
        settings = {"task.start": arm.home + offset}
        ours, teacher = (run("reach", arm=arm, policy=file, set=settings) for file in (policy, None))
        assert ours.metrics["reached"]
        assert ours.metrics["cost"] <= 1.1 * teacher.metrics["cost"]
    assert replay(ours.path).identical
    for settings, what in (({"task.start": arm.home + 0.31}, "start"), ({"task.target": [0.2, -0.2, 0.4]}, "target")):
        with pytest.raises(InputError, match=f"The {what} is outside"):
            run("reach", arm=arm, policy=policy, set=settings)


@pytest.mark.slow
def test_the_command_trains_a_swing_up_and_shows_its_curve():
    result = CliRunner().invoke(app, ["train", "swingup", "--out", "swing.npz"])
    assert result.exit_code == 0
    assert "cost over" in result.stdout
    for start in (-0.29, 0.0, 0.2):
        trial = run("swingup", policy="swing.npz", set={"task.start": [start]})
        assert trial.metrics["reached"]
        assert np.abs(trial.effort).max() <= 2
