"""The options after `--robot.`."""

from dataclasses import dataclass, field
from pathlib import Path

from lerobot.cameras import CameraConfig
from lerobot.robots import RobotConfig


@RobotConfig.register_subclass("armloop")
@dataclass
class ArmloopRobotConfig(RobotConfig):
    # A bundled arm's name, or a robot file.
    arm: str = "so101"
    # A real arm's port. With neither this nor `emulate`, the arm is in MuJoCo.
    port: str | None = None
    # Drive the arm's bus through armloop's emulator.
    emulate: bool = False
    # Show the arm in MuJoCo's viewer.
    view: bool = False
    # armloop's calibration; by default, the one that `armloop calibrate` saved for this arm.
    calibration: Path | None = None
    # exact: go where an action says. plain: sag and lag as under LeRobot's own driver, for what was recorded there.
    tracking: str = "exact"
    # Joints in degrees, or else from -100 to 100. The default is LeRobot's for this arm.
    use_degrees: bool | None = None
    # Parts of the scene that the arm may touch, such as [floor] to pick things off the table.
    may_touch: list[str] = field(default_factory=list)
    # Keys of a launch, as for `armloop run --set`: ["arm.payload=0.2"].
    set: list[str] = field(default_factory=list)
    # The trial's path; by default a new file in runs/.
    out: Path | None = None
    # At the end, lower the arm to its rest pose and turn torque off. Otherwise it holds.
    disable_torque_on_disconnect: bool = False
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
