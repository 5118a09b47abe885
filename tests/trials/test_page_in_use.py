"""What a person does with the report: zoom, hover, play, save, print, and read it on a phone."""

import itertools
import re
import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
from made_up_trials import made_up, sine_ticks
from pages import figure, hover, point_in, range_of, reset_zoom, settled, traces, zoom
from PIL import Image

from armloop import load_arm
from armloop.dynamics.loading import bundle
from armloop.launch import compare
from armloop.runtime.interface import Event
from armloop.runtime.tick import Q

pytestmark = pytest.mark.slow
TARGET = [0.0, 0.0, 0.1]


def swing(path, size=1.0, edit=None, signals=None, **more):
    """A pendulum that follows size × sin(pi t) for 2 s, and is commanded 0.1 rad further."""
    robot, ticks = load_arm("pendulum").robot, sine_ticks(1, signals=signals)
    ticks["q"] *= size
    ticks["applied"][:, Q], ticks["torque"] = ticks["q"] + 0.1, 2.5
    if edit:
        edit(ticks)
    more = {"metrics": {"target": TARGET}, "arm": {"model": "pendulum.xml"}} | more
    return made_up(path, ticks, joints=robot.joints, attachments={"robot": bundle.pack(robot)}, **more)


def test_heights_fit_what_is_shown_after_any_zooming_and_hiding(look):
    page = look(swing("small.mcap", 0.1), swing("large.mcap", 2.0))
    error, position = figure(page, "Error"), figure(page, "position")
    zoom(page, position, 0.2, 0.3)
    assert range_of(error, "x") == pytest.approx([0.4, 0.6], abs=0.02)
    assert range_of(position, "y") == pytest.approx([0.1, 2.1], abs=0.15)
    reset_zoom(page, position)
    page.select_option("#scale", "log")
    settled(page)
    values = np.log10([y for line in traces(error, "lines") for y in line["y"] if y])
    assert range_of(error, "y") == pytest.approx([values.min(), values.max()], abs=0.07 * np.ptp(values))

    page.locator("#legend button", has_text="large").click()
    zoom(page, position, 0.2, 0.3)
    reset_zoom(page, position)
    assert range_of(position, "y") == pytest.approx([-0.1, 0.2], abs=0.03)
    page.locator("#legend button", has_text="large").click()
    settled(page)
    assert range_of(position, "y") == pytest.approx([-2.0, 2.1], abs=0.3)


def test_one_hover_gives_every_trial_with_its_command_and_equal_curves_can_be_told_apart(look):
    for index in range(12):
        swing(f"runs/{index}.mcap", controller={"kind": f"c{index}"})
    page = look("runs")
    rows = hover(page, figure(page, "position"), 0.25).splitlines()[1:]
    assert len(rows) == 12
    for row in rows:
        measured, commanded = re.search(r": (\S+) rad measured, (\S+) rad commanded", row).groups()
        assert [float(measured), float(commanded)] == pytest.approx([1.0, 1.1], abs=0.01)
    assert "2.5 N m measured, 3 N m commanded" in hover(page, figure(page, "torque"), 0.5)
    symbols = traces(figure(page, "position"), "markers")
    assert len({each["marker"]["color"] for each in symbols}) == 12
    assert len({each["x"][0] for each in symbols}) == 12


def test_true_poses_and_lost_readings_are_told_from_measurements(look):
    def falls_unseen(ticks):
        ticks["true_q"], ticks["external_force"] = ticks["q"] + 0.2, [3, 0, 4]
        ticks["age"][100:150], ticks["q"][100:150] = 0.01, ticks["q"][99]

    trial = swing("a.mcap", edit=falls_unseen, signals={"true_q": 1, "external_force": 3}, plant="emulator")
    page, arm = look(trial), load_arm("pendulum")
    assert "true pose" in page.locator("#notes").inner_text()
    assert "true; dotted, by the encoders" in figure(page, "Error").locator("figcaption").inner_text()
    true, by_encoders = (line["y"][50] for line in traces(figure(page, "Error"), "lines"))
    distances = [1000 * np.linalg.norm(arm.tool_position([q]) - TARGET) for q in (1.2, 1.0)]
    assert [true, by_encoders] == pytest.approx(distances, rel=1e-4)
    measured = traces(figure(page, "position"), "lines")[0]["y"]
    assert [index for index, value in enumerate(measured[:-1]) if value is None] == list(range(100, 150))
    assert "no reading" in hover(page, figure(page, "position"), 0.6)
    assert "lost reading at 1 s: pivot" in hover(page, figure(page, "Events"), 0.5)
    assert "5 N" in hover(page, figure(page, "External force"), 0.5)
    assert compare(trial, swing("b.mcap")).divergence.apart is None


def test_a_stop_leads_the_page_and_events_and_calls_are_in_words(look):
    reason = "Joint 'pivot' is blocked."
    events = [
        Event(0.0, "input", {"tick": 0, "call": "move_to", "arguments": {"position": [0.1, 0, 0.2], "from": [0, 0]}}),
        Event(0.5, "collision", {"between": ["rod", "floor"]}),
        Event(1.0, "input", {"tick": 100, "call": "move_line", "arguments": {"speed": 0.5}}),
        Event(1.5, "stop", {"tick": 150, "reason": reason, "outside": False}),
    ]
    page = look(swing("a.mcap", events=events, outcome="stopped"))
    assert page.locator("#purpose").inner_text() == "pendulum reaches for (0, 0, 0.1) m, in MuJoCo."
    assert f"a stopped at 1.500 s. {reason}" in page.locator("#stops").inner_text()
    marks = page.locator("#panels .plot").evaluate_all("plots => plots.map(plot => plot.layout.shapes[0].x0)")
    assert marks == [1.5] * 6 and page.locator("figure.blamed").count() == 3
    assert hover(page, figure(page, "Events"), 0.25).endswith("collision at 0.5 s: rod touches floor")
    assert figure(page, "Calls").locator(".bartext").all_text_contents() == ["move_to", "move_line"]
    assert hover(page, figure(page, "Calls"), 0.2).endswith("move_to(position (0.1, 0, 0.2))")


def test_the_arm_is_drawn_where_mujoco_has_it_and_moves_with_the_cursor(look):
    page, robot = look(swing("a.mcap"), swing("b.mcap", -1.0)), load_arm("pendulum").robot
    picture = page.locator("#stage canvas").screenshot()
    page.locator("#slider").fill("0.5")
    assert page.locator("#stage canvas").screenshot() != picture
    for title in ("Error", "speed"):
        cursor = figure(page, title).locator(".cursor").bounding_box()
        assert cursor["x"] == pytest.approx(point_in(figure(page, title), 0.25)[0], abs=1.5)
    shapes = page.evaluate(
        "animated.map(({ animation: a }) => a.shapes.filter(s => s.role === 'arm').map(s => placed(a, s, now)))"
    )
    data = mujoco.MjData(robot.model)
    for q, outlines in zip((1.0, -1.0), shapes, strict=True):
        robot.place(data, np.array([q]))
        mujoco.mj_kinematics(robot.model, data)
        middles = [(np.max(points, axis=0) + np.min(points, axis=0)) / 2 for points in outlines]
        assert middles and all(np.linalg.norm(data.geom_xpos - each, axis=1).min() < 0.005 for each in middles)
    page.locator("#play").click()
    page.wait_for_function("document.getElementById('clock').value === '2.000 s'")


def test_a_sweep_is_plotted_against_its_setting_and_sorts_from_the_keyboard(look):
    for payload in (2, 0, 1):
        for seed in (0, 1):
            error = 0.001 * (payload + seed)
            made_up(f"runs/{seed}-{payload}.mcap", seed=seed, world={"payload": payload}, metrics={"error_m": error})
    page = look("runs")
    (means,) = traces(page.locator("#sweep"), "lines")
    assert (means["x"], means["y"]) == ([0, 1, 2], pytest.approx([0.5, 1.5, 2.5]))
    page.locator("#trials th button", has_text="error").focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    assert page.locator("#trials tbody .name").first.inner_text() == "1-2"


def test_one_plot_is_saved_with_its_legend_as_svg_and_at_print_size(look):
    page = look(swing("first.mcap"), swing("second.mcap", 0.5), color_scheme="dark")
    for kind in ("SVG", "PNG"):
        with page.expect_download() as download:
            figure(page, "position").get_by_text(kind).click()
        download.value.save_as(f"plot.{kind}")
    drawing = Path("plot.SVG").read_text()
    assert re.findall(r'class="legendtext".*?>(.*?)<', drawing) == ["first", "second"]
    assert "pivot position, rad" in drawing and "dotted, commanded" in drawing and "speed" not in drawing
    with Image.open("plot.PNG") as picture:
        assert picture.width == pytest.approx(180 / 25.4 * 300, abs=5)
        assert picture.convert("RGB").getpixel((2, 2)) == (255, 255, 255)


def test_on_a_phone_nothing_overlaps_a_cut_table_says_so_and_a_swipe_scrolls(look):
    page = look(swing("a.mcap"), swing("b.mcap", 0.5), width=390, height=700, is_mobile=True, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    boxes = [each.bounding_box() for each in page.locator("#panels figure").all()]
    assert all(above["y"] + above["height"] <= below["y"] for above, below in itertools.pairwise(boxes))
    assert "scroll" in page.evaluate("getComputedStyle(document.querySelector('#trials h2'), '::after').content")
    touch = page.context.new_cdp_session(page)
    for plot in (figure(page, "speed"), page.locator("#ticks figure")):
        plot.evaluate("plot => plot.scrollIntoView({ block: 'center' })")
        (x, y), before = point_in(plot, 0.5), page.evaluate("scrollY")
        for kind, way in [("touchStart", 0), *(("touchMove", way) for way in range(20, 120, 20))]:
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y + way}]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"scrollY < {before - 40}")


def test_on_paper_all_fits_and_the_arm_is_there(look):
    page = look(swing("a rather long name for a trial.mcap", clock="realtime"), swing("b.mcap", 0.5), width=1900)
    page.evaluate(
        """addEventListener('beforeprint', () => {
            const parts = [...document.querySelectorAll('td, .main-svg, canvas')].map(p => p.getBoundingClientRect());
            const pixels = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
            window.printed = [Math.max(...parts.map(box => box.right)) - document.body.getBoundingClientRect().left,
                pixels.filter((value, i) => i % 4 === 3 && value === 255).length];
        })"""
    )
    page.pdf(format="A4")
    width, solid_pixels = page.evaluate("printed")
    assert width <= (210 - 2 * 12) / 25.4 * 96 and solid_pixels > 1000


def test_a_notebook_shows_the_page_in_a_frame(browser):
    page = browser.new_page(offline=True)
    page.set_content(compare(swing("a.mcap"), swing("b.mcap", 0.5))._repr_html_())
    page.frame_locator("iframe").locator("body[aria-busy=false] #panels .main-svg").first.wait_for(timeout=120_000)
    page.close()


def test_firefox_draws_zooms_and_hovers():
    marionette = pytest.importorskip("marionette_driver.marionette")
    from marionette_driver import Wait

    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    compare(swing("a.mcap"), swing("b.mcap", 0.5), html="page.html")
    firefox = marionette.Marionette(bin=program, headless=True, port=0, gecko_log="gecko.log")

    def once_drawn(expression):
        Wait(firefox, 120).until(lambda _: firefox.execute_script("return document.body.ariaBusy") == "false")
        return firefox.execute_script(f"return {expression}", sandbox=None)

    try:
        firefox.start_session()
        firefox.set_window_rect(width=1200, height=1400)
        firefox.navigate(Path("page.html").absolute().as_uri())
        assert once_drawn("document.querySelectorAll('#panels .js-line').length") == 12
        area = firefox.find_elements("css selector", "#panels .area")[1]
        firefox.execute_script("arguments[0].scrollIntoView({ block: 'center' })", [area])
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, origin=area).pointer_down().pointer_move(40, 0, origin=area).pointer_up().perform()
        ranges = once_drawn("[...document.querySelectorAll('#panels .plot')].map(plot => plot.layout.xaxis.range)")
        assert ranges == [ranges[0]] * 4 and 0.5 < ranges[0][0] < ranges[0][1] < 1.5
        assert once_drawn("document.getElementById('tip').innerText").count("commanded") == 2
    finally:
        firefox.cleanup()
