"""Paths as other programs and real arms record them give the motion of the clean path."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pytest

from armloop import InputError, load_arm, replay, run
from armloop.common.log_spec import LogSpec, is_log
from armloop.common.tables import read_table
from armloop.launch import identify
from armloop.tasks.waypoints import Waypoints

JOINTS = "shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"
TIMES = np.arange(101) / 50
POSES = np.array([0, -0.5, 0.4, 0.7, 0]) + np.outer(1 - np.cos(np.pi * TIMES / 2), [0.15, 0.1, -0.1, 0.05, 0.3])


@pytest.fixture(scope="module")
def so101():
    return load_arm("so101")


def save(header, *columns, separator=",", name="path.csv"):
    np.savetxt(name, np.column_stack(columns), delimiter=separator, header=separator.join(header), comments="")
    return name


def followed(path, arm, **spec):
    waypoints = Waypoints(str(path), arm, LogSpec(**spec))
    assert waypoints.span(None) == pytest.approx(2.0)
    return waypoints.at(TIMES, 2.0)


@pytest.mark.parametrize(
    ("clock", "pattern"),
    [
        ("time", "position_{0}"),
        ("timestamp", "{0}.pos"),
        ("__time", "/robot/joint_states/{0}/position"),
        ("timestamp", "actual_q_{1}"),
    ],
)
def test_the_usual_headers(so101, clock, pattern):
    path = save([clock, *(pattern.format(name, j) for j, name in enumerate(JOINTS))], TIMES + 1.7e9, POSES)
    assert followed(path, so101) == pytest.approx(POSES, abs=1e-5)


def test_a_mapping_names_other_headers(so101):
    path = save(["tick", "A", "B", "C", "D", "E"], 1000 * TIMES, np.degrees(POSES))
    with pytest.raises(InputError, match=r"log\.columns"):
        followed(path, so101)
    columns = {"time": "tick [ms]", **dict(zip(JOINTS, "ABCDE", strict=True))}
    assert followed(path, so101, columns=columns, unit="deg") == pytest.approx(POSES, abs=1e-5)


def test_identify_takes_the_same_mapping(monkeypatch):
    def fit(predictor, recordings, *_):
        assert recordings[0].q[:, 0] == pytest.approx(POSES[:, 0]) and recordings[0].time == pytest.approx(TIMES)
        raise NotImplementedError

    monkeypatch.setattr("armloop.calibration.identification.fitting.fit", fit)
    path = save(["tick", "A", "B"], 1000 * TIMES, np.degrees(POSES[:, 0]), TIMES)
    with pytest.raises(InputError, match=r"log\.columns"):
        identify(path, arm="pendulum")
    with pytest.raises(NotImplementedError):
        identify(path, arm="pendulum", set=["log.columns={time: 'tick [ms]', pivot: A, torque: B}", "log.unit=deg"])


def test_plotjugglers_poses(so101):
    names = [f"/tool/pose/{name}" for name in ("position/x", "position/y", "position/z")]
    names += [f"/tool/pose/orientation/{part}" for part in "xyzw"]
    path = save(["__time", *names], [0, 1, 2], [[0.2, 0, 0.1, 0, 0.6, 0, 0.8]] * 3)
    Path(path).write_text(Path(path).read_text().replace("\n2.0", "\n1.5,,,,,,,\n2.0"))
    assert followed(path, so101)[50] == pytest.approx([0.2, 0, 0.1, 0.8, 0, 0.6, 0])


def test_plotjugglers_rows_take_turns_between_topics(so101):
    lines = ["__time,/imu/x," + ",".join(f"/joint_states/{name}/position" for name in JOINTS)]
    for time, pose in zip(TIMES, POSES, strict=True):
        lines += [f"{time - 0.001},9.8,,,,,", f"{time},," + ",".join(map(str, pose))]
    Path("path.csv").write_text("\n".join(lines))
    assert followed("path.csv", so101) == pytest.approx(POSES, abs=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_ros_bag(so101, version):
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_typestore

    store, kind = get_typestore(Stores.ROS1_NOETIC if version == 1 else Stores.LATEST), "sensor_msgs/msg/JointState"
    with rosbag1.Writer(Path("run.bag")) if version == 1 else rosbag2.Writer(Path("run"), version=9) as bag:
        connection = bag.add_connection("/joint_states", kind, typestore=store)
        for time, pose in zip(TIMES + 100, POSES, strict=True):
            stamp = store.types["builtin_interfaces/msg/Time"](int(time), round(time % 1 * 1e9))
            header = store.types["std_msgs/msg/Header"](*[0] * (version == 1), stamp, "")
            message = store.types[kind](header, list(JOINTS[::-1]), pose[::-1].copy(), np.empty(0), np.empty(0))
            data = (store.serialize_ros1 if version == 1 else store.serialize_cdr)(message, kind)
            bag.write(connection, round(1e9 * time) + 5_000_000, data)
    path = "run.bag" if version == 1 else next(Path("run").glob("*.db3"))
    assert followed(path, so101) == pytest.approx(POSES, abs=1e-5)
    assert is_log(Path("run.bag" if version == 1 else "run")) and not is_log(Path.cwd())
    if version == 2:  # by its folder too
        assert followed("run", so101) == pytest.approx(POSES, abs=1e-5)
    with pytest.raises(InputError, match="/joint_states"):
        followed(path, so101, topic="/joint_state")


def test_a_lerobot_episode(so101):
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path("set/data/chunk-000").mkdir(parents=True)
    Path("set/meta").mkdir()
    names = ["gripper.pos", *(f"{name}.pos" for name in JOINTS)]
    Path("set/meta/info.json").write_text(json.dumps({"features": {"observation.state": {"names": names}}}))
    state = np.column_stack([100 - 50 * TIMES, np.degrees(POSES)])
    columns = {"timestamp": np.tile(TIMES, 2), "episode_index": np.repeat([0, 1], len(TIMES))}
    path = "set/data/chunk-000/file-000.parquet"
    pq.write_table(pa.table(columns | {"observation.state": [*(0 * state), *state]}), path)
    with pytest.raises(InputError, match=r"0, 1.*log\.episode"):
        followed(path, so101)
    with pytest.raises(InputError, match=r"log\.unit"):
        followed(path, so101, episode=1)
    assert followed(path, so101, episode=1, unit="deg") == pytest.approx(POSES, abs=1e-5)
    assert Waypoints(path, so101, LogSpec(episode=1, unit="deg")).closures == pytest.approx(TIMES / 2)


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap", "a.parquet"])
def test_a_damaged_log_gets_one_message(so101, name):
    Path(name).write_text("time,x,y,z")
    with pytest.raises(InputError, match="does not open"):
        Waypoints(name, so101)


@pytest.mark.parametrize(
    "times", [("0:00:00", "0:00:30"), ("00:00.0", "00:30.0"), ("2026-03-01 23:59:45", "2026-03-02T00:00:15")]
)
def test_clock_times_are_times(so101, times):
    Path("path.csv").write_text("time,x,y,z\n{},.25,0,.15\n{},.25,.05,.15\n".format(*times))
    assert Waypoints("path.csv", so101).span(None) == 30


@pytest.mark.parametrize("header", ["time,x,y,z\n", ""])
def test_times_that_cannot_be_read_are_not_dropped(so101, header):
    Path("path.csv").write_text(f"{header}0:00,.25,0,.15\n0:30,.25,.05,.15\n")
    with pytest.raises(InputError, match="h:mm:ss"):
        Waypoints("path.csv", so101)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
def test_excels_encodings_and_switches(encoding):
    Path("a.csv").write_bytes("Größe [°];enabled\r\n1,5;TRUE\r\n2;False\r\n".encode(encoding))
    table = read_table("a.csv")
    assert table.columns == ("Größe [°]", "enabled") and table.values.tolist() == [[1.5, 1], [2, 0]]


def test_noise_repeats_and_wraps_are_taken_out(so101):
    noisy = (POSES + np.random.default_rng(0).normal(0, 0.002, POSES.shape)) % (2 * np.pi)
    rows = np.sort(np.r_[:101, 10:90:7])
    poses = followed(save(["time", *JOINTS], TIMES[rows], noisy[rows]), so101)
    assert np.abs(poses - POSES).max() < 0.004
    assert np.diff(poses - POSES, 2, axis=0).std() < 0.2 * np.diff(np.unwrap(noisy, axis=0), 2, axis=0).std()


def test_one_bad_reading_is_skipped(so101):
    poses = POSES.copy()
    poses[40, 2] += 0.3
    assert followed(save(["time", *JOINTS], TIMES, poses), so101) == pytest.approx(POSES, abs=1e-3)


def test_a_noisy_orientation_is_smoothed(so101):
    pitch = TIMES / 2 + np.random.default_rng(3).normal(0, 0.008, len(TIMES))
    path = save(["time", "x", "y", "z", "roll", "yaw", "pitch"], TIMES, [[0.2, 0, 0.1, 0, 0]] * len(TIMES), pitch)
    assert np.std(2 * np.arcsin(followed(path, so101)[:, 5]) - TIMES / 2) < 0.004


def test_a_whole_turn_that_was_typed_is_kept():
    path = save(["time", "pivot"], [0, 2], [0, 2 * np.pi])
    assert followed(path, load_arm("pendulum"))[-1] == pytest.approx(2 * np.pi)


def test_a_pose_a_hair_past_a_limit_is_followed_just_inside(so101):
    ends = POSES[[0, -1]].copy()
    ends[1, 4] = so101.limits.high[4] + 0.002
    assert 0 < so101.limits.high[4] - followed(save(["time", *JOINTS], [0, 2], ends), so101)[-1, 4] < 0.01
    ends[1, 4] += 0.3
    with pytest.raises(InputError, match="Move it"):
        followed(save(["time", *JOINTS], [0, 2], ends), so101)


def test_a_gripper_column_that_could_mean_two_things_is_refused(so101):
    with pytest.raises(InputError, match="Name it grip, or q_gripper"):
        followed(save(["time", *JOINTS, "gripper"], TIMES, POSES, TIMES / 4), so101)
    path = save(["time", *JOINTS, "q_gripper"], TIMES, POSES, 0.7 - 0.4 * TIMES)
    assert Waypoints(path, so101).closures == pytest.approx(TIMES / 2)


@pytest.mark.slow
def test_the_gripper_follows_its_column_through_the_emulator():
    path = save(["time", *JOINTS, "grip"], TIMES, POSES, TIMES > 1)
    settings = {"task.waypoints": path, "emulator.clock": "stepped"}
    trial = run("track", arm="so101", controller="lqr", emulate=True, set=settings)
    closure = trial.signals["gripper"][:, 0]
    assert trial.metrics["reached"] and closure[:90].max() < 0.1 and closure[-1] > 0.9 and replay(trial).identical


@pytest.mark.slow
@pytest.mark.parametrize("as_quaternion", [False, True])
def test_a_pose_path_on_the_panda(shared, as_quaternion):
    arm, times = load_arm(shared / "models/panda/panda.yaml"), [0, 2, 4]
    points, angles = [[0.5, 0, 0.4], [0.5, 0.15, 0.35], [0.4, 0.2, 0.45]], [[3.1, 0, 0], [-3, -0.5, 0.4], [3, -0.9, 1]]
    quaternions = np.zeros((3, 4))
    for quaternion, each in zip(quaternions, angles, strict=True):
        mujoco.mju_euler2Quat(quaternion, np.array(each, float), "XYZ")
    turns = (
        (["qx", "qy", "qz", "qw"], np.roll(quaternions, -1, 1)) if as_quaternion else (["roll", "pitch", "yaw"], angles)
    )
    path = save(["time", "x", "y", "z", *turns[0]], times, points, turns[1])
    trial = run("track", arm=arm, set={"task.waypoints": path, "world.mass_scale": 1.05})
    assert trial.metrics["reached"] and trial.metrics["max_error_m"] < 1e-3 and trial.metrics["max_error_rad"] < 0.01
    wanted = np.zeros(9)
    mujoco.mju_quat2Mat(wanted, quaternions[-1])
    assert arm.tool_rotation(trial.q[-1]).ravel() == pytest.approx(wanted, abs=0.01)


@pytest.mark.slow
def test_an_orientation_that_the_arm_cannot_take_is_not_reached():
    path = save(["x", "y", "z", "roll", "pitch", "yaw"], [[0.25, 0, 0.15, 0, 0, 1.5], [0.25, 0.02, 0.15, 0, 0, 1.5]])
    assert not run("track", arm="openmanipulator", controller="lqr", set={"task.waypoints": path}).metrics["reached"]
