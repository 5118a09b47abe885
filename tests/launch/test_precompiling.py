import threading

from armloop.common import cache
from armloop.launch import precompiling


def test_the_jobs_still_fit_what_they_compile():
    precompiling.compile_all()


def test_only_the_first_run_starts_other_processes(tmp_path, monkeypatch):
    events = []

    class Child:
        def __init__(self, job):
            events.append("started")

        def close(self):
            events.append("closed")

    monkeypatch.setenv("ARMLOOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(precompiling, "ChildProcess", Child)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1, 2}, raising=False)
    for _ in range(2):
        with precompiling.precompiling():
            events.append("ran")
    assert events == ["started", "started", "ran", "closed", "closed", "ran"]


def test_work_under_one_name_takes_turns(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMLOOP_CACHE", str(tmp_path))
    entered = threading.Event()

    def follow():
        with cache.alone("a loop"):
            entered.set()

    with cache.alone("a loop"):
        threading.Thread(target=follow).start()
        assert not entered.wait(0.1)
    assert entered.wait(20)
