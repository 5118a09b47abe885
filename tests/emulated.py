"""Emulated arms for tests."""

import contextlib
import functools
import json
import threading

import numpy as np

from armloop.dynamics.spec import arm_spec
from armloop.hw.emulator.hosting import start_host
from armloop.hw.emulator.spec import EmulatorSpec
from armloop.hw.emulator.terminal import Terminal
from armloop.hw.emulator.wire import Emulator
from armloop.hw.plant import SerialPlant
from armloop.hw.wiring import connect, load_wired
from armloop.runtime.interface import Command
from armloop.sim.spec import WorldSpec

ARMS = ["so101", "openmanipulator", "openarm"]


@functools.cache
def _wired(settings):
    return load_wired(arm_spec(json.loads(settings)))


def wired(arm, **settings):
    return _wired(json.dumps({"model": str(arm), **settings}))


class Stepped:
    """An emulated arm on the stepped clock, which starts at home unless told otherwise."""

    def __init__(self, arm, actuators=None, world=None, **spec):
        self.robot = robot = wired(arm, actuators=actuators) if isinstance(arm, str) else arm
        spec = EmulatorSpec(**{"clock": "stepped", "start": dict(zip(robot.joints, robot.home, strict=True)), **spec})
        self.emulator = Emulator(robot, WorldSpec(**world or {}), spec)
        self.bench = self.emulator.bench
        self.link = start_host(self.emulator).link
        self.calibration, self.dt = self.bench.calibration(), 1 / (robot.spec.rate or 200)

    @property
    def q(self):
        return self.bench.physics.q

    def device(self, joint):
        return self.bench.mount(joint).actuator

    def connect(self):
        self.plant = SerialPlant(self.robot, connect(self.robot, self.link), self.calibration, self.dt)
        return self.plant

    def start(self):
        self.first = self.connect().start()
        return self.first

    def wait(self, seconds):
        self.link.wait(self.link.now() + seconds)

    def spoil(self, **shares):
        self.emulator.spec = self.emulator.spec.model_copy(update=shares)

    def ticks(self, seconds, swing=0.0, grip=None):
        """Yield the state of each tick, while every joint swings by this much about where it started."""
        held = self.first.command
        for tick in range(round(seconds / self.dt)):
            began, time = self.link.now(), tick * self.dt
            yield self.plant.read(time)
            q, v = held.q + swing * np.sin(3 * time), np.full(len(held.q), 3 * swing * np.cos(3 * time))
            self.plant.write(Command(q, v, held.kp, held.kd, held.torque, grip))
            self.link.wait(began + self.dt)

    def drive(self, seconds, swing=0.0, grip=None):
        return list(self.ticks(seconds, swing, grip))


def is_off(rig):
    return not any(mount.actuator.enabled for mount in rig.bench.mounts)


def stays(rig, seconds):
    left = rig.q
    rig.wait(seconds)
    return np.abs(rig.q - left).max() < 0.02 and all(mount.actuator.enabled for mount in rig.bench.mounts)


@contextlib.contextmanager
def served(arm, **spec):
    """Yield a Terminal that a thread serves on the wall clock."""
    robot = wired(arm) if isinstance(arm, str) else arm
    terminal = Terminal(Emulator(robot, spec=EmulatorSpec(**spec)))
    thread = threading.Thread(target=terminal.serve)
    thread.start()
    try:
        yield terminal
    finally:
        terminal.running = False
        thread.join()
        terminal.close()


def six_joint_arm(folder, family):
    """Write a 0.5 m arm as URDF, with a wrist that turns for ever. Return it and its `arm` mapping on a bus."""
    joints = [  # name, offset along z, axis, range, mass
        ("waist", 0.05, "0 0 1", 2.8, 0.25),
        ("shoulder", 0.06, "0 1 0", 1.6, 0.25),
        ("elbow", 0.18, "0 1 0", 2.2, 0.15),
        ("forearm", 0.08, "0 0 1", 6.28, 0.1),
        ("wrist", 0.09, "0 1 0", 1.7, 0.08),
        ("hand", 0.05, "0 0 1", None, 0.05),
    ]
    parts, parent = ['<link name="base"/>'], "base"
    for (name, offset, axis, limit, mass), length in zip(joints, [0.06, 0.18, 0.08, 0.09, 0.05, 0.04], strict=True):
        inertia = mass * length**2 / 12 + 1e-5
        span = f'lower="{-0.8 * limit}" upper="{limit}"' if limit else ""
        parts.append(
            f'<link name="{name}_link"><inertial><origin xyz="0 0 {length / 2}"/><mass value="{mass}"/>'
            f'<inertia ixx="{inertia}" iyy="{inertia}" izz="2e-5" ixy="0" ixz="0" iyz="0"/></inertial></link>'
            f'<joint name="{name}" type="{"revolute" if limit else "continuous"}"><parent link="{parent}"/>'
            f'<child link="{name}_link"/><origin xyz="0 0 {offset}"/><axis xyz="{axis}"/>'
            f'<limit {span} effort="4" velocity="3"/></joint>'
        )
        parent = f"{name}_link"
    parts.append(
        '<link name="tip"/><joint name="end" type="fixed"><parent link="hand_link"/>'
        '<child link="tip"/><origin xyz="0 0 0.04"/></joint>'
    )
    urdf = folder / "six.urdf"
    urdf.write_text(f'<robot name="six">{"".join(parts)}</robot>')
    big, small = {"dynamixel": ("XM540-W270", "XM430-W350"), "damiao": ("DM4340", "DM4310")}[family]
    devices = {joint[0]: {"id": id, "motor": big if id < 3 else small} for id, joint in enumerate(joints, start=1)}
    return urdf, {"model": str(urdf), "bus": {"family": family, "joints": devices}}


def askew(joints):
    """Return mountings whose zeros are all round the encoder, every other one counting backward."""
    return {name: {"zero": 0.3 + 1.1 * index, "sign": (-1) ** index} for index, name in enumerate(joints)}
