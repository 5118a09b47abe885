import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import casadi as ca
import mujoco
import numpy as np
import pytest
import xl330
import yaml
from hidden_truth import draw_world
from random_arms import random_arm

from armloop.common.errors import InputError
from armloop.dynamics import load_arm
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.equations import inverse_dynamics
from armloop.dynamics.identified import load_identified
from armloop.dynamics.loading.bundle import pack, unpack
from armloop.dynamics.loading.fits import with_identified
from armloop.dynamics.parameters import ModelParameters
from armloop.launch import export, identify, replay, run
from armloop.launch.assembly import estimator_for
from armloop.launch.spec import EstimatorSpec
from armloop.runtime import Command
from armloop.sim import MujocoPlant, WorldSpec
from armloop.tasks import Excite
from armloop.trials import rewrite_trial


@pytest.fixture(scope="module")
def arm():
    return load_arm("so101")


@pytest.fixture(scope="module")
def case(arm, tmp_path_factory):
    """A hidden truth, 12 s of it, and the fit with its file."""
    folder, world = tmp_path_factory.mktemp("identify"), draw_world(arm, 0)
    trial = run("excite", arm=arm, set={"world": world, "task.duration": 12}, out=folder / "excite.mcap")
    return world, trial, identify(trial.path, out=folder / "fit.yaml"), folder / "fit.yaml"


def played(robot, world, commands, dt=0.01):
    """MuJoCo's answer to these commands."""
    plant, poses = MujocoPlant(robot, WorldSpec(**world), dt), []
    for command in commands:
        poses.append(plant.physics.q)
        plant.write(Command(*command))
    return np.array(poses)


def test_excite_keeps_inside_the_limits_and_ends_where_it_began(arm, case):
    trial = case[1]
    assert trial.outcome == "completed" and trial.metrics["collisions"] == 0
    assert trial.summary["interventions"] == 0
    assert np.abs(trial.q - arm.home).max() < 1.05 and np.abs(trial.v).max() < 2.7
    assert np.ptp(trial.q, axis=0).min() > 0.5
    np.testing.assert_allclose(trial.q[-1], arm.home, atol=0.03)


def test_choosing_among_legs_reveals_more_than_taking_the_first(arm, monkeypatch):
    chosen = Excite(arm, 0.01, duration=6).information
    monkeypatch.setattr("armloop.tasks.excite._CANDIDATES", 1)
    assert chosen > max(Excite(arm, 0.01, duration=6, seed=seed).information for seed in range(3))


def test_excite_goes_round_an_obstacle():
    scene = {"obstacles": [{"center": [0.25, 0.13, 0.15], "radius": 0.05}]}
    task = Excite(load_arm("so101", scene), 0.01, duration=9)
    assert min(task.checker.clearance(q) for q in task.reference[:, :5]) > 0.003


def test_the_fit_predicts_other_motion_in_mujoco(arm, case):
    world, _, fit, path = case
    assert fit.after < fit.before / 5
    assert fit.identified.delay - fit.identified.bus_delay == pytest.approx(world["delay"], abs=3e-4)
    commands = run("excite", arm=arm, set={"task.duration": 3, "task.seed": 1}).applied
    truth = played(arm.robot, world | {"delay": world["delay"] + fit.identified.bus_delay}, commands)
    fitted = load_arm("so101", identified=path).robot
    commands_to_fitted = commands.copy()
    commands_to_fitted[:, 4] *= fit.identified.of_joints("gain")  # the same goals for the servos
    errors = [
        np.std(each - truth) for each in (played(arm.robot, {}, commands), played(fitted, {}, commands_to_fitted))
    ]
    assert errors[1] < errors[0] / 10


def test_the_report_names_what_the_data_cannot_tell(case):
    world, _, fit, _ = case
    report = fit.identified.report
    assert "shoulder" in report["undetermined"]["mass"]  # it only turns about the vertical
    assert "delay" not in report["undetermined"]
    assert abs(fit.identified.payload.mass - world["payload"]) < 3 * report["deviation"]["payload"]
    assert not fit.identified.of_joints("offset").any()


@pytest.mark.slow
def test_tracking_improves_and_replays_without_the_file(arm, case):
    world, _, _, path = case
    Path("fit.yaml").write_bytes(path.read_bytes())
    before = run("track", arm=arm, set={"world": world})
    after = run("track", arm="so101", set={"world": world, "arm.identified": "fit.yaml"})
    assert after.metrics["error_m"] < before.metrics["error_m"] / 3
    assert after.launch["estimator"]["delay"] == load_identified(path).delay
    Path("fit.yaml").unlink()
    assert replay(after.path).identical


def test_a_world_is_the_same_before_and_after(arm, case):
    world, trial, _, path = case
    commands = trial.applied[:100].copy()
    commands[:, 4] = 0
    fitted = load_arm("so101", identified=path).robot
    np.testing.assert_allclose(played(fitted, world, commands), played(arm.robot, world, commands), atol=1e-9)


def test_identify_never_reads_the_world(case):
    _, trial, fit, _ = case
    launch = {key: value for key, value in trial.launch.items() if key != "world"}
    stripped = rewrite_trial(trial, "stripped.mcap", header=trial.header | {"launch": launch})
    assert identify(stripped).identified == fit.identified


@pytest.mark.slow
def test_csv_files_give_the_same_fit(arm, case):
    _, trial, fit, _ = case
    export(trial.path, csv="exported.csv")
    goals = trial.applied[:, 0] + trial.applied[:, 4] / arm.actuators.kp
    names = ["Time (ms)", *(f"{name} {what} [deg]" for what in ("Position", "Goal") for name in arm.joints)]
    rows = np.column_stack([1000 * trial.time + 5e6, np.degrees(trial.q), np.degrees(goals)])
    lines = ["My log", "", ";".join(names), *(";".join(f"{x:.7f}" for x in row).replace(".", ",") for row in rows)]
    Path("typed.csv").write_text("\r\n".join(lines))
    for path in ("exported.csv", "typed.csv"):
        other = identify(path, arm=arm)
        assert other.identified.delay == pytest.approx(fit.identified.delay, abs=1e-5)
        assert other.after == pytest.approx(fit.after, rel=0.01)


@pytest.mark.parametrize(
    ("header", "step", "cause"),
    [
        ("when,q,torque", 0.01, "no column `time`"),
        ("time,angle,torque", 0.01, "no column `q_pivot`"),
        ("time,q,current", 0.01, "no column `torque_pivot`"),
        ("time,q [ticks],torque", 0.01, "unknown unit"),
        ("time,q,torque", 10, "time \\[ms\\]"),
        ("time,q,torque", -0.01, "must rise"),
        ("time,q,torque", 0.01, "needs 3"),
    ],
)
def test_a_bad_csv_file_gets_its_cause(header, step, cause):
    Path("log.csv").write_text("\n".join([header, *(f"{step * row},0.1,0.2" for row in range(20))]))
    with pytest.raises(InputError, match=cause):
        identify("log.csv", arm="pendulum")


def test_a_fit_that_explains_nothing_is_not_saved(case):
    trial = case[1]
    fit = identify(rewrite_trial(trial, "reversed.mcap", q=trial.q[::-1]), out="fit.yaml")
    assert "explains too little" in fit.refusal and not Path("fit.yaml").exists()


def test_a_fit_that_predicts_worse_is_not_saved(arm):
    loaded, bare = (
        run("excite", arm=arm, set={"task.duration": 3, "world.payload": payload}) for payload in (0.1, 0.0)
    )
    held_out = (loaded.time > 1.0) & (loaded.time < 1.66)  # the payload is gone in the one window that judges
    mixed = rewrite_trial(loaded, "mixed.mcap", ticks=np.where(held_out, bare.ticks, loaded.ticks))
    fit = identify(mixed, out="fit.yaml")
    assert fit.after > fit.before and "robot file's model" in fit.refusal and not Path("fit.yaml").exists()


def test_other_files_are_never_overwritten(case):
    Path("launch.yaml").write_text("task: reach")
    for out in ("launch.yaml", case[1].path):
        with pytest.raises(InputError):
            identify(case[1], out=out)
    assert Path("launch.yaml").read_text() == "task: reach"


@pytest.mark.slow
@pytest.mark.parametrize("exact, within", [(True, 0.005), (False, 0.015)])
def test_offsets_gains_and_load_friction_are_found(arm, exact, within, monkeypatch):
    if exact:  # readings are not rounded to the servos' counts
        monkeypatch.setattr("armloop.sim.plant.bus_effects", lambda robot: None)
    parameters = ModelParameters(arm)
    z = np.zeros(len(parameters.entries))
    for quantity, joint, change in (("offset", 2, 0.08), ("gain", 1, -0.3), ("load_friction", 1, 0.2)):
        place = parameters.places(quantity)[joint]
        z[place] = change / parameters.spreads[place]
    parameters.identified(z).save("truth.yaml")
    trial = run("excite", arm="so101", set={"arm.identified": "truth.yaml", "task.duration": 12})
    found = identify(trial).identified
    assert found.of_joints("offset") == pytest.approx([0, 0, 0.08, 0, 0], abs=within)
    assert found.of_joints("load_friction") == pytest.approx([0, 0.2, 0, 0, 0], abs=0.02)
    gains = found.of_joints("gain")
    assert gains[1] / gains[2] == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("name", ["openarm", "so101", "pendulum"])
def test_any_parameters_give_a_robot_with_the_fitted_dynamics(name):
    parameters, random = ModelParameters(load_arm(name)), np.random.default_rng(0)
    z = random.normal(0, 1, len(parameters.entries)).clip(parameters.low, parameters.high)
    fit = parameters.identified(z)
    arm = Arm(unpack(pack(with_identified(parameters.arm.robot, fit))))
    assert not arm.beyond_equations and arm.robot.fingerprint == parameters.arm.robot.fingerprint
    state = [ca.SX(row) for row in random.normal(size=(3, arm.n))]
    for each in (z, parameters.vector(fit)):
        fitted = ca.evalf(inverse_dynamics(parameters.tree(parameters.physical(ca.SX(each))), *state))
        np.testing.assert_allclose(ca.evalf(arm.inverse_dynamics(*state)), fitted, rtol=1e-4, atol=1e-5)


def test_the_exported_model_moves_like_the_fit(case):
    # MJCF has no place for a bus servo's backlash and goal speed.
    trial = run("excite", arm={"model": "so101", "bus": None}, set={"world": case[0], "task.duration": 12})
    fit = identify(trial, mjcf="fitted.xml")
    model = mujoco.MjModel.from_xml_path("fitted.xml")
    data, model.opt.timestep = mujoco.MjData(model), 0.001
    data.qpos[:] = trial.q[0]
    goals, poses = trial.applied[:, 0] + trial.applied[:, 4] / trial.applied[:, 2], []
    for step in range(2000):
        poses.append(data.qpos.copy())
        data.ctrl[:] = goals[max(0, int(step / 10 - 100 * fit.identified.delay + 0.05))]
        mujoco.mj_step(model, data)
    assert np.std((poses[::10] - trial.q[:200])[30:]) < fit.before / 5


def test_a_bus_delay_is_not_counted_twice(arm, case):
    class Bus:
        delay, resolution = 0.004, 0.0

    def delay(plant, **fields):
        robot = replace(arm.robot, identified=case[2].identified.model_copy(update=fields))
        return estimator_for(EstimatorSpec(), plant, robot).delay

    assert delay(Bus, delay=0.01, bus_delay=0.004) == pytest.approx(0.01)
    assert delay(Bus, delay=0.006, bus_delay=0.0) == pytest.approx(0.01)
    assert delay(Bus, delay=0.01, bus_delay=None) == delay(MujocoPlant, delay=0.01, bus_delay=0.004) == 0.01


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format 2"),
        ({"spans": [0.1] * 4}, "not those of"),
        ({"actuators": "torque"}, "torque actuators"),
        ({"delay": -1}, "delay"),
        ({"links": {"wrist": {"mass": 1, "center": [0, 0, 0], "inertia": [1, 1, 3, 0, 0, 0]}}}, "no body"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(case, change, cause):
    Path("fit.yaml").write_text(yaml.safe_dump(yaml.safe_load(case[3].read_text()) | change))
    with pytest.raises(InputError, match=cause):
        load_arm("so101", identified="fit.yaml")


def test_a_file_of_format_1_still_opens():
    arm = load_arm("pendulum", identified=Path(__file__).with_name("format-1.yaml"))
    assert arm.robot.identified.delay == 0.007 and arm.tree.friction == pytest.approx([0.03])
    assert arm.holding_torque([np.pi / 2]) == pytest.approx([9.81 * (0.8 * 0.5 + 0.05 * 0.5)], rel=1e-4)


def test_backlash_is_found_in_a_simulation_and_made_up_for(case):
    world, _, fit, path = case
    joints = {name: joint.model_copy(update={"backlash": 0.0}) for name, joint in fit.identified.joints.items()}
    fit.identified.model_copy(update={"joints": joints}).save("tight.yaml")
    found, ignored = (
        run("track", arm="so101", set={"world": world, "arm.identified": each}) for each in (path, "tight.yaml")
    )
    assert fit.identified.of_joints("backlash")[:3] == pytest.approx([np.radians(0.5)] * 3, rel=0.3)
    assert found.metrics["error_m"] < 0.6 * ignored.metrics["error_m"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "joints"), [(10, 7), (34, 7), (44, 5)])
def test_excite_carries_an_unknown_payload_on_a_light_wrist(seed, joints):
    arm = load_arm(random_arm(seed, ".", joints), tool="tool")
    trial = run("excite", arm=arm, set={"world": draw_world(arm, seed), "task.duration": 12})
    assert trial.outcome == "completed" and not trial.metrics["collisions"]
    assert trial.metrics["error_rad"] < 0.1


@pytest.mark.slow
def test_the_three_commands_need_no_options():
    def armloop(line):
        done = subprocess.run([sys.executable, "-m", "armloop.cli", *line.split()], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    armloop("run excite --out a.mcap")
    assert "not fitted" in armloop("identify a.mcap --out fit.yaml")
    assert json.loads(armloop("identify a.mcap --out fit.yaml --json"))["delay"] < 1e-4
    assert json.loads(armloop("run track --set arm.identified=fit.yaml --json"))["metrics"]["error_m"] < 5e-4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_hidden_truths(seed):
    name, kind = [("openarm", None), ("openarm", "torque"), ("so101", None), ("iiwa14", None)][seed % 4]
    arm = load_arm(name, actuators=kind)
    world = draw_world(arm, seed)
    trial = run("excite", arm=arm, set={"world": world})
    fit = identify(trial)
    assert trial.outcome == "completed" and not trial.metrics["collisions"]
    assert fit.after < fit.before / 5
    assert fit.identified.delay - fit.identified.bus_delay == pytest.approx(world["delay"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("arm", [{"model": "openarm", "actuators": "torque"}, {"model": "so101"}])
def test_hidden_truth_through_the_emulator(arm):
    world = draw_world(load_arm(arm), 0) | {"delay": 0.006}
    settings = {"world": world, "emulator.clock": "stepped"}
    fit = identify(run("excite", arm=arm, emulate=True, set=settings), out="fit.yaml")
    assert fit.after < fit.before / 5
    assert fit.identified.delay - fit.identified.bus_delay == pytest.approx(0.006, abs=1e-3)
    assert not fit.identified.of_joints("offset").any()
    before, after = (
        run("track", arm=arm, emulate=True, set=settings | more) for more in ({}, {"arm.identified": "fit.yaml"})
    )
    assert after.metrics["error_m"] < before.metrics["error_m"] / 3
    assert after.launch["estimator"]["delay"] == pytest.approx(fit.identified.delay)


@pytest.mark.slow
def test_a_real_servo_at_a_gain_that_was_not_fitted(shared):
    before, after = np.mean(list(xl330.folds(shared / "data" / "xl330_pendulum")), axis=0)
    assert after < 0.060 < before
