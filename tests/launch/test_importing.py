"""Another program's log beside a trial."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from armloop import InputError, compare, load_arm, replay, run
from armloop.launch import sweep


def test_a_log_is_compared_by_its_positions_and_claims_nothing_else():
    trial = run("reach", arm="so101", controller="lqr")
    q = trial.q[::4].copy()
    q[len(q) // 2 :, 2] += 0.02
    header = ",".join(["timestamp", *(f"{name}.pos" for name in trial.joints)])
    np.savetxt("theirs.csv", np.column_stack([trial.time[::4] + 50, np.degrees(q)]), delimiter=",", header=header)
    with pytest.raises(InputError, match="radians"):
        compare(trial, "theirs.csv")
    with pytest.raises(InputError, match="--arm"):
        compare("theirs.csv")
    comparison = compare(trial, "theirs.csv", set={"log.unit": "deg"}, html="page.html")
    theirs = comparison.trials[1]
    assert (theirs.path, theirs.reached) == ("theirs.csv", None)
    assert theirs.divergence.largest.joint == "elbow_flex" and theirs.divergence.largest.size == pytest.approx(0.02)
    assert theirs.divergence.apart.time == pytest.approx(trial.time[::4][len(q) // 2])
    assert theirs.figures["jerk"] > comparison.trials[0].figures["jerk"]
    assert {theirs.figures[key] for key in ("effort", "chatter", "interventions", "tick_p50_us", "cost")} == {None}


def write_bag(folder, swing):
    from rosbags import rosbag2
    from rosbags.typesys import Stores, get_typestore

    arm, store, kind = load_arm("so101"), get_typestore(Stores.LATEST), "sensor_msgs/msg/JointState"
    with rosbag2.Writer(Path(folder), version=9) as bag:
        connection = bag.add_connection("/joint_states", kind, typestore=store)
        for tick in range(100):
            stamp = store.types["builtin_interfaces/msg/Time"](100, tick * 10_000_000)
            header, pose = store.types["std_msgs/msg/Header"](stamp, ""), arm.home + swing * np.sin(tick / 63) ** 2
            message = store.types[kind](header, list(arm.joints), pose, np.empty(0), np.empty(0))
            bag.write(connection, tick, store.serialize_cdr(message, kind))


BAG = {"arm": "so101", "controller": "lqr", "set": {"task.waypoints": "bag", "task.log.topic": "/joint_states"}}


def test_a_trial_holds_a_bags_folder_and_takes_its_topic_for_no_path():
    write_bag("bag", 0.2)
    trial = run("track", **BAG)
    shutil.rmtree("bag")
    assert trial.launch["task"]["waypoints"] == "bag" and replay(trial).identical


@pytest.mark.slow
def test_a_sweep_is_run_again_for_a_bag_that_has_changed():
    for swing in 0.2, 0.1:
        write_bag("bag", swing)
        result = sweep("track", out="sweep", **BAG)
        assert not result.resumed and np.ptp(result.trials[0].q[:, 0]) == pytest.approx(swing, abs=0.02)
        shutil.rmtree("bag")
