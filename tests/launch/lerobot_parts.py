"""Runs in LeRobot's Python. Imported, it gives LeRobot a camera that needs no device.

As a script, `policy` loads the dataset in `dataset/`, reports on it, and saves an untrained policy for it; and
`read PORT` reports what LeRobot's own follower and the plug-in read on one arm, in both of LeRobot's units.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lerobot.cameras import Camera, CameraConfig


@CameraConfig.register_subclass("grey")
@dataclass
class GreyCameraConfig(CameraConfig):
    pass


class GreyCamera(Camera):
    is_connected = False
    find_cameras = staticmethod(list)

    def connect(self, warmup=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def read(self, *_, **__):
        return np.full((self.height, self.width, 3), 102, np.uint8)

    async_read = read_latest = read


def policy():
    from lerobot.datasets import LeRobotDataset
    from lerobot.policies import make_policy, make_pre_post_processors
    from lerobot.policies.act.configuration_act import ACTConfig

    dataset = LeRobotDataset("test/episode", root="dataset", video_backend="pyav")
    small = {"dim_model": 16, "n_heads": 2, "dim_feedforward": 16, "n_encoder_layers": 1, "use_vae": False}
    config = ACTConfig(device="cpu", pretrained_backbone_weights=None, chunk_size=30, n_action_steps=30, **small)
    made = make_policy(config, ds_meta=dataset.meta)
    for part in (made, *make_pre_post_processors(config, dataset_stats=dataset.meta.stats)):
        part.save_pretrained("policy")
    last = dataset[len(dataset) - 1]
    return {
        "frames": len(dataset),
        "robot_type": dataset.meta.robot_type,
        "names": dataset.features["action"]["names"],
        "image": [*last["observation.images.front"].shape, float(last["observation.images.front"].mean())],
        **{key: last[key].tolist() for key in ("action", "observation.state")},
    }


def read(port):
    from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
    from lerobot_robot_armloop import ArmloopRobot, ArmloopRobotConfig

    pairs = []
    for degrees in (True, False):
        common = {"port": port, "id": "follower", "calibration_dir": Path(), "use_degrees": degrees}
        with ArmloopRobot(ArmloopRobotConfig(calibration=Path("follower.yaml"), **common)) as robot:
            ours = robot.get_observation()
            assert robot.send_action({"elbow_flex.pos": np.nan}) == robot.send_action({"elbow_flex.pos": 900})
        own = SO101Follower(SO101FollowerConfig(**common))
        own.bus.default_timeout = 2000  # ms: the emulator may share a busy core
        own.bus.connect()
        pairs.append([ours, own.get_observation()])
        own.bus.disconnect(False)
    return pairs


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
