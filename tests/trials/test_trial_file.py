import io
import json
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from made_up_trials import header, made_up, noise_ticks
from mcap.reader import NonSeekingReader, SeekingReader, make_reader
from mcap.records import Chunk, MessageIndex
from mcap.stream_reader import StreamReader, get_chunk_data_stream
from mcap.writer import CompressionType, Writer
from mcap_ros2.decoder import DecoderFactory

from armloop.common.errors import InputError
from armloop.launch import replay
from armloop.runtime.interface import Event
from armloop.runtime.tick import KD, TORQUE, Q, V
from armloop.trials import load_trial, reader, rewrite_trial
from armloop.trials import trial as trial_module
from armloop.trials.geometry import tool_goal
from armloop.trials.writer import TrialWriter

EVENTS = [Event(0.0, "start"), Event(0.305, "release", {"at": [1, 2]}), Event(9.0, "stop")]


@pytest.fixture
def trial():
    return made_up("a.mcap", noise_ticks(60, signals={"ball": 3}), events=EVENTS, attachments={"policy": b"abc"})


def copy_with_mcap(source, target, change=lambda topic, index, data: data, **options):
    """As a user of the `mcap` library would, with the metadata last."""
    original = make_reader(io.BytesIO(Path(source).read_bytes()))
    writer, channels = Writer(target, **options), {}
    writer.start("ros2")
    for schema, channel, message in original.iter_messages():
        if channel.id not in channels:
            schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
            channels[channel.id] = writer.register_channel(channel.topic, channel.message_encoding, schema_id)
        if data := change(channel.topic, message.sequence, message.data):
            writer.add_message(channels[channel.id], message.log_time, data, message.publish_time)
    for attachment in original.iter_attachments():
        writer.add_attachment(0, 0, attachment.name, attachment.media_type, attachment.data)
    for metadata in original.iter_metadata():
        writer.add_metadata(metadata.name, metadata.metadata)
    writer.finish()
    return load_trial(target)


@pytest.mark.parametrize("joints", [["j"], ["ab", "épaule", "wrist_1"], ["abc", "abcd"]])
@pytest.mark.parametrize("Reader", [SeekingReader, NonSeekingReader])
def test_other_readers_decode_every_channel(joints, Reader):
    ticks = noise_ticks(130, len(joints), signals={"ball": 3})
    made_up("a.mcap", ticks, joints=joints, events=EVENTS)
    found = {}
    with Path("a.mcap").open("rb") as file:
        messages = Reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        for schema, channel, _, message in messages:
            found.setdefault((channel.topic, schema.name), []).append(message)
    for topic, expected in {
        "/joint_states": [ticks["q"], ticks["v"], ticks["torque"]],
        "/joint_commands": [ticks["applied"][:, Q], ticks["applied"][:, V], ticks["effort"]],
    }.items():
        messages = found[topic, "sensor_msgs/msg/JointState"]
        assert np.array_equal([[m.position, m.velocity, m.effort] for m in messages], np.stack(expected, 1))
        assert [m.header.stamp.sec + m.header.stamp.nanosec / 1e9 for m in messages] == pytest.approx(ticks["time"])
        assert all(m.name == joints for m in messages)
    last = found["/armloop/tick", "armloop_msgs/msg/Tick"][-1]
    assert list(last.ball) == list(ticks["ball"][-1])
    assert list(last.applied_kd) == list(ticks["applied"][-1, KD])
    assert list(last.requested_torque) == list(ticks["requested"][-1, TORQUE])
    assert json.loads(found["/armloop/events", "std_msgs/msg/String"][1].data)["kind"] == "release"


def test_the_indexes_that_viewers_seek_with_are_right(trial):
    content = trial.path.read_bytes()
    summary = make_reader(io.BytesIO(content)).get_summary()
    assert (summary.statistics.message_count, summary.statistics.message_end_time) == (183, 9 * 10**9)
    for index in summary.chunk_indexes:
        assert {content[place] for place in index.message_index_offsets.values()} == {7}
    seen = 0
    for record in StreamReader(io.BytesIO(content), emit_chunks=True).records:
        if isinstance(record, Chunk):
            data = get_chunk_data_stream(record)[0].read(record.uncompressed_size)
        elif isinstance(record, MessageIndex):
            for time, place in record.records:
                assert struct.unpack_from("<B8xH4xQ", data, place) == (5, record.channel_id, time)
                seen += 1
    assert seen == 183


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": CompressionType.LZ4, "chunk_size": 700},
        {"compression": CompressionType.NONE},
        {"use_chunking": False},
    ],
)
def test_a_copy_made_with_the_mcap_library_shows_its_one_altered_command(trial, options):
    def alter(topic, index, data):
        return data[:-8] + struct.pack("<d", 42.0) if (topic, index) == ("/joint_commands", 31) else data

    copy = copy_with_mcap("a.mcap", "b.mcap", alter, **options)
    expected = trial.ticks.copy()
    expected["effort"][31, -1] = 42.0
    assert copy.ticks.tobytes() == expected.tobytes()
    assert (copy.complete, copy.events, copy.attachments) == (True, EVENTS, {"policy": b"abc"})


@pytest.mark.parametrize(
    "change",
    [
        lambda topic, index, data: None if (topic, index) == ("/joint_states", 5) else data,
        lambda topic, index, data: None if topic == "/joint_commands" else data,
        lambda topic, index, data: data.replace(b"elbow", b"wrist"),
        lambda topic, index, data: data[:-8],
    ],
)
def test_channels_that_no_longer_fit_together_are_refused(trial, change):
    with pytest.raises(InputError, match=r"b\.mcap is damaged"):
        _ = copy_with_mcap("a.mcap", "b.mcap", change).q


@pytest.mark.slow
def test_a_file_cut_at_any_byte_gives_every_whole_chunk():
    whole = made_up("a.mcap", noise_ticks(6, 1, rate=10), joints=["j"], rate=10, events=EVENTS[:1])
    content = whole.path.read_bytes()
    summary = make_reader(io.BytesIO(content)).get_summary()
    header_end = summary.metadata_indexes[0].offset + summary.metadata_indexes[0].length
    chunk_ends = [index.chunk_start_offset + index.chunk_length for index in summary.chunk_indexes]
    assert len(chunk_ends) == 3
    with Path("cut.mcap").open("wb", buffering=0) as file:
        for size in range(len(content)):
            if size < header_end:
                with pytest.raises(InputError, match="incomplete"):
                    load_trial("cut.mcap")
            else:
                cut = load_trial("cut.mcap")
                assert (cut.complete, cut.outcome) == (False, "incomplete")
                assert cut.ticks.tobytes() == whole.ticks[: 2 * sum(end <= size for end in chunk_ends)].tobytes()
            file.write(content[size : size + 1])


def test_a_flipped_bit_is_an_error_or_harmless_to_the_ticks(trial):
    content = trial.path.read_bytes()
    start = content.index(b"policy")
    refused = 0
    for place in np.random.default_rng(0).integers(start, len(content), 200):
        Path("b.mcap").write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
        try:
            assert load_trial("b.mcap").ticks.tobytes() == trial.ticks.tobytes()
        except InputError:
            refused += 1
    assert refused > 100


def test_what_is_not_a_readable_trial_gets_one_clear_error(trial, monkeypatch):
    Path("text.mcap").write_text("time,q\n0,1\n")
    foreign = Writer("foreign.mcap")
    foreign.start()
    foreign.finish()
    for name, changes in {"newer": {"format": 3}, "odd": {"rate": "fast"}}.items():
        edited = json.dumps({"format": 1, **header(), "signals": {}, **changes})
        writer = Writer(f"{name}.mcap")
        writer.start()
        writer.add_metadata("armloop.header", {"json": edited})
        writer.finish()
    for name, message in {
        "missing": "Cannot read missing.mcap",
        "text": "is not a trial",
        "foreign": "MCAP file, but not a trial",
        "newer": "Upgrade armloop",
        "odd": "is damaged",
    }.items():
        with pytest.raises(InputError, match=message):
            load_trial(f"{name}.mcap")
    monkeypatch.setattr(trial_module, "MAX_LOADED_BYTES", 1000)
    with pytest.raises(InputError, match=r"trial\.blocks"):
        _ = trial.q
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        load_trial("a.mcap")


def test_rewriting_changes_only_what_is_named(trial):
    copy = rewrite_trial(trial, "b.mcap", header=trial.header | {"cpu": "another"}, q=trial.q + 1)
    assert np.array_equal(copy.q, trial.q + 1)
    assert np.array_equal(copy.applied, trial.applied)
    assert (copy.header["cpu"], copy.summary, copy.events) == ("another", trial.summary, EVENTS)
    with pytest.raises(InputError, match="never overwritten"):
        rewrite_trial(trial, "a.mcap")


@pytest.mark.slow
def test_writing_and_reading_in_blocks_take_constant_memory():
    ticks, peaks = noise_ticks(2000, rate=10), []
    for repeats in (5, 20):
        tracemalloc.start()
        with Path(f"{repeats}.mcap").open("wb") as file:
            writer = TrialWriter(file, header(rate=10), {}, {})
            for _ in range(repeats):
                writer.write(ticks)
            writer.finish({})
        writing = tracemalloc.get_traced_memory()[1]
        assert sum(map(len, load_trial(f"{repeats}.mcap").blocks())) == 2000 * repeats
        peaks.append([writing, tracemalloc.get_traced_memory()[1]])
        tracemalloc.stop()
    assert (np.array(peaks[1]) < 1.2 * np.array(peaks[0])).all()


def test_a_trial_of_format_1_still_opens_and_replays():
    """The file is ten ticks of `armloop run reach --arm pendulum --controller lqr`. Never write it anew."""
    trial = load_trial(Path(__file__).with_name("format-1.mcap"))
    assert (trial.outcome, trial.joints, len(trial.time)) == ("completed", ("pivot",), 10)
    q, v, torque = -0.0008569182385633236, -0.025961629725878666, -0.12478045157432353
    assert trial.applied[-1, :, 0].tolist() == [q, v, 0.0, 0.0, torque]
    assert (trial.q[-1, 0], trial.effort[-1, 0]) == (-0.0007472005303023132, torque)
    assert (trial.arm.units, tool_goal(trial, trial.time).tolist()) == (["rad"], [-0.1671, 0.0, 0.2288])
    assert replay(trial).ticks == 10
    assert replay(trial, simulate=True).gaps["q"]["pivot"]["max"] < 1e-6
