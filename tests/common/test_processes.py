import os
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from armloop.common.errors import Fault, InputError
from armloop.common.kinds import find_class
from armloop.common.processes import ChildProcess


@pytest.fixture
def child(monkeypatch):
    """A child that calls each function that it is sent, and sends back the result."""
    Path("calling.py").write_text("def serve(link):\n    while True:\n        link.send(link.recv()())\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "calling", raising=False)
    with closing(ChildProcess(__import__("calling").serve, name="The caller")) as child:
        yield child


def ask(child, function):
    child.send(function)
    return child.receive()


def test_a_child_has_its_own_session_and_prints_only_to_standard_error(capfd, request):
    child = request.getfixturevalue("child")  # now, while the output is captured
    assert ask(child, lambda: print("hello") or os.getsid(0)) == child.process.pid
    assert capfd.readouterr() == ("", "hello\n")


def test_a_class_arrives_from_a_file_that_the_child_cannot_import(child):
    Path("lab").mkdir()
    Path("lab/lab_numbers.py").write_text("ANSWER = 42")
    Path("lab/asking.py").write_text("import lab_numbers\nclass Ask:\n    def answer(): return lab_numbers.ANSWER")
    assert ask(child, find_class("task", "lab/asking.py:Ask", {}).answer) == 42


def test_errors_are_told_apart(child):
    def refuse():
        raise InputError("Not that.")

    with pytest.raises(InputError, match=r"cannot be sent to another process.*lock"):
        child.send(threading.Lock())
    with pytest.raises(InputError, match="Not that"):
        ask(child, refuse)
    with pytest.raises(Fault, match="The caller has ended"):
        ask(child, int)


def test_a_child_ends_quietly_when_its_link_closes(capfd, request):
    child = request.getfixturevalue("child")
    child.close(patience=None)
    assert (child.process.returncode, capfd.readouterr().err) == (0, "")
