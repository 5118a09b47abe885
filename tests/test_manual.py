"""Every command and script in the manual runs as typed. A block that starts with `# name.ext` is saved as that file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need an arm or a person (tests/launch runs them on the emulator), install things, or take many minutes.
LEFT_OUT = re.compile(r"\$PORT|PORT=|armloop calibrate|my_arm|\.venv|-m benchmarks|micromamba|pip install|examples/")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def save_files(page):
    for _, text in blocks(page):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            Path(named[1]).write_text(text[named.end() :], encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_run(page):
    save_files(page)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks(page):
        lines = [line for line in text.replace("\\\n", "").splitlines() if not LEFT_OUT.search(line)]
        commands = {"sh": [["bash", "-c", line] for line in lines], "python": [[sys.executable, "-c", text]]}
        for command in commands.get(language, []):
            done = subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            expected = re.search(r"# exits (\d)", command[-1])
            assert done.returncode == (int(expected[1]) if expected else 0), command[-1] + done.stdout + done.stderr


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_one_file_and_one_line_add_a_controller_or_a_task(monkeypatch):
    from armloop.common.kinds import Kind
    from armloop.controllers.kinds import CONTROLLERS
    from armloop.launch import run
    from armloop.tasks.kinds import TASKS

    save_files(ROOT / "docs/tutorial-controller.md")
    save_files(ROOT / "docs/controllers.md")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(CONTROLLERS, "glide", Kind("glide:Glide", "Glide to the goal"))
    monkeypatch.setitem(TASKS, "lift", Kind("lift:Lift", "Lift the tool"))
    assert run("reach", controller="glide").metrics["error_m"] < 0.002
    assert run("lift", set={"task.height": 0.05}).metrics["error_m"] < 0.002


def test_one_file_and_one_line_add_a_bus(monkeypatch):
    from armloop.dynamics.spec import arm_spec
    from armloop.hw.families import FAMILIES
    from armloop.launch import run

    monkeypatch.syspath_prepend(ROOT / "examples/extending")
    monkeypatch.setitem(FAMILIES, "text", ("text_bus:TextBus", "text_bus:EmulatedTextBus"))
    joints = {name: {"id": device.id, "motor": "TEXT-1"} for name, device in arm_spec("so101").bus.joints.items()}
    arm = {"model": "so101", "bus": {"family": "text", "baud": 2_000_000, "joints": joints}}
    trial = run("reach", arm=arm, emulate=True, set={"emulator": {"clock": "stepped", "corrupt": 0.01}})
    assert trial.outcome == "completed" and trial.metrics["error_m"] < 0.002
