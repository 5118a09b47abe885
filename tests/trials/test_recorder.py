import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from made_up_trials import header, noise_ticks
from mcap.reader import make_reader

from armloop.common.errors import Fault, InputError
from armloop.runtime.interface import Event
from armloop.trials import McapRecorder, load_trial
from armloop.trials import recorder as recorder_module

# Has no main guard, as users' scripts have none. It reports, and then waits for a line.
SCRIPT = """
import resource, signal, sys
from made_up_trials import header, noise_ticks
from armloop.common.errors import Fault
from armloop.trials import McapRecorder
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: None)
count, size_limit = map(int, sys.argv[1:])
if size_limit:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
ticks = noise_ticks(count)
recorder = McapRecorder("run.mcap", header(), ticks.dtype, {}, wait=True)
recorder.ready()
try:
    for row in ticks.view(float).reshape(count, -1):
        recorder.record(row)
    print(recorder._writer.process.pid, flush=True)
except Fault as fault:
    print(fault, flush=True)
input()
recorder.close({"outcome": "stopped"})
"""


def script(count, size_limit=0):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, str(count), str(size_limit)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,  # the writer inherits it, so `communicate` waits for the writer too
        text=True,
        start_new_session=True,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
    )


def rows(ticks):
    return ticks.view(float).reshape(len(ticks), -1)


def test_everything_comes_back_bit_for_bit_through_rings_that_wrap(monkeypatch):
    monkeypatch.setattr(recorder_module, "TICK_RING_BYTES", 300_001)
    monkeypatch.setattr(recorder_module, "EVENT_RING_BYTES", 5000)
    ticks = noise_ticks(2000, signals={"ball": 3, "temperature": 2})
    ticks["requested"][7, :, 0] = [np.nan, np.inf, -np.inf, -0.0, 5e-324]
    recorder = McapRecorder("new/run.mcap", header(), ticks.dtype, {"files/é": b"\0\1"}, wait=True)
    for index, row in enumerate(rows(ticks)):
        recorder.record(row)
        if index % 10 == 0:
            recorder.note(Event(row[0], "plan", {"start": row[1:3], "text": "a\nb"}))
    recorder.close({"outcome": "completed", "metrics": {"reached": np.True_}})
    recorder.abandon()

    trial = load_trial("new/run.mcap")
    assert (trial.complete, trial.outcome, trial.metrics) == (True, "completed", {"reached": True})
    assert (trial.launch, trial.joints) == (header()["launch"], ("shoulder", "elbow"))
    assert trial.ticks.tobytes() == ticks.tobytes()
    assert np.array_equal(trial.signals["ball"], ticks["ball"])
    assert trial.events == [Event(t["time"], "plan", {"start": list(t["q"]), "text": "a\nb"}) for t in ticks[::10]]
    assert trial.attachments == {"files/é": b"\0\1"}


def test_a_file_is_never_overwritten_and_an_unused_recorder_leaves_none():
    dtype = noise_ticks(1).dtype
    Path("old.mcap").write_text("precious")
    with pytest.raises(InputError, match="never overwritten"):
        McapRecorder("old.mcap", header(), dtype, {})
    with pytest.raises(InputError, match="Cannot write"):
        McapRecorder("old.mcap/new.mcap", header(), dtype, {})
    McapRecorder("new.mcap", header(), dtype, {}).abandon()
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("old.mcap", "precious")]


def test_signals_to_the_process_group_leave_the_stop_to_be_recorded():
    run = script(100)
    writer = int(run.stdout.readline())
    for stop in (signal.SIGINT, signal.SIGTERM):
        os.killpg(run.pid, stop)
        os.kill(writer, stop)
    assert run.communicate("\n")[1] == ""
    assert load_trial("run.mcap").outcome == "stopped"


def test_killing_the_run_loses_no_tick():
    run = script(100)
    run.stdout.readline()
    os.killpg(run.pid, signal.SIGKILL)
    run.communicate()
    trial = load_trial("run.mcap")
    assert trial.outcome == "incomplete"
    assert trial.ticks.tobytes() == noise_ticks(100).tobytes()


def test_ticks_reach_the_disk_unasked_and_a_killed_writer_is_a_fault():
    ticks = noise_ticks(3)
    recorder = McapRecorder("run.mcap", header(), ticks.dtype, {})
    recorder.ready()
    for row in rows(ticks):
        recorder.record(row)
    deadline = time.monotonic() + 30
    while len(load_trial("run.mcap").time) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    recorder._writer.process.kill()
    recorder._writer.process.wait()
    with pytest.raises(Fault, match="the process that writes it ended"):
        for row in rows(ticks):
            recorder.record(row)
    with pytest.raises(Fault):
        recorder.note(Event(0.0, "stop"))
    recorder.close({"outcome": "stopped"})
    trial = load_trial("run.mcap")
    assert (trial.complete, trial.ticks.tobytes()) == (False, ticks.tobytes())


def test_a_full_disk_is_a_fault_and_what_was_written_opens():
    output, errors = script(5000, size_limit=200_000).communicate("\n")
    assert ("run.mcap failed: File too large" in output, errors) == (True, "")
    trial = load_trial("run.mcap")
    assert not trial.complete
    assert len(trial.time) > 300
    assert trial.ticks.tobytes() == noise_ticks(5000)[: len(trial.time)].tobytes()


def test_in_real_time_a_stalled_disk_is_a_fault_and_not_a_wait(monkeypatch):
    monkeypatch.setattr(recorder_module, "TICK_RING_BYTES", 10_000)
    ticks = noise_ticks(100)
    recorder = McapRecorder("run.mcap", header(), ticks.dtype, {})
    recorder.ready()
    recorder._writer.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(Fault, match="not keeping up"):
            for row in rows(ticks):
                recorder.record(row)
    finally:
        recorder._writer.process.send_signal(signal.SIGCONT)
    recorder.close({"outcome": "stopped"})
    assert load_trial("run.mcap").outcome == "incomplete"


def test_marks_and_attachments_added_on_the_way_outlive_a_killed_run(monkeypatch):
    additions = 'recorder.attach("plan", bytes(range(256)) * 4000); recorder.mark("task", {"first": 3})\ntry:'
    monkeypatch.setitem(globals(), "SCRIPT", SCRIPT.replace("try:", additions))
    run = script(100)
    run.stdout.readline()
    os.killpg(run.pid, signal.SIGKILL)
    run.communicate()
    assert load_trial("run.mcap").attachments == {"plan": bytes(range(256)) * 4000}
    with Path("run.mcap").open("rb") as file:
        reader = make_reader(file)
        summary = reader.get_summary()
        assert [record.metadata for record in reader.iter_metadata() if record.name == "task"] == [
            {"json": '{"first": 3}'}
        ]
    assert summary.metadata_indexes[-1].offset < summary.chunk_indexes[0].chunk_start_offset
    assert (summary.statistics.attachment_count, summary.statistics.metadata_count) == (1, 2)
