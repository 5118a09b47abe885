import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from armloop.common.errors import Fault, InputError
from armloop.controllers.kinds import CONTROLLERS
from armloop.dynamics.spec import BUNDLED
from armloop.launch import compare, identify, replay, run, train
from armloop.runtime import Command, Event
from armloop.sim import MujocoPlant
from armloop.tasks.kinds import TASKS
from armloop.trials import load_trial, rewrite_trial

SHORT = {"task.duration": 0.6}
ROUGH = {"world.position_noise": 3e-4, "world.delay": 0.01, "world.mass_scale": 1.05}
SPECIAL = {
    "dp": ("swingup", {"controller.positions": 31, "controller.speeds": 31, "task.duration": 0.5}),
    "basis": ("swingup", {"controller.positions": 31, "controller.speeds": 31, "task.duration": 0.5}),
    "pi2": ("throw", {}),
}


class Hold:
    """Holds the start, and at `at` seconds does `mishap`."""

    def __init__(self, arm, task, dt, mishap=None, at=0.2):
        self.arm, self.goal, self.mishap, self.at = arm, task.start + 0.05, mishap, at

    def reset(self, state):
        self.struck = False

    def act(self, state):
        if state.time >= self.at and not self.struck:
            self.struck = True
            if self.mishap == "raise":
                raise RuntimeError("broken")
            if self.mishap == "nan":
                return Command(q=np.nan)
            if self.mishap == "signal" and not os.environ.get("CALM"):
                signal.raise_signal(signal.SIGINT)
            while self.mishap == "hang" and not os.environ.get("CALM"):
                pass
        return Command(self.goal, torque=self.arm.holding_torque(state.q))


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    out = tmp_path_factory.mktemp("replay") / "mpc.mcap"
    return run("reach", arm="so101", controller="mpc", set=SHORT | ROUGH, seed=3, out=out)


def armloop(*arguments, **environment):
    command = [sys.executable, "-m", "armloop.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)


def record_and_move(kind, **how):
    """Record with files of the user's own, and leave nothing but the trial."""
    task, settings = SPECIAL.get(kind, ("reach", SHORT))
    arm = {"reach": "so101", "swingup": "pendulum", "throw": "openarm"}[task]
    Path("own").mkdir()
    for file in BUNDLED.glob(f"{arm}.*"):
        shutil.copy(file, "own")
    if kind == "basis":
        train(task, controller="dp", set=settings, out="own/policy.npz")
        settings, how = {"task.duration": 0.5}, how | {"policy": "own/policy.npz"}
    run(task, arm=f"own/{arm}.yaml", controller=kind, set=settings, seed=1, out="own/trial.mcap", **how)
    Path("own/trial.mcap").rename("moved.mcap")
    shutil.rmtree("own")
    return load_trial("moved.mcap")


def assert_replays(trial, **how):
    result = replay(trial, **how)
    assert result.first_difference is None
    assert result.identical and result.ticks == len(trial.time) > 0
    return result


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in SPECIAL)) for kind in CONTROLLERS]
)
def test_every_controller_replays_from_the_trial_alone(kind):
    trial = record_and_move(kind)
    assert assert_replays(trial).plans == (trial.summary["planner"] or {"plans": 0})["plans"]
    assert assert_replays(trial, simulate=True).compared == "trial's world"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in CONTROLLERS if SPECIAL.get(kind, "r")[0] != "swingup"])
def test_every_controller_replays_from_the_emulator(kind):
    trial = record_and_move(kind, emulate=True)
    assert_replays(trial)
    gap = replay(trial, simulate=True)
    assert gap.compared == "model" and not gap.identical
    assert 0 < max(joint["rms"] for joint in gap.gaps["q"].values()) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mpc", "mppi"])
def test_real_time_runs_under_load_replay(kind):
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)]
    try:
        trial = run("reach", controller=kind, set={"task.duration": 1.5, "controller.period": 0.004}, realtime=True)
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
    arrivals = [event.time - event.details["asked"] for event in trial.events if event.kind == "plan"]
    assert len(set(np.round(arrivals, 6))) > 1, "the plans should have come at uneven times"
    assert assert_replays(trial).plans == len(arrivals)
    assert_replays(trial, simulate=True)


def test_built_in_kinds_declare_their_options():
    """That is how replay knows which options of a stranger's trial are paths."""
    assert all(kind.options for kind in [*TASKS.values(), *CONTROLLERS.values()])


@pytest.mark.parametrize(
    ("field", "place", "name", "joint"),
    [
        ("effort", (37, 2), "effort", "elbow_flex"),
        ("applied", (37, 0, 1), "applied.q", "shoulder_lift"),
        ("applied", (37, 4, 0), "applied.torque", "shoulder_pan"),
        ("applied_grip", 37, "applied_grip", None),
    ],
)
def test_one_altered_bit_is_caught_at_its_tick(trial, field, place, name, joint):
    values = trial.ticks[field].copy()
    values[place] = np.nextafter(values[place], 9)
    result = replay(rewrite_trial(trial, "altered.mcap", **{field: values}))
    first = result.first_difference
    assert (result.identical, result.differing, result.changes) == (False, 1, [])
    assert (first.tick, first.field, first.joint) == (37, name, joint)
    assert first.size == values[place] - trial.ticks[field][place]


def test_an_altered_plan_is_caught(trial):
    events = list(trial.events)
    index = [index for index, event in enumerate(events) if event.kind == "plan"][5]
    events[index] = Event(events[index].time, "plan", events[index].details | {"hash": "0"})
    first = replay(rewrite_trial(trial, "altered.mcap", events=events)).first_difference
    assert (first.tick, first.field) == (events[index].details["tick"], "plan")


def test_another_controller_is_compared_joint_by_joint():
    trial = run("reach", arm="so101", controller=Hold, set={"task.duration": 0.2})

    class Higher(Hold):
        def act(self, state):
            assert state.time < 0.01 or (state.command.q == trial.applied[round(state.time * 100) - 1, 0]).all()
            command = super().act(state)
            command.torque[1] += 0.01
            return command

    result = replay(trial, controller=Higher, out="higher.mcap")
    higher = load_trial("higher.mcap")
    assert (higher.q == trial.q).all() and compare(trial, higher).divergence
    assert higher.requested[:, 4, 1] - trial.requested[:, 4, 1] == pytest.approx(0.01)
    with pytest.raises(InputError, match="never overwritten"):
        replay(trial, controller=Higher, out=trial.path)
    assert (result.first_difference.tick, result.first_difference.joint) == (0, "shoulder_lift")
    assert result.gaps["effort"]["shoulder_lift"]["max"] == pytest.approx(0.01, rel=0.5)
    assert result.gaps["applied.q"]["shoulder_lift"]["max"] == 0 and result.stopped is None


def test_settings_change_the_replay_and_are_named(trial):
    result = replay(trial, set=["controller.horizon=0.2"])
    assert not result.identical and "controller.horizon" in result.changes[0]
    assert not replay(trial, controller="lqr").identical
    assert_replays(trial, controller="mpc")
    for setting, cause in [("rate=50", "rate cannot be set"), ("arm.tool=base", "give --arm")]:
        with pytest.raises(InputError, match=cause):
            replay(trial, set=[setting])


def test_a_replay_that_ends_early_differs():
    trial = run("reach", arm="so101", controller=Hold, set=SHORT)
    first = replay(trial, controller=Hold, set={"task.duration": 0.5}).first_difference
    assert (first.tick, first.field) == (50, "end")


@pytest.mark.parametrize("mishap", ["raise", "nan", "signal", "hang"])
def test_stopped_runs_replay(mishap, monkeypatch):
    monkeypatch.setattr("armloop.launch.connection.connection.LOCKSTEP_PATIENCE", 1.0)
    try:
        run("reach", arm="so101", controller=Hold, set=SHORT | {"controller.mishap": mishap}, out="t.mcap")
    except KeyboardInterrupt:
        assert mishap == "signal"
    monkeypatch.setenv("CALM", "1")
    trial = load_trial("t.mcap")
    assert trial.outcome == "stopped"
    assert assert_replays(trial, controller=Hold).stopped == trial.summary["reason"]
    mended = replay(trial, controller=Hold, set={"controller.mishap": None})
    assert mended.identical == (mishap in ("signal", "hang"))


def test_a_device_fault_that_costs_a_tick_replays(monkeypatch):
    def faulty(plant, time):
        if round(time * 100) in (30, 31):
            raise Fault("The cable fell out.")
        return read(plant, time)

    read = MujocoPlant.read
    monkeypatch.setattr(MujocoPlant, "read", faulty)
    trial = run("reach", arm="so101", controller="mpc", set=SHORT | ROUGH)
    assert assert_replays(trial).stopped == "The cable fell out."


def test_a_trial_cut_short_replays_as_far_as_it_goes():
    whole = run("reach", arm="so101", controller="mpc", set={"task.duration": 2.5})
    content = rewrite_trial(whole, "copy.mcap").path.read_bytes()
    Path("cut.mcap").write_bytes(content[: len(content) * 2 // 3])
    result = assert_replays(load_trial("cut.mcap"))
    assert not result.complete and result.ticks < len(whole.time)
    with pytest.raises(InputError, match="before its first tick"):
        replay(rewrite_trial(whole, "empty.mcap", ticks=whole.ticks[:0], summary=None))


def test_a_class_is_imported_only_when_it_is_named_again(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("replayed_own.py").write_text(
        "import pathlib\nfrom armloop.runtime import Command\npathlib.Path('imported').touch()\n"
        "class Own:\n"
        "    def __init__(self, arm, task, dt, push): self.push = push\n"
        "    def reset(self, state): self.q = state.q\n"
        "    def act(self, state): return Command(self.q, torque=self.push)\n"
    )
    trial = run("reach", arm="so101", controller="replayed_own:Own", set=SHORT | {"controller.push": 0.01})
    del sys.modules["replayed_own"]
    Path("imported").unlink()
    with pytest.raises(InputError, match="name it again with --controller"):
        replay(trial)
    assert_replays(trial, simulate=True)
    assert not Path("imported").exists()
    assert_replays(trial, controller="replayed_own.py:Own")
    assert sys.modules.pop("replayed_own") and Path("imported").exists()
    by_path = run(
        "reach", arm="so101", controller=f"{Path.cwd()}/replayed_own.py:Own", set=SHORT | {"controller.push": 0}
    )
    assert by_path.launch["controller"]["kind"] == "replayed_own.py:Own"
    assert_replays(by_path, controller="replayed_own:Own")


def test_an_edited_class_is_no_repeat_and_replay_names_the_edit(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    trials = []
    for push in ("0.01", "0.015"):
        sys.modules.pop("replayed_edited", None)
        Path("replayed_edited.py").write_text(
            f"from armloop.runtime import Command\nPUSH = {push}\n"
            "class Own:\n"
            "    def __init__(self, arm, task, dt): self.q = task.start\n"
            "    def reset(self, state): pass\n"
            "    def act(self, state): return Command(self.q, torque=PUSH)\n"
        )
        trials.append(run("reach", arm="so101", controller="replayed_edited:Own", set=SHORT))
    result = compare(trials)
    assert (result.differing, len(result.groups)) == (["contents.code/controller"], 2)
    changes = [replay(trial, controller="replayed_edited:Own").changes for trial in trials]
    assert changes == [["The source of your controller has changed"], []]


def test_files_come_from_the_trial_and_never_from_its_paths():
    Path("way.csv").write_text("x,y,z\n0.28,0,0.2\n0.28,0.02,0.2\n")
    trial = run("track", arm="so101", controller="lqr", set={"task.waypoints": "way.csv"})
    Path("way.csv").write_text("x,y,z\n0.28,0,0.2\n0.28,-0.02,0.2\n")
    Path("arm.yaml").write_text("not: [yaml")
    launch = trial.launch | {"arm": {"model": str(Path("arm.yaml").absolute())}}
    assert_replays(rewrite_trial(trial, "paths.mcap", header=trial.header | {"launch": launch}))
    stripped = rewrite_trial(trial, "stripped.mcap", attachments={"robot": trial.attachments["robot"]})
    with pytest.raises(InputError, match=r"lacks the file that task\.waypoints names"):
        replay(stripped)


def readable(trial):
    """All the text in a trial, the packed robot's too."""
    return trial.path.read_bytes() + zlib.decompress(trial.attachments["robot"])


def test_no_trial_names_a_folder():
    home = Path("private folder").absolute()
    home.mkdir()
    lost = '<asset><mesh name="m" file="lost.stl"/></asset><worldbody><geom mesh="m" type="mesh"/></worldbody>'
    (home / "arm.xml").write_text((BUNDLED / "pendulum.xml").read_text().replace("</mujoco>", f"{lost}</mujoco>"))
    (home / "way.csv").write_text("pivot\n0\n0.1\n")
    trial = run("track", arm=home / "arm.xml", controller="lqr", set={"task.waypoints": home / "way.csv"})
    assert (trial.launch["arm"]["model"], trial.launch["task"]["waypoints"]) == ("arm.xml", "way.csv")
    replay(trial, arm=home / "arm.xml", set={"task.waypoints": home / "way.csv"}, out="again.mcap")
    for each in (trial, load_trial("again.mcap")):
        assert b"private folder" not in readable(each) and os.fsencode(Path.cwd()) not in readable(each)


def test_the_files_of_a_users_class_stay_outside_and_are_told_apart():
    class Pushed(Hold):
        def __init__(self, arm, task, dt, push):
            super().__init__(arm, task, dt)
            self.goal = self.goal + float(Path(push).read_text())

    trials = []
    for folder, push in (("private", "0.01"), ("other", "0.02"), ("moved", "0.01")):
        Path(folder).mkdir()
        Path(folder, "push.txt").write_text(push)
        settings = SHORT | {"controller.push": f"{folder}/push.txt"}
        trials.append(run("reach", arm="so101", controller=Pushed, set=settings))
    assert b"private" not in readable(trials[0]) and set(trials[0].attachments) == {"robot", "goal", "code/controller"}
    assert [group.members for group in compare(trials).groups] == [[0, 2], [1]]
    with pytest.raises(InputError, match="Give it again with --set"):
        replay(trials[0], controller=Pushed)
    same, other = (
        replay(trials[0], controller=Pushed, set={"controller.push": f"{folder}/push.txt"})
        for folder in ("moved", "other")
    )
    assert (same.identical, same.changes) == (True, [])
    assert (other.identical, other.changes) == (False, ["controller.push is set to another value"])


def test_damaged_trials_get_one_message(trial):
    start = next(event for event in trial.events if event.kind == "start")
    for index, (changes, cause) in enumerate(
        [
            ({"attachments": {}}, "no model"),
            ({"events": []}, "how the run started"),
            ({"events": [Event(0.0, "start", start.details | {"q": [0, "x"]})]}, "one number for each joint"),
            ({"time": trial.time[::-1]}, "order of time"),
            ({"time": trial.time * 1e6}, "order of time"),
            ({"header": trial.header | {"launch": {"controller": "future"}}}, "Unknown controller"),
        ]
    ):
        with pytest.raises(InputError, match=cause):
            replay(rewrite_trial(trial, f"{index}.mcap", **changes))


def test_simulating_another_world_shows_the_gap(trial):
    assert_replays(trial, simulate=True)
    result = replay(trial, simulate=True, set={"world.payload": 0.05})
    heavier = result.gaps["q"]
    assert result.compared == "model" and "world.payload" in result.changes[0]
    assert heavier["shoulder_lift"]["max"] > 10 * heavier["wrist_roll"]["max"]


@pytest.mark.slow
def test_an_identified_arm_narrows_the_gap_and_its_trials_replay():
    world = {"world.mass_scale": 1.3, "world.damping": 0.1, "emulator.clock": "stepped"}
    identify(run("excite", arm="so101", set=world, emulate=True), out="fit.yaml")
    trial, fit = run("reach", arm="so101", set=world, emulate=True), {"arm.identified": "fit.yaml"}
    before, after = (
        max(joint["rms"] for joint in replay(trial, simulate=True, **how).gaps["q"].values())
        for how in ({}, {"arm": "so101", "set": fit})
    )
    assert after < before / 2
    trials = [run("reach", arm="so101", set=world | fit, emulate=emulate) for emulate in (False, True)]
    Path("fit.yaml").unlink()
    for trial in trials:
        assert_replays(trial)
    assert_replays(trials[0], simulate=True)


@pytest.mark.slow
def test_a_throw_with_a_bounce_simulates_bit_for_bit():
    trial = run("throw", set={"world.release_delay": 0.003})
    height = trial.signals["ball"][:, 2]
    landed = np.searchsorted(trial.time, next(event.time for event in trial.events if event.kind == "landing"))
    assert height[landed:].max() > height[landed:].min() + 0.01, "the ball should bounce"
    assert_replays(trial, simulate=True)
    ball = trial.signals["ball"].copy()
    ball[-3, 0] = np.nextafter(ball[-3, 0], 9)
    first = replay(rewrite_trial(trial, "moved.mcap", ball=ball), simulate=True).first_difference
    assert (first.tick, first.field) == (len(ball) - 3, "ball")


def test_a_changed_model_or_version_is_named(trial):
    stored = json.loads(zlib.decompress(trial.attachments["robot"]))
    stored["mjcf"] = stored["mjcf"].replace("<worldbody>", '<option gravity="0 0 -9.7"/><worldbody>')
    header = trial.header | {"versions": trial.header["versions"] | {"mujoco": "3.0.0"}}
    attachments = {"robot": zlib.compress(json.dumps(stored).encode())}
    result = replay(rewrite_trial(trial, "old.mcap", header=header, attachments=attachments), simulate=True)
    assert result.first_difference.tick <= 1
    assert "mujoco was 3.0.0" in result.changes[0] and "model" in result.changes[1]
    assert_replays(trial, simulate=True, arm="so101")
    with pytest.raises(InputError, match="Give the same arm"):
        replay(trial, arm="pendulum")


@pytest.mark.slow
def test_memory_does_not_grow_with_the_trial(monkeypatch):
    def peak(seconds):
        trial = run("reach", arm="so101", controller=Hold, set={"task.duration": seconds, "rate": 1000})
        gc.collect()  # so that the collector runs at the same moments in both replays
        tracemalloc.start()
        assert replay(trial.path, controller=Hold).ticks == 1000 * seconds
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    monkeypatch.setattr("armloop.runtime.history.MAX_KEPT", 1000)
    monkeypatch.setattr("armloop.trials.trial._BLOCK_TICKS", 500)
    assert peak(16) < 1.2 * peak(4)


def test_the_command_gives_json_and_an_exit_status(trial):
    same = armloop("replay", trial.path, "--json")
    assert same.returncode == 0
    assert json.loads(same.stdout).items() >= {"identical": True, "ticks": 60, "first_difference": None}.items()
    effort = trial.effort.copy()
    effort[9, 0] += 0.25
    other = armloop("replay", rewrite_trial(trial, "altered.mcap", effort=effort).path)
    assert other.returncode == 1 and "tick 9 (0.09 s): effort of shoulder_pan differs by 0.25" in other.stdout


@pytest.mark.slow
def test_cold_caches_give_the_same_commands(trial, tmp_path):
    assert armloop("replay", trial.path, ARMLOOP_CACHE=str(tmp_path / "cache")).returncode == 0
