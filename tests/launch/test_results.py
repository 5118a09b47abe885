"""`reached` is true only for what was measured."""

import json
from dataclasses import replace

import pytest
import typer
from emulated import Stepped
from made_up_trials import made_up

import armloop
from armloop.cli.run import run as run_command
from armloop.launch import adapt, compare, run
from armloop.runtime.interface import Command, Event
from armloop.sim.ball import in_play
from armloop.tasks import Task
from armloop.tasks.throw.task import Throw

THROW = {"task.target": [0.5, 0], "task.ball": 0.01}


class Silent(Task):
    def __init__(self, arm, dt):
        super().__init__(arm, dt)
        self.duration = 0.2


class Wordy(Silent):
    def metrics(self, history):
        return super().metrics(history) | {"ticks": len(history.time)}


class Terse(Silent):
    def metrics(self, history):
        return {}


class Clutching:
    """Stands still, and never opens its hand."""

    def __init__(self, arm, task, dt):
        self.command = Command(task.start, grip=1.0)

    def reset(self, state):
        pass

    def act(self, state):
        return self.command


@pytest.mark.parametrize("task", [Silent, Wordy, Terse])
def test_a_task_that_measures_no_goal_claims_none(task):
    trial = run(arm="so101", task=task, controller=Clutching)
    assert trial.outcome == "completed" and trial.metrics["reached"] is None


@pytest.mark.parametrize("collisions", [0, 1])
def test_a_collision_overrules_a_tasks_own_verdict(collisions):
    class Boastful(Silent):
        def metrics(self, history):
            hit = Event(0.1, "collision", {"between": ["gripper", "floor"]})
            return super().metrics(replace(history, events=[hit] * collisions)) | {"reached": True}

    assert run(arm="so101", task=Boastful, controller=Clutching).metrics["reached"] is (not collisions)


@pytest.mark.slow
@pytest.mark.parametrize("as_json", [False, True])
def test_excite_claims_no_goal_and_is_no_failure(capsys, as_json):
    with pytest.raises(typer.Exit) as ending:
        run_command("excite", arm="so101", settings=["task.duration=2"], as_json=as_json)
    said = capsys.readouterr().out
    assert ending.value.exit_code == 0
    assert json.loads(said)["metrics"]["reached"] is None if as_json else "no goal measured" in said


@pytest.mark.slow
def test_a_jammed_gripper_on_the_emulator_is_a_miss():
    jam = {"emulator.clock": "stepped", "emulator.faults": [{"kind": "block", "joint": "gripper"}]}
    metrics = run("throw", arm="so101", emulate=True, set=THROW | jam).metrics
    assert (metrics["reached"], metrics["landing"], metrics["release_time"]) == (False, None, None)


@pytest.mark.slow
@pytest.mark.parametrize("emulate", [False, True])
def test_a_ball_that_stays_in_a_scripts_hand_is_a_miss(emulate):
    with armloop.connect("so101", emulate=emulate, set={"emulator.clock": "stepped"}) as robot:
        metrics = robot.run("throw", controller=Clutching, set={"task.bin": [0.5, 0, 0.05]})
    assert metrics["reached"] is False and metrics["in_bin"] is False


@pytest.mark.slow
def test_a_real_throw_that_nobody_saw_claims_nothing(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda: "skip")
    rig = Stepped("so101")
    rig.calibration.save("arm.yaml")
    ball = Throw(armloop.load_arm("so101"), rig.dt, target=[0.5, 0], ball=0.01).held_object
    rig.bench.add_objects(in_play(ball, closed=False))  # a person puts it in as the fingers close
    series = adapt(trials=1, arm="so101", set=THROW, port=rig.link, calibration="arm.yaml")
    trial = armloop.load_trial(series.trials[0])
    assert trial.outcome == "completed" and trial.metrics["reached"] is None
    assert series.misses_m == [None] and series.reached is None


@pytest.mark.slow
def test_a_real_throw_whose_gripper_never_opened_is_a_miss(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda: "")
    rig = Stepped("so101", faults=[{"kind": "block", "joint": "gripper"}])
    rig.calibration.save("arm.yaml")
    trial = armloop.run("throw", arm="so101", set=THROW, port=rig.link, calibration="arm.yaml")
    assert trial.metrics["reached"] is False and trial.metrics["release_time"] is None


def test_a_comparison_counts_no_miss_where_nothing_was_measured():
    trials = [
        made_up(f"{kind}{seed}.mcap", metrics={"reached": reached}, seed=seed, task={"kind": kind})
        for kind, reached in (("excite", None), ("reach", False))
        for seed in (0, 1)
    ]
    comparison = compare(trials)
    assert [group["reached"] for group in comparison.as_json()["groups"]] == [None, 0]
    assert "?/2" in str(comparison) and "0/2" in str(comparison)
