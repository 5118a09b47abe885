import os
import sys
from pathlib import Path

import pytest

from armloop.common.errors import InputError
from armloop.common.kinds import find_class
from armloop.common.user_code import code_digest

CONTROLLER = """
from tuning import GAIN
class C:
    gain = GAIN
    def late():
        import late_tuning
        return late_tuning.GAIN
"""


def folder(name, gain, stem="ctl"):
    Path(name).mkdir(exist_ok=True, parents=True)
    Path(name, f"{stem}.py").write_text(CONTROLLER)
    for helper in ("tuning", "late_tuning"):
        Path(name, f"{helper}.py").write_text(f"GAIN = {gain}\n")


def load(name, place="."):
    return find_class("controller", name, {}, Path(place))


@pytest.mark.parametrize("reference", [lambda place: (f"{place}/ctl.py:C",), lambda place: ("ctl:C", place)])
def test_files_of_one_name_in_two_folders_are_told_apart(reference):
    folder("a", 1)
    folder("b", 2)
    digests = []
    for place, gain in [("a", 1), ("b", 2), ("a", 1)]:
        made = load(*reference(place))
        assert (made.gain, made.late()) == (gain, gain)
        digests.append(code_digest(made))
    assert digests[0] == digests[2] != digests[1]


def test_a_file_that_one_folder_lacks_is_not_taken_from_another():
    folder("a", 1)
    folder("b", 2)
    Path("b/tuning.py").unlink()
    Path("c").mkdir()
    for reference in [("b/ctl.py:C",), ("c/ctl.py:C",), ("ctl:C", "c")]:
        assert load("a/ctl.py:C").gain == 1
        with pytest.raises(InputError, match="Cannot load"):
            load(*reference)


@pytest.mark.parametrize("stem", ["json", "numpy", "colorsys", "ctl.v2"])
def test_a_file_may_be_named_like_an_installed_module(stem):
    folder("a", 1, stem)
    assert load(f"a/{stem}.py:C").gain == 1
    if stem.isidentifier():
        assert load(f"{stem}:C", "a").gain == 1
        assert not hasattr(__import__(stem), "C")


@pytest.mark.parametrize("edited", ["tuning", "late_tuning"])
def test_an_edit_shows_in_the_next_class_and_its_digest_but_not_in_the_last(edited):
    folder(".", 1)
    old = load("ctl:C")
    digest, stamp = code_digest(old), Path(f"{edited}.py").stat().st_mtime_ns
    assert old.late() == 1 and load("ctl:C") is old
    Path(f"{edited}.py").write_text("GAIN = 2\n")
    os.utime(f"{edited}.py", ns=(stamp, stamp))
    new = load("ctl:C")
    assert (new.gain, new.late()) == ((2, 1) if edited == "tuning" else (1, 2))
    assert code_digest(old) == digest != code_digest(new)


@pytest.mark.parametrize("is_regular", [False, True])
def test_packages_of_one_name_are_told_apart(is_regular):
    for gain, place in enumerate("ab"):
        folder(f"{place}/lab", gain)
        Path(place, "lab/ctl.py").write_text("from . import tuning\nclass C: gain = tuning.GAIN")
        if is_regular:
            Path(place, "lab/__init__.py").touch()
    assert [load("lab.ctl:C", place).gain for place in "aba"] == [0, 1, 0]


def test_a_module_that_the_script_has_imported_is_shared_with_it(monkeypatch):
    Path("shared_with_script.py").write_text("def measure(): pass")
    monkeypatch.syspath_prepend(Path.cwd())
    module = __import__("shared_with_script")
    assert load("shared_with_script:measure") is module.measure
    del sys.modules["shared_with_script"]


def test_a_class_has_a_digest_at_a_prompt_where_the_path_holds_an_empty_entry(monkeypatch):
    folder("prompt", 1)
    monkeypatch.syspath_prepend("")
    assert code_digest(load("prompt/ctl.py:C"))
