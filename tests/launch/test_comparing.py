import csv
import json
from pathlib import Path

import numpy as np
import pytest
from made_up_trials import made_up, noise_ticks, sine_ticks
from scipy import stats

from armloop.common.errors import InputError
from armloop.common.tables import read_table
from armloop.launch import compare, export
from armloop.runtime.tick import TORQUE, Intervention
from armloop.trials import trial as trial_module
from armloop.trials.tables import setting_lines


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Short trials then cross the joins between blocks, as long ones do."""
    monkeypatch.setattr(trial_module, "_BLOCK_TICKS", 30)


@pytest.mark.parametrize("rate", [100, 333, 1000])
def test_effort_and_jerk_match_closed_forms_at_any_rate(rate):
    ticks = sine_ticks(rate=rate, seconds=6)
    ticks["q"] = (np.sin(np.pi * ticks["time"]) - np.pi * ticks["time"])[:, None]  # from rest
    ticks["interventions"][10:17] = Intervention.TORQUE
    ticks["interventions"][-9:] = Intervention.STOP
    ticks["work_us"][5] = 900
    figures = compare(made_up("a.mcap", ticks, rate=rate)).trials[0].figures
    assert figures["effort"] == pytest.approx(3 * np.sqrt(2))
    assert figures["jerk"] == pytest.approx(np.pi**3, rel=0.03)
    assert figures["chatter"] == pytest.approx(0, abs=1e-12)
    assert (figures["interventions"], figures["tick_p50_us"], figures["tick_max_us"]) == (7, 20, 900)
    assert (figures["ticks"], figures["error_m"], figures["cost"]) == (len(ticks), 0.001, 1.0)


@pytest.mark.parametrize("rate", [100, 1000])
def test_encoder_steps_are_no_jerk_and_a_buzzing_torque_is_chatter(rate):
    ticks = sine_ticks(rate=rate, seconds=6)
    smooth = compare(made_up("a.mcap", ticks, rate=rate)).trials[0].figures
    step = 2 * np.pi / 4096
    ticks["q"] = step * np.round(ticks["q"] / step)
    ticks["effort"][1:, 0] += 0.5 * (-1) ** np.arange(len(ticks) - 1)
    rough = compare(made_up("b.mcap", ticks, rate=rate)).trials[0].figures
    assert rough["jerk"] == pytest.approx(smooth["jerk"], rel=0.01)
    assert rough["chatter"] == pytest.approx(0.5, rel=0.01)


def test_the_first_difference_is_the_cause_and_not_its_effect():
    ticks = sine_ticks()
    ticks["requested"][3] = np.nan
    one = made_up("a.mcap", ticks)
    assert "identical" in str(compare(one, made_up("short.mcap", ticks[:150])).divergence)
    assert "identical" in str(compare(one, made_up("missed.mcap", np.delete(ticks, 100))).divergence)
    ticks["requested"][77, TORQUE, 1] = 1e-12
    ticks["q"][78:, 0] += 1e-6
    ticks["q"][120:, 1] += np.linspace(0.01, 0.5, len(ticks) - 120)
    result = compare(one, made_up("b.mcap", ticks)).divergence
    first = result.first_difference
    assert result.as_json()["first_difference"] == {
        "tick": 77, "time": first.time, "what": "requested torque", "joint": "elbow", "size": 1e-12,
    }  # fmt: skip
    assert (result.apart.time, result.apart.joint) == (1.2, "elbow")
    assert (result.largest.time, result.largest.size) == (2.0, pytest.approx(0.5))


def test_trials_of_other_rates_lengths_and_joint_orders_are_aligned():
    slow = made_up("slow.mcap", sine_ticks(rate=70, seconds=3), rate=70)
    ticks = sine_ticks(rate=1000)
    result = compare(made_up("fast.mcap", ticks, rate=1000), slow).divergence
    assert (result.same_rate, result.first_difference, result.apart, result.until) == (False, None, None, 2.0)
    ticks["q"][1495:, 0] += 0.1
    result = compare(slow, made_up("late.mcap", ticks, rate=1000, joints=["elbow", "shoulder"])).divergence
    assert (result.apart.time, result.apart.joint) == (1.5, "elbow")
    assert compare(slow, made_up("other.mcap", joints=["wrist"])).divergence is None


def test_seeds_are_grouped_with_students_interval_over_independent_completed_runs():
    costs = [1.0, 2.0, 4.0, 8.0]
    for seed, cost in enumerate(costs):
        made_up(f"runs/mppi/{seed}.mcap", seed=seed, controller={"kind": "mppi", "samples": 9}, metrics={"cost": cost})
        made_up(f"runs/lqr/{seed}.mcap", seed=seed)
    mppi = {"kind": "mppi", "samples": 9}
    made_up("runs/mppi/again.mcap", seed=3, controller=mppi, metrics={"cost": 8.0})
    made_up("runs/mppi/stopped.mcap", seed=9, controller=mppi, outcome="stopped", metrics={"cost": 0.0})
    result = compare("runs")
    assert result.differing == ["controller.kind", "seed"]
    assert [(group.label, len(group.members), group.completed) for group in result.groups] == [
        ("lqr", 4, 4),
        ("mppi", 6, 5),
    ]
    low, high = stats.ttest_1samp(costs, 0).confidence_interval()
    assert result.groups[1].figures["cost"] == pytest.approx({"mean": 3.75, "ci95": (high - low) / 2, "n": 4})
    text = str(result)
    assert "±4.9" in text
    assert "mppi/stopped is stopped: a reason." in text


def test_only_a_real_arm_is_said_to_be_measured_by_its_encoders():
    assert "encoders" in str(compare(made_up("a.mcap", plant="hardware")))
    assert "encoders" not in str(compare(made_up("b.mcap", plant="emulator")))


def test_a_different_policy_clock_or_task_is_pointed_out():
    one = made_up("a.mcap", attachments={"policy": b"1"})
    result = compare(one, made_up("b.mcap", attachments={"policy": b"2"}))
    assert (result.differing, len(result.groups), result.notes) == (["contents.policy"], 2, [])
    result = compare(one, made_up("c.mcap", clock="realtime", task={"kind": "track"}, attachments={"policy": b"1"}))
    assert result.as_json()["settings"] == {"task.kind": ["reach", "track"], "clock": ["lockstep", "realtime"]}
    assert "The clock differs" in str(result)
    assert "one yardstick" in str(result)


def test_every_trial_is_set_against_the_first():
    for index in range(13):
        ticks = sine_ticks()
        ticks["q"][10 * index :, 1] += 0.1 * bool(index)
        made_up(f"runs/{index}.mcap", ticks, seed=index, controller={"kind": "mpc" if index > 6 else "lqr"})
    result = compare("runs")
    first, *others = (row["divergence"] for row in result.as_json()["trials"])
    assert first is None and [each["first_difference"]["tick"] for each in others] == list(range(10, 130, 10))
    assert "mpc: tick 70, measured q of elbow; 0.001 apart at 0.7 s" in str(result)
    text = str(compare(*(f"runs/{index}.mcap" for index in (0, 5, 2))))
    assert "differences from 0" in text and "5: tick 50," in text and "2: tick 20," in text


def test_long_settings_that_shorten_alike_are_still_listed_apart():
    for index, middle in enumerate([1, 2, 2]):
        made_up(f"runs/{index}.mcap", controller={"kind": "lqr", "gains": [0] * 20 + [middle] + [index // 2] * 20})
    comparison = compare("runs")
    assert len(setting_lines(comparison.trials, comparison.differing)[0][1]) == 3


def test_a_folder_is_listed_in_the_order_of_the_numbers_in_its_names():
    names = [f"payload={mass}_seed={seed}" for mass in (0, 0.05, 0.1, 2) for seed in (2, 10)]
    for name in names:
        made_up(f"runs/{name}.mcap", sine_ticks()[:2])
    assert [trial.name for trial in compare("runs").trials] == names


def test_cut_empty_and_non_finite_trials_compare_beside_good_ones():
    whole = made_up("runs/whole.mcap", noise_ticks(200)).path.read_bytes()
    Path("runs/cut.mcap").write_bytes(whole[: len(whole) // 2])
    Path("runs/junk.mcap").write_text("junk")
    Path("runs/flipped.mcap").write_bytes(whole[:9000] + b"????" + whole[9004:])
    made_up("runs/empty.mcap", sine_ticks()[:0], outcome="stopped")
    ticks = sine_ticks()
    ticks["q"][50] = ticks["effort"][60] = np.nan
    made_up("runs/nan.mcap", ticks, metrics={"cost": np.inf, "error_m": None})
    result = compare("runs", html="page.html")
    rows = json.loads(json.dumps(result.as_json(), allow_nan=False))["trials"]
    assert [(row["name"], row["outcome"], row["effort"] is None) for row in rows] == [
        ("cut", "incomplete", False),
        ("empty", "stopped", True),
        ("nan", "completed", True),
        ("whole", "completed", False),
    ]
    assert "junk.mcap is not a trial" in str(result)
    assert "flipped.mcap is damaged" in str(result)
    assert "no ticks" in str(compare("runs/empty.mcap", "runs/whole.mcap").divergence)
    for named in ("runs/junk.mcap", "runs/flipped.mcap"):
        with pytest.raises(InputError, match=named):
            compare(named, "runs/whole.mcap")
    Path("nothing").mkdir()
    with pytest.raises(InputError, match="no trial in nothing"):
        compare("nothing")


def test_names_stay_text_on_the_terminal():
    text = str(compare(made_up("[red]x\x1b[2J.mcap")))
    assert "[red]x\\x1b[2J" in text


def test_no_output_replaces_a_trial():
    content = made_up("a.mcap").path.read_bytes()
    for job in (lambda: compare("a.mcap", html="a.mcap"), lambda: export("a.mcap", "a.mcap")):
        with pytest.raises(InputError, match="never overwritten"):
            job()
    assert Path("a.mcap").read_bytes() == content


def test_an_export_reads_back_exactly():
    ticks = noise_ticks(100, 3, signals={"ball": 3, "temperature": 3})
    assert export(made_up("a.mcap", ticks, joints=["1", "upper, arm", "wrist"]), "a.csv") == 100
    table = read_table("a.csv")
    assert table.values.tobytes() == ticks.tobytes()
    assert table.unit(table.find("time")) == "s"
    for name, values in {
        "q_1": ticks["q"][:, 0],
        "applied_torque_upper, arm": ticks["applied"][:, TORQUE, 1],
        "ball_z": ticks["ball"][:, 2],
        "temperature_wrist": ticks["temperature"][:, 2],
    }.items():
        assert np.array_equal(table.values[:, table.find(name)], values)


def test_an_export_with_a_request_that_is_not_finite_reads_back():
    ticks = sine_ticks()
    ticks["requested"][50] = np.nan, -np.inf
    export(made_up("a.mcap", ticks), "a.csv")
    table = read_table("a.csv")
    assert np.array_equal(table.values[:, table.find("q_elbow")], ticks["q"][:, 1])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_of_an_export_is_a_formula(separator):
    joints = ["=1+1", 'a",=SUM(A1)', "b;@c\t-d\n+e"]
    export(made_up("a.mcap", sine_ticks(3, signals={"=x": 1})[:0], joints=joints), "a.csv")
    with Path("a.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert any("q_=1+1" in cell for cell in cells)
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)
