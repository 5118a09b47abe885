"""Every single mistake in a calibration, through the stepped emulator: the first move, and the check tour.

`python -m benchmarks.miscalibration ARM` prints each case.
"""

import itertools
import math
import sys
from dataclasses import dataclass

import numpy as np

from armloop.common.errors import ArmloopError
from armloop.hw.emulator.remote import obey
from armloop.hw.emulator.wire import Emulator, SteppedLink
from armloop.launch.deploy import Deployment
from armloop.launch.devices import touring
from armloop.launch.devices.ports import wired_launch

from .faults import FIRST_SEED, mismatch, model
from .harness import Row

ARMS = "openarm", "so101", "openmanipulator"  # one of each family
SOUND_TOURS = 6  # for each arm


@dataclass(frozen=True)
class Mistake:
    """`kind` is "sign", "swap", the degrees by which a zero is off, or None for a sound calibration."""

    kind: str | int | None
    joint: str = ""
    other: str = ""


def mistakes(arm):
    """Yield each reversed sign, each zero off by 20° and by 90° either way, and each swap of two like motors."""
    robot = model(arm)
    for kind, joint in itertools.product(("sign", 20, -20, 90, -90), robot.joints):
        yield Mistake(kind, joint)
    devices = robot.robot.spec.bus.joints
    for joint, other in itertools.combinations(robot.joints, 2):
        if devices[joint].motor == devices[other].motor:
            yield Mistake("swap", joint, other)


def miswired(arm, mistake, settings=None):
    """Return a launch, its emulated arm at rest, and that arm's calibration but for the mistake."""
    launch, robot = wired_launch(arm, settings or {})
    calibration = Emulator(robot, launch.world, launch.emulator).bench.calibration()
    joints, joint = dict(calibration.joints), calibration.joints.get(mistake.joint)
    if mistake.kind == "swap":
        ids = {mistake.joint: joints[mistake.other].id, mistake.other: joint.id}
        launch, robot = wired_launch(arm, {f"emulator.devices.{name}.registers.id": id for name, id in ids.items()})
    elif mistake.kind == "sign":
        joints[mistake.joint] = joint.model_copy(update={"sign": -joint.sign})
    elif mistake.kind:
        joints[mistake.joint] = joint.model_copy(update={"zero": joint.zero + math.radians(mistake.kind)})
    return launch, Emulator(robot, launch.world, launch.emulator), calibration.model_copy(update={"joints": joints})


def first_move(arm, mistake):
    """Go home. Return any joint's true peak speed, its peak torque as a share of its limit, and why it stopped."""
    launch, emulator, calibration = miswired(arm, mistake)
    link, robot, torque = SteppedLink(emulator), model(arm), np.zeros(model(arm).n)

    def note_torques(*_):
        np.maximum(torque, [abs(mount.torque) for mount in emulator.bench.mounts[: robot.n]], out=torque)

    emulator.bench.physics.on_step = note_torques
    try:
        with Deployment(launch, link, calibration) as held, held.connect(record=False) as connection:
            held.move(connection, "the move home", robot.home)
        link.wait(link.now() + 0.3)
        reason = connection.loop.reason
    except ArmloopError as error:
        reason = str(error)
    return obey(emulator, {})["peak_speed"], float((torque / robot.limits.torque).max()), reason


def tour(arm, mistake, settings=None):
    """Return why the tour failed although the person agreed to everything, and whether an honest one would object."""
    launch, emulator, calibration = miswired(arm, mistake, settings)
    onlooker, answers = touring.onlooker(lambda: emulator.bench.positions), []

    def agree(question):
        answers.append(onlooker(question))
        return True

    try:
        touring.tour(launch, SteppedLink(emulator), calibration, agree)
    except ArmloopError as error:
        return str(error), not all(answers)
    return None, not all(answers)


def sound_tour(arm, seed):
    """A tour with the right calibration, of an unloaded arm that differs from its model in every harmless way."""
    return tour(arm, Mistake(None), mismatch(arm, np.random.default_rng(seed)) | {"world.payload": 0.0})


def measure():
    for arm in ARMS:
        cases = list(mistakes(arm))
        speeds, torques, _ = zip(*(first_move(arm, each) for each in cases), strict=True)
        peaks = f"{max(speeds):.2f} rad/s, {max(torques):.0%} of a torque limit"
        yield Row(f"`{arm}`: first move, worst of {len(cases)} mistakes", peaks)
        for name, kinds in {"signs": ["sign"], "20°": [20, -20], "90°": [90, -90], "swaps": ["swap"]}.items():
            tours = [tour(arm, each) for each in cases if each.kind in kinds]
            alone, helped = sum(bool(reason) for reason, _ in tours), sum(map(any, tours))
            yield Row(f"`{arm}`: {name} that the tour catches", f"{alone} of {len(tours)}; with a person {helped}")
        alarms = sum(any(sound_tour(arm, FIRST_SEED + seed)) for seed in range(SOUND_TOURS))
        yield Row(f"`{arm}`: sound tours that fail", f"{alarms} of {SOUND_TOURS}")


if __name__ == "__main__":
    for each in mistakes(sys.argv[1]):
        print(each, first_move(sys.argv[1], each), tour(sys.argv[1], each), flush=True)
