import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_trials import made_up, noise_ticks, sine_ticks
from playwright.sync_api import sync_playwright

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


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def look(browser):
    """Opens the page of some trials offline. No error, dialog or request may come of it."""
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 1600})
    page.set_default_timeout(120_000)
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))

    def look(*trials):
        compare(*trials, html="page.html")
        assert Path("page.html").stat().st_size < 15_000_000
        page.goto(Path("page.html").absolute().as_uri())
        settled(page)
        return page

    yield look
    page.close()
    assert trouble == []


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")


def traces(page, plot):
    return page.evaluate("id => document.getElementById(id).data", plot)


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

    assert page.locator("#trials tbody td:first-child").all_text_contents() == ["plain", MARKUP]
    assert page.locator("main img, main b, main i").count() == 0
    assert f"{MARKUP}</script> position" in page.locator("#time .annotation-text").all_text_contents()
    assert "<i>bump</i>" in page.locator("#time .ytick").all_text_contents()

    lines = [line for line in traces(page, "time") if line["mode"] == "lines"]
    assert max(len(line["x"]) for line in lines) < len(ticks) / 2
    points = [(y, x) for line in lines for x, y in zip(line["x"], line["y"], strict=True) if y is not None]
    assert [*max(points), *min(points)] == pytest.approx([77, 12.345, -5, 20.001], abs=0.01)
    marks = [line["x"][0] for line in traces(page, "time") if line["mode"] == "markers"]
    assert sorted(marks) == pytest.approx([2.0, 12.345])

    area = page.locator("#time .nsewdrag").last.bounding_box()
    page.mouse.move(area["x"] + 0.5 * area["width"], area["y"] + 40)
    page.mouse.down()
    page.mouse.move(area["x"] + 0.6 * area["width"], area["y"] + 40, steps=2)
    page.mouse.up()
    page.wait_for_function("document.getElementById('time').layout.xaxis.range[0] > 10")
    page.locator("#legend button").first.click()
    settled(page)
    layout = page.evaluate("document.getElementById('time').layout")
    ranges = [axis["range"] for name, axis in layout.items() if name.startswith("xaxis")]
    assert np.array(ranges) == pytest.approx(np.tile([15, 18], (7, 1)), abs=0.3)
    assert sum(line["mode"] == "lines" for line in traces(page, "time")) == len(lines) / 2
    page.locator("#time .nsewdrag").last.dblclick(force=True)
    page.wait_for_function("document.getElementById('time').layout.xaxis.range[1] > 29")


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
    tool, _, _, ball, *_ = traces(page, "paths")
    assert [tool[axis][50] for axis in "xyz"] == pytest.approx(data.site(TOOL_SITE).xpos, abs=1e-6)
    assert [ball[axis][50] for axis in "xyz"] == [0.5, 1, 1.5]
    assert page.locator("#paths canvas").count() > 0
    assert [line["x"][0] for line in traces(page, "landings")] == [1.25, 1.5, 1]
    assert [sum(line["customdata"]) for line in traces(page, "ticks")] == [len(ticks)] * 3
    for _ in range(2):
        page.locator("#trials th", has_text="miss").click()
    assert page.locator("#trials tbody td:first-child").all_text_contents() == ["2", "1", "0"]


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
