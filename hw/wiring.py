"""An arm on its bus: which device drives which joint, and what the devices mean for the arm's model."""

from armloop.common.errors import InputError, unknown
from armloop.dynamics.loading.bus import Family
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.robot import Robot
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import ArmSpec, BusSpec
from armloop.hw.bus import Bus, Device
from armloop.hw.families import driver
from armloop.hw.transport.port import Link


def bus_spec(arm: ArmSpec) -> BusSpec:
    """Return the arm's `bus` mapping, checked against its family."""
    if arm.bus is None:
        raise InputError(
            "This arm has no `bus`, which says what drives each joint. "
            "Draft one with `armloop scan --port PORT --arm ARM --out FILE`; see docs/hardware.md."
        )
    family = driver(arm.bus.family)
    if arm.bus.baud not in family.bauds:
        raise unknown(f"{family.family} baud rate", arm.bus.baud, map(str, sorted(family.bauds)))
    if arm.actuators not in (None, *family.kinds):
        raise InputError(
            f"{family.family} devices cannot be {arm.actuators} actuators. Choose from: {', '.join(family.kinds)}."
        )
    owners: dict[int, str] = {}
    for name, device in arm.bus.joints.items():
        if device.id not in family.ids:
            raise InputError(f"bus.joints.{name}.id must be {family.ids[0]} to {family.ids[-1]}, not {device.id}.")
        if owners.setdefault(device.id, name) != name:
            raise InputError(f"{owners[device.id]} and {name} both have id {device.id}. Give each its own.")
    return arm.bus


def whole_arm(arm: ArmSpec) -> ArmSpec:
    """Return the arm with every joint that has a device, where its `joints` leaves some out."""
    wired = [name for name in bus_spec(arm).joints if not (arm.gripper and name == arm.gripper.joint)]
    if not (arm.joints and set(arm.joints) < set(wired)):
        return arm
    if isinstance(arm.home, list) or isinstance(arm.rest, list):
        raise InputError("`joints` leaves out joints that are on the bus. Give `home` and `rest` by joint name.")
    return arm.model_copy(update={"joints": wired})


def devices_of(robot: Robot) -> list[Device]:
    """Return a device for each joint in order, and last for the gripper if it is on the bus."""
    spec = bus_spec(robot.spec)
    family, gripper = driver(spec.family), robot.spec.gripper
    names = [*robot.joints, *([gripper.joint] if gripper and gripper.joint in spec.joints else [])]
    known = [*names, *(whole_arm(robot.spec).joints or ())]
    if spare := [name for name in spec.joints if name not in known]:
        raise InputError(
            f"bus.joints has {spare[0]!r}, which is neither the `gripper` nor one of the arm's joints: "
            f"{', '.join(robot.joints)}. Correct the name, or add it to `joints`."
        )
    if bare := [name for name in names if name not in spec.joints]:
        raise InputError(f"bus.joints has no device for {', '.join(bare)}. Give each joint an `id` and a `motor`.")
    kinds = [robot.actuators.kind] * len(robot.joints) + [family.kinds[0]]
    wired = [(name, spec.joints[name], kind) for name, kind in zip(names, kinds, strict=False)]
    return [
        Device(name, each.id, family.motor(each.motor), kind, grips=name not in robot.joints, timeout=spec.timeout)
        for name, each, kind in wired
    ]


def ratios_of(robot: Robot) -> list[float]:
    """Return the motor's angle for one unit of each device's joint. A gripper is measured at its motor."""
    joints = bus_spec(robot.spec).joints
    return [joints[each.name].ratio if each.name in robot.joints else 1.0 for each in devices_of(robot)]


def connect(robot: Robot, link: Link) -> Bus:
    """Return the arm's bus, with every device found, of the right model, and unchanged."""
    spec = bus_spec(robot.spec)
    bus = driver(spec.family)(link, spec.baud)
    bus.connect(devices_of(robot))
    return bus


def load_wired(arm: ArmSpec, scene: SceneSpec | None = None) -> Robot:
    """Load an arm for its bus, which may be of a user's family. Refuses a `bus` that does not suit the arm."""
    family = driver(bus_spec(arm).family)
    robot = load_robot(arm, scene, Family(family.kinds, family.motors, family.max_gains))
    devices_of(robot)
    return robot
