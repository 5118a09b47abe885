import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from armloop.common.errors import InputError
from armloop.launch import compare, replay, run, sweep

SHORT = {"task.duration": 0.5, "world.position_noise": 3e-4}
HELPER = "OFFSET = 0.02\n"
OWN = """
import os, pathlib, time
import swept_helper
from armloop.runtime import Command

class Own:
    resets = 0

    def __init__(self, arm, task, dt, fate="live", gate=""):
        self.fate, self.gate = fate, pathlib.Path(gate)

    def reset(self, state):
        Own.resets += 1
        self.goal = state.q + swept_helper.OFFSET
        if self.fate == "crash":
            os._exit(9)
        if self.fate == "refuse":
            raise RuntimeError("not today")
        if self.fate == "wait" and not (self.gate / "open").exists():
            (self.gate / f"waiting {os.getppid()} {os.getpid()}").touch()
            time.sleep(300)

    def act(self, state):
        if self.fate == "stop" and Own.resets > 1 and state.time > 0.1:  # not in the rehearsal
            raise RuntimeError("enough")
        return Command(self.goal)
"""


@pytest.fixture
def own(monkeypatch):
    """A controller in the user's folder, which uses another module from there."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("swept_own.py").write_text(OWN)
    Path("swept_helper.py").write_text(HELPER)
    yield "swept_own:Own"
    for name in ("swept_own", "swept_helper"):
        sys.modules.pop(name, None)


def motion(trial):
    return [trial.ticks[name].tobytes() for name in ("time", "q", "v", "applied", "effort")]


def until(found):
    deadline = time.monotonic() + 240
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def waiting_run():
    """Return the process ids of a waiting run's parent, and its own."""
    return [int(word) for word in until(lambda: next(Path().glob("waiting *"), None)).name.split()[1:]]


def is_gone(pid):
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def cluster():
    """A scheduler and two workers on loopback, in a folder that has none of the user's files."""
    far = Path("far").absolute()
    far.mkdir()
    quiet = {"cwd": far, "stderr": subprocess.DEVNULL}
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with started(
        "distributed.cli.dask_scheduler", *common, "--port", 0, "--scheduler-file", far / "s.json", **quiet
    ) as scheduler:
        until(lambda: (far / "s.json").exists() and (far / "s.json").read_text().endswith("}"))
        address = json.loads((far / "s.json").read_text())["address"]
        worker = ["distributed.cli.dask_worker", address, *common, "--no-nanny", "--nthreads", 1]
        with started(*worker, **quiet) as first, started(*worker, **quiet) as second:
            yield address, {first.pid: first, second.pid: second}, scheduler


@pytest.mark.slow
def test_a_sweep_runs_each_combination_as_run_would_and_resumes():
    targets = [[0.28, 0.03, 0.2], [0.28, -0.03, 0.2]]
    vary = ["controller=lqr,mpc", "task.target=[0.28,0.03,0.2], [0.28,-0.03,0.2]"]
    settings = SHORT | {"controller.bandwidth": 8}
    first = sweep("reach", arm="so101", vary=vary, set=settings, seed=5, workers=2)
    launches = [trial.launch for trial in first.trials]
    assert [(each["controller"], each["task"]["target"]) for each in launches] == [
        ({"kind": kind, "bandwidth": 8}, target) for kind in ("lqr", "mpc") for target in targets
    ]
    alone = run("reach", arm="so101", controller="mpc", set=settings | {"task.target": targets[1]}, seed=5)
    assert motion(first.trials[3]) == motion(alone) and compare(first.trials[3], alone).differing == []

    first.trials[0].path.write_bytes(first.trials[0].path.read_bytes()[:-100])
    stamp = first.trials[1].path.stat().st_mtime_ns
    more = sweep("reach", arm="so101", vary=vary, set=settings, seed=5, seeds=2, workers=1)
    assert (more.folder, more.resumed, more.failures) == (first.folder, 3, {})
    assert [trial.launch["seed"] for trial in more.trials] == [5] * 4 + [6] * 4
    assert all(trial.complete for trial in more.trials) and more.trials[1].path.stat().st_mtime_ns == stamp
    assert motion(more.trials[0]) != motion(more.trials[4])
    assert [len(group.members) for group in compare(more.folder).groups] == [2] * 4


def test_a_failed_run_costs_only_itself_and_edited_code_runs_again(own):
    arguments = {"arm": "so101", "controller": own, "set": SHORT, "out": "out", "workers": 1}
    result = sweep("reach", vary={"controller.fate": ["refuse", "live"]}, **arguments)
    assert [trial.launch["controller"]["fate"] for trial in result.trials] == ["live"]
    assert "not today" in str(result.failures["controller.fate=refuse seed=0"])
    assert sweep("reach", vary={"controller.fate": ["live"]}, **arguments).resumed == 1
    Path("swept_helper.py").write_text("OFFSET = 0.01\n")
    assert sweep("reach", vary={"controller.fate": ["live"]}, **arguments).resumed == 0


@pytest.mark.slow
def test_a_run_that_kills_its_process_costs_only_itself(own):
    result = sweep("reach", arm="so101", controller=own, set=SHORT, vary=["controller.fate=crash,live"], workers=1)
    assert len(result.trials) == 1 and "died 3 times" in str(*result.failures.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"vary": ["controller"]}, "takes key=a,b"),
        ({"vary": ["controller="]}, "needs a list"),
        ({"vary": {"controller": "lqr"}}, "needs a list"),
        ({"vary": ["task.target=[0.3,0"]}, "--vary task.target"),
        ({"vary": ["controller=lqr,mcp"]}, "Did you mean 'mpc'"),
        ({"vary": ["world.paylod=0,1"]}, "Did you mean 'payload'"),
        ({"vary": ["controller=lqr", "Controller.Kind=mpc"]}, "twice"),
        ({"vary": ["seed=1,2"], "seeds": 2}, "either"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": 10**9}, "limit"),
        ({"emulate": True, "workers": 2}, "Give one"),
    ],
)
def test_mistakes_show_before_any_run(arguments, cause):
    with pytest.raises(InputError, match=cause):
        sweep("reach", **arguments)
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_command_resumes_after_an_interruption(own, ending):
    command = ["armloop.cli", "sweep", "reach", "--arm", "so101", "--controller", own, "--workers", 1, "--json"]
    command += ["--vary", "controller.fate=live,wait", "--set", f"controller.gate={Path.cwd()}"]
    with started(*command, stdout=subprocess.PIPE) as process:
        _, child = waiting_run()
        until(lambda: list(Path().glob("runs/*/[!.]*.mcap")))
        process.send_signal(ending)
        assert process.wait(60) == (3 if ending == signal.SIGINT else -ending)
    until(lambda: is_gone(child))
    Path("open").touch()
    with started(*command, stdout=subprocess.PIPE) as process:
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["resumed"], len(result["trials"]), result["failures"]) == (0, 1, 2, {})


@pytest.mark.slow
def test_dask_gives_the_same_trials_without_the_users_files(own, monkeypatch):
    pytest.importorskip("distributed")
    from armloop.launch.sweeps import sweeping

    def without_files(*arguments):
        for name in ("way.csv", "swept_own.py", "swept_helper.py"):
            Path(name).unlink()
        return on_workers(*arguments)

    Path("way.csv").write_text("x,y,z\n0.28,0,0.2\n0.28,0.02,0.2\n")
    arguments = {"arm": "so101", "vary": {"controller": ["mppi", own]}, "seeds": 2}
    arguments["set"] = {"task.waypoints": "way.csv", "world.position_noise": 3e-4}
    here, on_workers = sweep("track", out="here", **arguments), sweeping._run_on_workers
    monkeypatch.setattr(sweeping, "_run_on_workers", without_files)
    with cluster() as (address, _, _):
        there = sweep("track", out="there", scheduler=address, **arguments)
    assert there.failures == {} and len(there.trials) == 4
    assert list(map(motion, there.trials)) == list(map(motion, here.trials))
    assert replay(there.trials[0]).identical


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_a_killed_worker_costs_nothing_and_a_killed_scheduler_is_one_message(own, victim):
    pytest.importorskip("distributed")
    command = ["armloop.cli", "sweep", "reach", "--arm", "so101", "--controller", own, "--json"]
    command += ["--vary", "controller.fate=live,wait", "--set", f"controller.gate={Path.cwd()}"]
    with (
        cluster() as (address, workers, scheduler),
        started(*command, "--scheduler", address, stdout=subprocess.PIPE) as process,
    ):
        worker, child = waiting_run()
        Path("open").touch()
        (workers[worker] if victim == "worker" else scheduler).kill()
        result = json.loads(process.communicate(timeout=120)[0])
    if victim == "worker":
        assert (process.returncode, len(result["trials"]), result["failures"]) == (0, 2, {})
    else:
        assert process.returncode == 3 and "scheduler is gone" in result["error"]
    until(lambda: is_gone(child))


@pytest.mark.slow
def test_on_a_port_runs_are_interleaved_and_a_stop_ends_the_sweep(own):
    with started("armloop.cli", "emulate", "--arm", "so101", "--json", stdout=subprocess.PIPE) as emulator:
        arm = json.loads(emulator.stdout.readline())
        arguments = {"arm": "so101", "port": arm["port"], "calibration": arm["calibration"]}
        result = sweep("reach", vary=["controller=lqr,ilqr"], seeds=2, set={"task.duration": 1.5}, **arguments)
        assert result.failures == {}
        in_order = sorted(result.trials, key=lambda trial: trial.path.stat().st_mtime_ns)
        assert [trial.launch["controller"]["kind"] for trial in in_order] == ["lqr", "ilqr"] * 2
        for trial in result.trials:
            assert trial.q[0] == pytest.approx(trial.header["start"], abs=0.03)
            assert trial.header["plant"] == "hardware" and replay(trial).identical
        halted = sweep("reach", controller=own, vary=["controller.fate=stop,live"], set=SHORT, **arguments)
        os.kill(emulator.pid, signal.SIGTERM)
        emulator.wait(30)
    assert [trial.outcome for trial in halted.trials] == ["stopped"], halted.failures
    assert "Not run" in str(halted.failures["controller.fate=live seed=0"])


@pytest.mark.slow
@pytest.mark.parametrize("holds_a_lock", [False, True])
def test_controllers_of_one_name_each_run_their_own_code(holds_a_lock):
    source = OWN.replace("        Own.resets += 1", "        import swept_helper").replace("\nimport swept_helper", "")
    if holds_a_lock:  # which cannot be pickled, so the worker has to import the module
        source = source.replace("self.goal =", "with LOCK: self.goal =") + "import threading; LOCK = threading.Lock()"
    for name, offset in (("a", 0.02), ("b", -0.02)):
        Path(name).mkdir()
        Path(name, "ctl.py").write_text(source)
        Path(name, "swept_helper.py").write_text(f"OFFSET = {offset}")
    result = sweep("reach", arm="so101", vary=["controller=a/ctl.py:Own,b/ctl.py:Own"], seeds=2, set=SHORT, workers=1)
    offsets = [trial.ticks["requested"][0, 0, 0] - trial.q[0, 0] for trial in result.trials]
    assert offsets == pytest.approx([0.02, -0.02] * 2, abs=2e-3), result.failures


def test_another_port_or_calibration_is_another_arm(monkeypatch):
    from armloop.hw.joints import Calibration, default_path
    from armloop.launch import adapt, running
    from armloop.launch.sweeps import sweeping

    def save(path, zero):
        Calibration(family="feetech", joints={"pan": {"id": 1, "zero": zero, "range": (-1, 1)}}).save(path)

    def note(path):
        paths.append(path)
        raise KeyboardInterrupt  # before any port is opened

    def names(**arm):
        for job in (lambda: sweep("reach", arm="so101", **arm), lambda: adapt(arm="so101", **arm)):
            with pytest.raises(KeyboardInterrupt):
                job()
        return set(paths[-2:])

    paths = []
    monkeypatch.setattr(sweeping, "_is_done", note)
    monkeypatch.setattr(running, "run", lambda *_, out, **__: note(out))
    monkeypatch.setattr("platformdirs.user_config_path", lambda _: Path("config"))
    save(default_path("so101"), 0.1)
    save("copy.yaml", 0.1)
    first = names(port="left")
    assert names(port="left") == names(port="left", calibration="copy.yaml") == first
    assert not names(port="right") & first
    save(default_path("so101"), 0.2)
    assert not names(port="left") & first
