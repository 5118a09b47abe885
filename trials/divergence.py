"""Where two trials part, whatever their rates and lengths."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.trials.differences import Difference, columns, first_difference
from armloop.trials.layout import LOGGED
from armloop.trials.measures import number, resample
from armloop.trials.trial import Trial

APART = 1e-3
"""Rad or m. Two motions count as apart once a joint differs by more: about one step of a servo's encoder."""

# A tick's fields in the order in which they come about, so that the first difference is a cause and not its effect.
_READINGS = ("q", "v", "torque")
_FIELDS = (*_READINGS, "requested", "requested_grip", "applied", "applied_grip", "effort")


@dataclass
class Divergence:
    """How two trials differ over the time and the joints that they share. Ticks count in the slower one.

    Attributes:
        same_rate: Whether armloop ran both, at one rate. If not, only positions are compared.
        first_difference: The first reading or command that differs at all, in the ticks that both have.
        apart: The first position that differs by more than APART.
        largest: The largest difference in position.
        until: The end of the shared time, s; None if there is none.
    """

    same_rate: bool = True
    first_difference: Difference | None = None
    apart: Difference | None = None
    largest: Difference | None = None
    until: float | None = None

    def as_json(self) -> dict[str, Any]:
        """Return what `compare --json` shows. A size that is not finite is None."""
        return {
            key: {"tick": it.tick, "time": it.time, "what": _label(it), "joint": it.joint, "size": number(it.size)}
            if isinstance(it, Difference)
            else it
            for key, it in vars(self).items()
        }

    def briefly(self) -> str:
        """Return the gist in a few words, for a list of many."""
        if self.until is None:
            return "no shared ticks"
        first = self.first_difference
        if self.same_rate and not first and not self.apart:
            return "identical"
        parts = [f"tick {first.tick}, {_label(first)}{f' of {first.joint}' if first.joint else ''}"] if first else []
        motion = f"{APART:g} apart at {self.apart.time:.4g} s" if self.apart else f"stays within {APART:g}"
        return "; ".join([*parts, motion])

    def __str__(self) -> str:
        if self.until is None:
            return "They share no ticks."
        sentences = []
        if first := self.first_difference:
            what = _label(first) + (f" of {first.joint}" if first.joint else "")
            size = "" if number(first.size) is None else f", by {first.size:.3g}"
            sentences.append(f"They first differ at tick {first.tick} ({first.time:.4g} s): {what}{size}.")
        elif self.same_rate and not self.apart:
            return f"Their readings and commands are identical over the {self.until:.4g} s that they share."
        if self.apart and self.largest:
            sentences.append(
                f"The motions diverge at {self.apart.time:.4g} s, when {self.apart.joint} is {APART:g} apart; "
                f"the widest gap is {self.largest.size:.3g} in {self.largest.joint} at {self.largest.time:.4g} s "
                "(rad or m)."
            )
        else:
            sentences.append(f"The motions stay within {APART:g} (rad or m) over the {self.until:.4g} s they share.")
        return " ".join(sentences)


def diverge(one: Trial, other: Trial) -> Divergence | None:
    """Compare two trials in constant memory, joints by name. Returns None if they share no joint."""
    slow, fast = sorted([one, other], key=lambda trial: trial.header["rate"])
    joints = [joint for joint in slow.joints if joint in fast.joints]
    if not joints:
        return None
    ours, theirs = ([trial.joints.index(joint) for joint in joints] for trial in (slow, fast))
    ours_both = LOGGED not in (one.header.get("plant"), other.header.get("plant"))
    result, tick = Divergence(same_rate=ours_both and slow.header["rate"] == fast.header["rate"]), 0
    for block, around in _side_by_side(slow, fast):
        time = block["time"]
        if result.same_rate and not result.first_difference:
            twin = around[np.searchsorted(around["time"], time).clip(max=len(around) - 1)]
            shared = (twin["time"] == time)[:, None]  # a real-time run leaves out the ticks that it misses
            pairs = zip(_values(block, ours).items(), _values(twin, theirs).values(), strict=True)
            found = (
                first_difference(name, a, b, (a != b) & ~(np.isnan(a) & np.isnan(b)) & shared, joints, tick, time)
                for (name, a), b in pairs
            )
            result.first_difference = min(filter(None, found), key=lambda first: first.tick, default=None)
        sizes = np.nan_to_num(np.abs(block["q"][:, ours] - resample(time, around["time"], around["q"][:, theirs])))
        sizes *= (block["age"][:, ours] <= 0) & (resample(time, around["time"], around["age"][:, theirs]) <= 0)
        if result.apart is None and sizes.max() > APART:
            result.apart = _in_position(sizes, np.argmax(sizes > APART), joints, tick, time)
        largest = _in_position(sizes, sizes.argmax(), joints, tick, time)
        result.largest = max(result.largest or largest, largest, key=lambda difference: difference.size or 0.0)
        result.until = float(time[-1])
        tick += len(block)
    return result


def _label(difference: Difference) -> str:
    """Return the field in words, such as `measured q` or `applied kp`."""
    name = difference.field
    return f"measured {name}" if name in _READINGS else name.replace(".", " ").replace("_", " ")


def _in_position(sizes: Array, place: np.integer, joints: list[str], tick: int, time: Array) -> Difference:
    row, column = divmod(int(place), len(joints))
    return Difference(tick + row, float(time[row]), "q", joints[column], float(sizes[row, column]))


def _side_by_side(slow: Trial, fast: Trial) -> Iterator[tuple[Array, Array]]:
    """Yield ticks of `slow`, with ticks of `fast` that span their time, until either trial ends."""
    upcoming, around = fast.blocks(), np.empty(0, fast.dtype)
    for block in slow.blocks():
        while len(block):
            count = np.searchsorted(block["time"], around["time"][-1], "right") if len(around) else 0
            if count:
                yield block[:count], around
                block = block[count:]
            elif (more := next(upcoming, None)) is not None:
                around = np.concatenate([around[-1:], more])
            else:
                return


def _values(ticks: Array, joints: list[int]) -> dict[str, Array]:
    """Return the fields to compare, with only these joints."""
    return {name: part if name.endswith("grip") else part[:, joints] for name, part in columns(ticks, _FIELDS).items()}
