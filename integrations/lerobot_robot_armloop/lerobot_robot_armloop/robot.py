"""The robot that LeRobot drives. Actions go to `follow`, so the loop runs in its own process and records a trial."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from lerobot.cameras import DepthCamera, make_cameras_from_configs
from lerobot.robots import Robot
from lerobot.utils.constants import HF_LEROBOT_CALIBRATION, ROBOTS
from lerobot.utils.decorators import check_if_already_connected, check_if_not_connected

import armloop
from armloop.common.arrays import Array, checked
from armloop.common.errors import unknown
from armloop.dynamics.arm import Arm
from armloop.launch import running
from armloop.launch.devices.ports import calibration_for
from armloop.launch.scripting.connected_arm import ConnectedArm

from .config import ArmloopRobotConfig
from .plain import PlainArm
from .units import Units, keys_of

log = logging.getLogger(__name__)

_FOLLOWERS = {"so100": "so_follower", "so101": "so_follower", "koch": "koch_follower", "openarm": "openarm_follower"}
_TRACKING = ("exact", "plain")


class ArmloopRobot(Robot):
    """Has the features of LeRobot's own class for the arm. A safety stop raises `armloop.Fault`."""

    config_class = ArmloopRobotConfig
    name = "armloop"
    supports_position_hold = True
    _robot: ConnectedArm | None = None

    def __init__(self, config: ArmloopRobotConfig) -> None:
        if config.tracking not in _TRACKING:
            raise unknown("--robot.tracking", config.tracking, _TRACKING)
        self._arm = Arm(running.request(arm=config.arm, set=config.set).load_robot())
        follower = _FOLLOWERS.get(self._arm.name, self.name)
        folder = config.calibration_dir or HF_LEROBOT_CALIBRATION / ROBOTS / follower
        super().__init__(replace(config, calibration_dir=folder))
        # A dataset's robot_type then tells which way the arm moved in it.
        self.robot_type = follower if config.tracking == "plain" else f"armloop_{self._arm.name}"
        self.config, self.cameras = config, make_cameras_from_configs(config.cameras)
        self._keys, self._exits = keys_of(self._arm.robot), ExitStack()

    @property
    def action_features(self) -> dict[str, type]:
        return dict.fromkeys(self._keys, float)

    @property
    def observation_features(self) -> dict[str, Any]:
        shapes = {key: (camera.height, camera.width, depth) for key, camera, depth, _ in self._images()}
        return self.action_features | shapes

    def _images(self) -> list[tuple[str, Any, int, Any]]:
        """Return each image's key, camera, number of channels and reader."""
        images = []
        for key, camera in self.cameras.items():
            if getattr(camera, "use_rgb", True):
                images.append((key, camera, 3, camera.read_latest))
            if isinstance(camera, DepthCamera) and camera.use_depth:
                images.append((f"{key}_depth", camera, 1, camera.read_latest_depth))
        return images

    @property
    def is_connected(self) -> bool:
        return self._robot is not None

    @property
    def is_calibrated(self) -> bool:
        return True  # `connect` refuses an arm that is not

    def calibrate(self) -> None:
        raise armloop.InputError(f"The plug-in does not calibrate. {self._how_to_calibrate()}")

    def configure(self) -> None:
        """Do nothing: armloop sets the devices up when it connects."""

    def _how_to_calibrate(self) -> str:
        command = f"armloop calibrate --arm {self.config.arm} --port {self.config.port or 'PORT'}"
        imports = self.calibration and self._arm.name != "koch"
        return f"Run `{command}{f' --from-lerobot {self.calibration_fpath}' if imports else ''}` once."

    def _find_units(self) -> Units:
        config, robot = self.config, self._arm.robot
        degrees = robot.name != "koch" if config.use_degrees is None else config.use_degrees
        if config.port:
            try:
                ours = calibration_for(robot, config.calibration)
            except armloop.InputError as error:
                cause = error if config.calibration else "armloop has no calibration of this arm."
                raise armloop.InputError(f"{cause} {self._how_to_calibrate()}") from None
            if ours.family.lower() != "damiao":  # those are zeroed in the maker's pose
                if self.calibration:
                    return Units.calibrated(robot, ours, self.calibration, degrees)
                if config.id:
                    log.warning("There is no %s, so joints count from the model's zeros.", self.calibration_fpath)
        return Units.nominal(robot, self._arm.slides, degrees)

    @check_if_already_connected
    def connect(self, calibrate: bool = True) -> None:
        config, self._units = self.config, self._find_units()
        with ExitStack() as undo:
            for camera in self.cameras.values():
                camera.connect()
                undo.callback(camera.disconnect)
            plant = {"emulate": config.emulate, "calibration": config.calibration, "view": config.view}
            robot = armloop.connect(config.arm, config.port, set=config.set, out=config.out, realtime=True, **plant)
            undo.enter_context(robot)
            if config.may_touch:
                robot.may_touch(*config.may_touch)
            state = robot.state
            self._plain = PlainArm(robot.arm, state.q, state.time) if config.tracking == "plain" else None
            self._robot, self._sent, self._refusing, self._exits = robot, self._values(robot), False, undo.pop_all()
        log.info("armloop records to %s.", robot.trial.path)

    def _values(self, robot: ConnectedArm) -> dict[str, float]:
        state = robot.state
        values = self._units.to_lerobot(np.r_[state.q, state.grip][: len(self._keys)])
        return dict(zip(self._keys, values.tolist(), strict=True))

    @check_if_not_connected
    def get_observation(self) -> dict[str, Any]:
        assert self._robot
        return self._values(self._robot) | {key: read() for key, _, _, read in self._images()}

    @check_if_not_connected
    def send_action(self, action: dict[str, Any]) -> dict[str, float]:
        """Follow an action, and return it. One that cannot be meant is named in a warning, and the last one stands."""
        given = {key: float(value) for key, value in action.items() if key.endswith(".pos")}
        for key in given.keys() - self._keys or [next(iter(action), "")] * (not given):
            raise unknown("key of an action", key, self._keys)
        wanted = self._sent | given
        try:
            self._follow(self._units.from_lerobot(checked("The action", list(wanted.values()), None)))
        except armloop.InputError as error:
            if not self._refusing:
                log.warning("Actions are being ignored. In armloop's units: %s", error)
            self._refusing = True
        else:
            self._sent, self._refusing = wanted, False
        return dict(self._sent)

    def _follow(self, x: Array) -> None:
        assert self._robot
        q, closure = np.split(x, [self._arm.n])
        if self._plain:
            q = self._plain.follow(q, self._robot.state.time)
        self._robot.follow(q, grip=closure.clip(0, 1) if len(closure) else None)

    @check_if_not_connected
    def disconnect(self) -> None:
        robot, self._robot = self._robot, None
        with self._exits:
            if robot and self.config.disable_torque_on_disconnect:
                robot.release()
