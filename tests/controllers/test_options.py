"""Every declared option of every built-in controller and trainer changes the result, or is refused."""

import functools
import itertools
import pkgutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.controllers.kinds import CONTROLLERS, TRAINERS
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.launch import run
from armloop.launch.assembly import assemble_task
from armloop.launch.running import request
from armloop.runtime.interface import resting_state
from armloop.runtime.planning import ReplanningController
from armloop.tasks.kinds import TASKS
from armloop.tasks.throw.task import STEPS

TWO_LINKS = """<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1.2">
<joint name="a" axis="0 1 0" range="-3 3" damping="0.05" armature="0.05"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="1"/>
<body pos="0 0 -0.4"><joint name="b" axis="0 1 0" range="-2.5 2.5" damping="0.05" armature="0.05"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="1"/><site name="tip" pos="0 0 -0.4"/></body>
</body></worldbody><actuator><motor joint="a" ctrlrange="-30 30"/><motor joint="b" ctrlrange="-15 15"/></actuator>
</mujoco>"""
ACTUATORS = ["torque", "impedance", "position"]
TASK_SETTINGS = {
    "reach": {"task.target": [-0.5, 0, 1.3]},
    "swingup": {"task.goal": [1.0, 0.0]},
    "excite": {"task.duration": 5},
    "throw": {"task.spread": [0.01, 0.01]},
}
WITH_A_HAND = {
    "scene.objects": {"cube": {"center": [0.25, 0.05, 0.015], "size": [0.03] * 3, "mass": 0.02}},
    "task.to": [0.25, -0.03],
}
USUAL = {
    "pi2": {"updates": 40, "samples": 31},
    "dp": {"positions": 13, "speeds": 13, "actions": 3},
    "impedance": {"force": [0, 0, -1]},  # whose `travel` is an option
}
OTHER_VALUES = {
    "bandwidth": 8.0, "iterations": 1, "ddp": True, "horizon": 0.4, "period": 0.1, "samples": 24, "noise": 0.004,
    "effective": 0.5, "threads": 2, "seed": 1, "positions": 15, "speeds": 15, "actions": 7, "form": "black-box",
    "updates": 60, "timing": 0.02, "masses": 0.3, "demonstration": "other.csv", "policy": "missing.npz",
    "log": {"unit": "deg"}, "guess": np.linspace([0, 0], [0.5, 0.5], STEPS + 1).tolist(),
    "stiffness": 100, "force": [1, 0, 0], "travel": 0.005,
}  # fmt: skip


@pytest.fixture
def threads(monkeypatch):
    """The threads that rollouts were last asked for: the one option that must leave the result as it is."""
    asked, original = [], Rollouts.run

    def spy(self, *arguments, **options):
        asked.append(options.get("threads", 1))
        return original(self, *arguments, **options)

    monkeypatch.setattr(Rollouts, "run", spy)
    return asked


def task_of(name, actuators, arm="arm.xml"):
    Path("arm.xml").write_text(TWO_LINKS)
    settings = {"arm.actuators": actuators, "rate": 100} | (TASK_SETTINGS.get(name, {}) if arm == "arm.xml" else {})
    if name in ("pick", "push"):
        arm, settings = "so101", settings | WITH_A_HAND
    return assemble_task(request(name, arm=arm, set=settings))[1]


def commands(made, task, options):
    """Yield the commands along the reference, after a start beside it that leaves the solvers something to do."""
    controller, zero = made(task.arm, task, task.dt, **options), np.zeros(task.arm.n)
    start = resting_state(task.arm, task.start + (0.6 if task.arm.n == 2 else 0.05))  # a hand has a floor near it
    controller.reset(start)
    for knot in range(0, task.steps, 5):
        x = np.r_[task.start, zero] if task.reference is None else task.reference[knot] + 0.2 * np.sin(knot)
        if isinstance(controller, ReplanningController):
            controller.adopt(controller.planner.replan(knot * task.step, x))
        command = controller.act(replace(start, time=knot * task.step, q=x[: task.arm.n], v=x[task.arm.n :]))
        yield np.r_[command.q, command.torque].tolist()


def progress(trainer, task, options):
    for each in trainer(task, 0, **options):
        yield each.score, each.policy and [array.tolist() for array in each.policy.arrays.values()]


def idle_options(results, kind, usual, threads):
    """Return the options that neither change what `results(options)` yields nor are refused."""
    names, idle = list(CONTROLLERS[kind].options.model_fields), []
    for name, before in zip(names, itertools.tee(results(usual), len(names)), strict=True):
        changed = results(usual | {name: OTHER_VALUES[name]})
        threads.clear()
        try:
            first = next(changed)
        except InputError:
            continue
        pairs = zip(before, itertools.chain([first], changed), strict=False)  # lazy, so a difference ends the work
        if 2 not in threads and all(a == b for a, b in pairs):
            idle.append(name)
    return idle


@pytest.mark.slow
@pytest.mark.parametrize("actuators", ACTUATORS)
@pytest.mark.parametrize("name", TASKS)
def test_options_of_controllers(name, actuators, threads):
    task, idle = task_of(name, actuators), {}
    for kind, path in (TASKS[name].only or {kind: each.path for kind, each in CONTROLLERS.items()}).items():
        results = functools.partial(commands, pkgutil.resolve_name(path), task)
        # A pick holds the tool to its way all along, so PI² finds nothing better unless it stays very near.
        finer = {"noise": 2e-4} if (name, kind) == ("pick", "pi2") else {}
        idle[kind] = idle_options(results, kind, USUAL.get(kind, {}) | finer, threads)
    assert not {kind: names for kind, names in idle.items() if names}


@pytest.mark.slow
@pytest.mark.parametrize("actuators", ["torque", "position"])
@pytest.mark.parametrize("name", {kind.path: name for name, kind in TRAINERS.items()}.values())
def test_options_of_trainers(name, actuators, threads):
    *task_name, kind = name.split()
    for file, end in (("shown.csv", 0.5), ("other.csv", 0.7)):
        Path(file).write_text(f"time,a,b\n0,0,0\n1,{end},0.2\n")
    usual = {"demonstration": "shown.csv"} if name == "reach pi2" else USUAL.get(kind, {})
    task = task_of(task_name[0] if task_name else "reach", actuators, "pendulum" if kind == "ilqr" else "arm.xml")
    results = functools.partial(progress, pkgutil.resolve_name(TRAINERS[name].path), task)
    assert not idle_options(results, kind, usual, threads)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["openarm", "so101"])
def test_bandwidth_stiffens_drives_and_servos(arm):
    world = {"world.mass_scale": 1.4}
    errors = []
    for settings in ({}, {"controller.bandwidth": 40}):
        trial, ideal = (run("reach", arm=arm, controller="ilqr", set=settings | more) for more in (world, {}))
        assert trial.metrics["reached"] and not trial.summary["interventions"]
        errors.append(np.abs(trial.q - ideal.q).max())
    assert errors[1] < 0.9 * errors[0], errors


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("track", {"task.period": 1e9}, "period"),
        ("pick", {"task.orientation": [0, 0, 1]}, "`to` as well"),
        ("push", WITH_A_HAND | {"controller.period": 10, "task.duration": 5}, "nothing would be replanned"),
    ],
)
def test_an_option_that_can_have_no_effect_is_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        run(name, arm="so101", set=settings)
