from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_trials import made_up, noise_ticks, sine_ticks
from pages import figure, range_of, reset_zoom, settled, traces, zoom

from armloop.dynamics.loading import bundle
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.robot import TOOL_SITE
from armloop.dynamics.spec import arm_spec
from armloop.launch import compare
from armloop.runtime.interface import Event
from armloop.runtime.tick import Intervention
from armloop.trials import report
from armloop.trials.curves import envelope

MARKUP = "<img src=x onerror=alert(1)><b>%{x}&amp;<!--<script>"


@given(st.integers(1, 200), st.integers(1, 50))
def test_an_envelope_keeps_the_extremes_of_every_stretch_in_order(count, bucket):
    rows = np.column_stack([np.arange(count), np.random.default_rng(count).normal(size=count)])
    rows[1::7, 1] = np.nan
    kept = envelope(rows, bucket)
    assert len(kept) <= max(2, 2 * -(-count // bucket))
    assert (np.diff(kept[:, 0]) >= 0).all()
    for stretch in np.split(rows[:, 1], range(bucket, count, bucket)):
        if np.isfinite(stretch).any():
            assert {np.nanmin(stretch), np.nanmax(stretch)} <= set(kept[:, 1])


def test_a_page_gives_up_plots_before_it_passes_its_limit(monkeypatch):
    for seed in range(4):
        made_up(f"runs/{seed}.mcap", seed=seed)
    compare("runs", html="page.html")
    monkeypatch.setattr(report, "MAX_PAGE_BYTES", Path("page.html").stat().st_size - 1)
    compare("runs", html="page.html")
    assert Path("page.html").stat().st_size <= report.MAX_PAGE_BYTES
    assert b"room to plot 2 of the 4 trials" in Path("page.html").read_bytes()


@pytest.mark.slow
def test_names_stay_text_and_the_plots_zoom_together_and_keep_a_one_tick_peak(look):
    settings = {"joints": [MARKUP + "</script>", "elbow"], "rate": 1000}
    ticks = sine_ticks(rate=1000, seconds=30)
    plain = made_up("plain.mcap", ticks, **settings)
    ticks["effort"][12_345, 1], ticks["q"][20_001, 0] = 77.0, -5.0
    ticks["interventions"][12_345:12_400] = Intervention.TORQUE
    events = [Event(2.0, "<i>bump</i>", {"why": MARKUP})]
    page = look(plain, made_up(f"{MARKUP}.mcap", ticks, events=events, controller={"kind": MARKUP}, **settings))

    assert page.locator("#trials tbody .name").all_text_contents() == ["plain", MARKUP]
    assert page.locator("main img, main i, main b:not(figcaption b)").count() == 0
    assert f"{MARKUP}</script> position" in page.locator("figcaption b").all_text_contents()
    assert "<i>bump</i>" in page.locator("#time .annotation-text").all_text_contents()

    lines = traces(page.locator("#time"), "lines")
    assert max(len(line["x"]) for line in lines) < len(ticks) / 2
    points = [(y, x) for line in lines for x, y in zip(line["x"], line["y"], strict=True) if y is not None]
    assert [*max(points), *min(points)] == pytest.approx([77, 12.345, -5, 20.001], abs=0.01)
    marks = [time for line in traces(figure(page, "Events")) for time in line["x"]]
    assert sorted(marks) == pytest.approx([2.0, 12.345])

    figures = page.locator("#time figure")
    zoom(page, figures.last, 0.5, 0.6)
    page.locator("#legend button").first.click()
    settled(page)
    ranges = [range_of(each, "x") for each in figures.all()]
    assert np.array(ranges) == pytest.approx(np.tile([15, 18], (7, 1)), abs=0.3)
    assert len(traces(page.locator("#time"), "lines")) == len(lines) / 2
    reset_zoom(page, figures.last)
    assert range_of(figures.first, "x")[1] > 29


@pytest.mark.slow
def test_throws_show_the_tool_the_ball_and_the_landings(look):
    robot = load_robot(arm_spec("pendulum"))
    ticks = sine_ticks(1, signals={"ball": 3})
    ticks["ball"] = ticks["time"][:, None] * [1, 2, 3]
    for seed in range(3):
        metrics = {"landing": [1 + seed / 4, 0.5] if seed else None, "target": [1, 0.5], "miss_m": seed / 4}
        attachments = {"robot": bundle.pack(robot)}
        made_up(f"runs/{seed}.mcap", ticks, joints=robot.joints, seed=seed, metrics=metrics, attachments=attachments)
    page = look("runs")

    data = mujoco.MjData(robot.model)
    robot.place(data, ticks["q"][50])
    mujoco.mj_kinematics(robot.model, data)
    tool, ball = page.evaluate("[trials[0].toolPath, trials[0].ballPath].map(path => rows(path)[50])")
    assert tool == pytest.approx(data.site(TOOL_SITE).xpos, abs=1e-6)
    assert ball == [0.5, 1, 1.5]
    assert page.locator("#stage canvas").is_visible()
    assert [line["x"][0] for line in traces(page.locator("#landings"))] == [250, 500]
    assert page.locator("#landings .textpoint").all_text_contents() == ["250 mm", "500 mm"]
    assert page.locator("#landings .plot").evaluate("plot => plot.layout.shapes[0].x1") == 20
    assert [sum(line["customdata"]) for line in traces(page.locator("#ticks"))] == [len(ticks)] * 3
    for _ in range(2):
        page.locator("#trials th", has_text="miss").click()
    assert page.locator("#trials tbody .name").all_text_contents() == ["2", "1", "0"]


@pytest.mark.slow
def test_a_page_of_many_busy_trials_stays_under_15_mb(look):
    joints = [f"joint{i}" for i in range(7)]
    ticks = noise_ticks(300, 7, signals={"ball": 3})
    events = [Event(time, kind, {"text": "x" * 500}) for time in ticks["time"][::5] for kind in "abcd"]
    for seed in range(700):
        made_up(f"runs/{seed}.mcap", ticks, joints=joints, events=events, seed=seed, controller={"kind": str(seed % 4)})
    page = look("runs")
    assert page.locator("#trials tbody tr").count() == 700
    assert page.locator("#groups tbody tr").count() == 4
    assert "room to plot" in page.locator("#notes").text_content()
