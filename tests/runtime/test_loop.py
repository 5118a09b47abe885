import itertools
import time

import numpy as np
import pytest

from armloop.controllers.receding import MpcController
from armloop.dynamics import load_arm
from armloop.launch import run
from armloop.runtime import Command, Estimator, Loop, clock, history
from armloop.runtime.inputs import Activity, Input
from armloop.runtime.tick import tick_dtype
from armloop.sim import MujocoPlant, WorldSpec

STRONG = {"model": "pendulum", "limits": {"pivot": {"torque": 50}}}


def test_real_time_leaves_out_missed_ticks_and_never_bursts(monkeypatch):
    now = [0.0]

    def tick(seconds=1e-6):
        now[0] += seconds
        return now[0]

    monkeypatch.setattr(time, "perf_counter", tick)
    monkeypatch.setattr(time, "sleep", tick)
    seen = []
    for index, late in itertools.islice(clock.real_time(0.01), 6):
        seen.append(index)
        assert now[0] == pytest.approx(0.01 * index + late, abs=1e-5) and 0 <= late <= 0.005
        tick(0.037 if index == 2 else 0.001)
    assert seen == [0, 1, 2, 6, 7, 8]


def test_a_long_run_keeps_an_even_share_with_its_last_tick(monkeypatch):
    monkeypatch.setattr(history, "MAX_KEPT", 10)
    dtype = tick_dtype(1, {})
    buffer = history.HistoryBuffer(dtype, 40)
    for index in range(23):
        buffer.add(np.full(dtype.itemsize // 8, float(index)))
    assert buffer.history().time.tolist() == [0, 4, 8, 12, 16, 20, 22]


class Stiff:
    """Stable only if its command takes effect at once."""

    def __init__(self, arm=None, task=None, dt=None):
        self.seen = []

    def reset(self, state):
        pass

    def act(self, state):
        self.seen.append(state)
        return Command(torque=1500 * (0.01 - state.q) - 38 * state.v)


def test_the_estimator_keeps_a_controller_stable_across_10_ms_of_delay():
    world = {"world.delay": 0.01, "world.mass_scale": 1.1, "task.duration": 2}
    shaking = run("reach", arm=STRONG, controller=Stiff, set=world)
    assert np.abs(shaking.v[-100:]).max() > 1
    steady = run("reach", arm=STRONG, controller=Stiff, set=world | {"estimator.delay": 0.01})
    assert np.abs(steady.v[-100:]).max() < 1e-3 and steady.q[-1, 0] == pytest.approx(0.01, abs=1e-4)


class Lossy(MujocoPlant):
    """Coarse encoders, no speed, and readings lost whenever `lost(time)`."""

    def read(self, time):
        state = super().read(time)
        self.truth.append(self.physics.v)
        if not self.lost(time):
            self.last = time, state.q
        state.q, state.v, state.age = self.last[1], 0 * state.v, np.full(1, time - self.last[0])
        return state


def swing(lost, payload=0.0):
    class Swing(Stiff):
        def act(self, state):
            super().act(state)
            return Command(
                torque=4.9 * np.sin(state.q) + 20 * (0.6 + 0.2 * np.sin(4 * state.time) - state.q) - 3 * state.v
            )

    arm, controller = load_arm(STRONG), Swing()
    plant = Lossy(arm.robot, WorldSpec(resolution=2 * np.pi / 4096, payload=payload), 0.004, [0.6])
    plant.lost, plant.truth = lost, []
    estimator = Estimator(arm, 0.004, resolution=2 * np.pi / 4096)
    loop = Loop(arm, plant, 0.004, estimator)
    loop.take_hold()
    loop.inputs.append(Input("run", activity=Activity(controller, 3.0, history=history.HistoryBuffer(loop.dtype, 999))))
    loop.run(clock.lockstep(), lambda: loop.is_finished(brake=False))
    return loop, estimator, np.ravel([state.v for state in controller.seen]), np.ravel(plant.truth[1:])


def test_the_estimator_finds_speed_and_load_through_coarse_and_lost_readings():
    loop, estimator, speeds, truth = swing(lambda time: round(time / 0.004) % 10 in (3, 4), payload=0.2)
    assert np.std((speeds - truth)[250:]) < 0.02  # differences of this encoder are off by 0.16 rad/s
    assert estimator.load[0] == pytest.approx(-0.2 * 9.81 * 0.5 * np.sin(loop.state.q[0]), abs=0.2)


def test_stale_readings_stop_the_arm():
    loop, *_ = swing(lambda time: time > 1)
    assert "'pivot' has given no reading" in loop.reason
    stop = next(event for event in loop.activity.history.history().events if event.kind == "stop")
    assert stop.time == pytest.approx(1.4, abs=0.01)


def test_an_oscillation_is_found_even_if_the_last_tick_is_missed():
    class Spring(Stiff):
        def act(self, state):
            return Command(0.15, kp=10.0, kd=0.0, torque=0.73)

    arm = load_arm(STRONG)
    loop = Loop(arm, MujocoPlant(arm.robot, WorldSpec(), 0.002), 0.002)
    loop.take_hold()
    loop.inputs.append(Input("run", activity=Activity(Spring(), 3.0)))
    loop.run((tick for tick in clock.lockstep() if tick[0] != 1499), loop.is_finished)
    assert loop.tally.missed == 1 and "oscillates" in loop.reason


def test_plans_arrive_after_a_fixed_delay_in_lockstep():
    short = {"task.duration": 0.2, "task.goal": [0.001]}
    plans = [
        event for event in run("reach", arm="pendulum", controller="mpc", set=short).events if event.kind == "plan"
    ]
    assert [event.details["tick"] for event in plans] == list(range(10, 100, 10))
    assert all(event.time - event.details["asked"] == pytest.approx(0.02) for event in plans)
    assert {"state", "iterations", "hash"} <= plans[0].details.keys()


def test_real_time_plans_come_from_another_process_even_for_a_local_class():
    import os

    class Local(MpcController):  # as in a notebook, it cannot be imported by name
        def reset(self, state):
            super().reset(state)
            inner = self.planner

            class Planner:
                period = inner.period

                def replan(self, time, x):
                    if time > 0.3:
                        raise KeyError("spent")
                    update = inner.replan(time, x)
                    update.report["process"] = os.getpid()
                    return update

            self.planner = Planner()

    trial = run("reach", arm="pendulum", controller=Local, realtime=True)
    processes = {event.details["process"] for event in trial.events if event.kind == "plan"}
    assert len(processes) == 1 and os.getpid() not in processes
    assert trial.plan_age.max() > 0 and "The planner raised KeyError" in trial.summary["reason"]
    with pytest.raises(ProcessLookupError):
        os.kill(processes.pop(), 0)
