"""Packets against the makers' worked examples, and the parsers against arbitrary bytes."""

import itertools
import subprocess
import sys
from types import SimpleNamespace

import dynamixel_sdk
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armloop.hw.bus import Goal
from armloop.hw.drivers import damiao, dynamixel, feetech
from armloop.hw.drivers.dynamixel import DynamixelFraming
from armloop.hw.drivers.feetech import FeetechFraming
from armloop.hw.transport.can import BURST
from armloop.hw.transport.dongle import Dongle
from armloop.hw.transport.slcan import Slcan

# Plain random bytes would almost never hold a header.
fragments = st.sampled_from(
    [
        b"\xff\xff\xfd\x00",
        b"\xff\xff",
        b"\xff",
        b"\xfd",
        b"\x01\x40\x00",
        b"t0118",
        b"b0118",
        b"\r",
        b"\a",
        b"\xaa\x11\x08\x01\0\0\0",
        b"U",
    ]
)
noise = st.lists(fragments | st.binary(max_size=12), max_size=30).map(b"".join)
piece_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=8)


class OnLists:
    """A CAN adapter on a link that is a pair of lists."""

    def __init__(self, bitrate=1_000_000):
        self.sent, self.waiting = [], []
        link = SimpleNamespace(
            now=float,
            set_baud=int,
            send=self.sent.append,
            receive=lambda _: self.waiting.pop() if self.waiting else b"",
        )
        super().__init__(link, bitrate)
        self.window = BURST

    def feed(self, data):
        self.waiting.append(data)
        return list(self.receive(1.0))


class ListedSlcan(OnLists, Slcan):
    pass


class ListedDongle(OnLists, Dongle):
    pass


def fed(parser, stream, sizes):
    found, at = [], 0
    for size in itertools.cycle(sizes):
        if at >= len(stream):
            return found
        found += parser.feed(stream[at : at + size])
        at += size


def test_dynamixel_crc_has_the_standard_check_value():
    assert dynamixel.crc(b"123456789") == b"\xe8\xfe"


@given(st.binary(max_size=600))
def test_dynamixel_crc_equals_the_sdks(data):
    theirs = dynamixel_sdk.PacketHandler(2.0).updateCRC(0, data, len(data))
    assert dynamixel.crc(data) == theirs.to_bytes(2, "little")


def test_dynamixel_stuffs_a_header_inside_parameters():
    packet = DynamixelFraming.pack(1, 3, bytes.fromhex("7400 FFFFFDFF"))
    assert packet == bytes.fromhex("FF FF FD 00 01 0A 00 03 74 00 FF FF FD FD FF 23 E5")


def test_a_stuffed_reply_decodes_wherever_it_is_split():
    reply = bytes.fromhex("FF FF FD 00 01 0F 00 55 00 FF FF FD FD FF FF FF 00 08 00 00 49 F0")
    for cut in range(len(reply)):
        parser = DynamixelFraming()
        assert parser.feed(reply[:cut]) + parser.feed(reply[cut:]) == [
            (1, 0x55, bytes.fromhex("00 FFFF FDFFFFFF 00080000"))
        ]


def test_feetech_numbers_are_sign_and_magnitude():
    offset = feetech.REGISTERS["homing_offset"]
    assert FeetechFraming.pack(1, 3, b"\x1f" + offset.encode(-100)) == bytes.fromhex("FF FF 01 05 03 1F 64 08 6B")
    assert offset.decode(bytes(31) + b"\x64\x08") == -100


def test_damiao_frames_equal_the_vendors():
    scale = damiao.Scale(12.5, 30, 10)
    assert scale.command(Goal(0)) == bytes.fromhex("7FFF7FF0000007FF")
    assert scale.command(Goal(1, 0, 20, 1, 0.5)) == bytes.fromhex("8A3C7FF0A3333865")
    assert damiao.setting(1, damiao.WRITE, 9, (2000).to_bytes(4, "little")) == (
        0x7FF,
        bytes.fromhex("01005509D0070000"),
    )
    assert scale.feedback(bytes.fromhex("118A3C7FF8651E1C")) == pytest.approx((0.9997, -0.007, 0.496), abs=1e-3)


def test_a_damiao_command_neither_wraps_nor_spells_a_special_frame():
    scale = damiao.Scale(12.5, 30, 10)
    assert scale.command(Goal(0, torque=10.5)) == scale.command(Goal(0, torque=10))
    for step in range(8):
        assert not scale.command(Goal(99, 99, 999, 99, 10 - step * 20 / 4095)).startswith(b"\xff" * 7)


@pytest.mark.parametrize("framing", [DynamixelFraming, FeetechFraming])
@given(before=noise, body=noise, sizes=piece_sizes)
def test_servo_parsers_find_the_next_good_packet(framing, before, body, sizes):
    packet = 7, 3, body[:200]
    assert packet in fed(framing(), before + framing.pack(*packet), sizes)


@pytest.mark.parametrize("kind", [b"t", b"b", b"d"])
@given(before=noise, body=st.binary(min_size=8, max_size=8), stamp=st.sampled_from([b"", b"12AB"]), sizes=piece_sizes)
def test_the_slcan_parser_finds_the_next_good_frame(kind, before, body, stamp, sizes):
    line = kind + b"0118" + body.hex().encode() + stamp + b"\r"
    assert fed(ListedSlcan(), before + line, sizes)[-1] == (0x11, body)


@given(before=noise, body=st.binary(min_size=8, max_size=8), sizes=piece_sizes)
def test_the_dongles_parser_finds_the_next_good_frame(before, body, sizes):
    frame = bytes.fromhex("AA 11 08 11010000") + body + b"\x55"
    assert fed(ListedDongle(), before + frame, sizes)[-1] == (0x111, body)


def test_a_dongles_frame_with_a_byte_lost_gives_no_frame_and_spoils_no_other():
    frame = bytes.fromhex("AA 11 08 11000000 118A3C7FF8651E1C 55")
    following = bytes.fromhex("AA 11 08 00000000 0001020304050607 55")  # the example in its manual
    for index in range(len(frame)):
        assert ListedDongle().feed(frame[:index] + frame[index + 1 :] + following) == [(0, bytes(range(8)))]
    for report in 0x00, 0x01, 0x02, 0x12, 0x13:  # its heartbeat, and what it says of its own work
        assert not ListedDongle().feed(bytes([0xAA, report]) + frame[2:])


def test_the_dongles_requests_equal_the_vendors():
    adapter = ListedDongle(500_000)
    adapter.send([damiao.setting(1, damiao.POLL)])
    assert adapter.sent == [
        bytes.fromhex("55 05 03 AA 55"),
        bytes.fromhex("55 AA 1E 03 01 00 00 00 0A 00 00 00 00 FF 07 00 00 00 08 00 00 0100CC0000000000 00"),
    ]


@pytest.mark.parametrize("kind", [b"t", b"b"])
@pytest.mark.parametrize("stamp", [b"", b"12AB"])
def test_an_slcan_line_with_a_character_lost_or_garbled_gives_no_frame_and_spoils_no_other(stamp, kind):
    line, following = kind + b"0118118A3C7FF8651E1C" + stamp + b"\r", kind + b"01280102030405060708\r"
    for index, put in itertools.product(range(len(line)), [b"", b"\xb1", b" "]):
        assert ListedSlcan().feed(line[:index] + put + line[index + 1 :] + following) == [(0x12, bytes(range(1, 9)))]


def test_the_adapter_is_closed_set_and_opened_and_frames_go_out_in_one_write():
    adapter = ListedSlcan(500_000)
    adapter.send([(1, bytes.fromhex("8A3C7FF0A3333865")), damiao.setting(1, damiao.POLL)])
    opening, frames = adapter.sent
    assert opening.split()[:3] == [b"C", b"S6", b"O"]
    assert ListedSlcan(2_000_000).sent[0].split() == [b"C", b"S8", b"Y2", b"O"]
    assert frames == b"t00188A3C7FF0A3333865\rt7FF80100CC0000000000\r"


@pytest.mark.slow
def test_python_can_is_not_imported_to_load_an_arm_that_has_a_can_bus():
    script = "import sys, armloop.hw as hw, armloop.dynamics.spec as spec; hw.load_wired(spec.arm_spec('openarm'))"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'can' not in sys.modules"], check=True)


@pytest.mark.parametrize("framing", [DynamixelFraming, FeetechFraming])
def test_no_single_flipped_bit_passes(framing):
    packet = framing.pack(3, 0x55, bytes(range(20)))
    for index, bit in itertools.product(range(len(packet)), range(8)):
        assert not framing().feed(packet[:index] + bytes([packet[index] ^ 1 << bit]) + packet[index + 1 :])


@pytest.mark.parametrize("parser", [DynamixelFraming, FeetechFraming, ListedSlcan, ListedDongle])
def test_endless_noise_does_not_pile_up(parser):
    stream = parser()
    for _ in range(300):
        stream.feed(b"\xff\xff\xfd\x00\x01\xff\x07t011\xaa\x11" * 4)
    assert len(stream._buffer) < 2100
