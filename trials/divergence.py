"""Where two trials part, whatever their rates and lengths."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from armloop.common.arrays import Array
from armloop.trials.layout import COMMAND_ROWS
from armloop.trials.measures import number, resample
from armloop.trials.trial import Trial

APART = 1e-3
"""Rad or m. Two motions count as apart once a joint differs by more."""


@dataclass(frozen=True)
class Difference:
    """One value that differs. `tick` counts in the slower trial; `size` is None where a value is not finite."""

    tick: int
    time: float
    what: str
    joint: str | None
    size: float | None


@dataclass
class Divergence:
    """How two trials differ over the time and the joints that they share.

    Attributes:
        same_rate: Whether they ran at one rate. If not, only positions are compared.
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

    def briefly(self) -> str:
        """Return the gist in a few words, for a list of many."""
        if self.until is None:
            return "no shared ticks"
        first = self.first_difference
        if self.same_rate and not first and not self.apart:
            return "identical"
        parts = [f"tick {first.tick}, {first.what}{f' of {first.joint}' if first.joint else ''}"] if first else []
        motion = f"{APART:g} apart at {self.apart.time:.4g} s" if self.apart else f"stays within {APART:g}"
        return "; ".join([*parts, motion])

    def __str__(self) -> str:
        if self.until is None:
            return "They share no ticks."
        sentences = []
        if first := self.first_difference:
            where = f" of {first.joint}" if first.joint else ""
            size = "" if first.size is None else f", by {first.size:.3g}"
            sentences.append(f"They first differ at tick {first.tick} ({first.time:.4g} s): {first.what}{where}{size}.")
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
    result, tick = Divergence(same_rate=slow.header["rate"] == fast.header["rate"]), 0
    for block, around in _side_by_side(slow, fast):
        time = block["time"]
        if result.same_rate and not result.first_difference:
            twin = around[np.searchsorted(around["time"], time).clip(max=len(around) - 1)]
            shared = twin["time"] == time  # a real-time run leaves out the ticks that it misses
            result.first_difference = _first_difference(
                _values(block, ours), _values(twin, theirs), shared, joints, tick, time
            )
        gaps = np.nan_to_num(np.abs(block["q"][:, ours] - resample(time, around["time"], around["q"][:, theirs])))
        if result.apart is None and gaps.max() > APART:
            result.apart = _gap(gaps, np.argmax(gaps > APART), joints, tick, time)
        widest = _gap(gaps, gaps.argmax(), joints, tick, time)
        result.largest = max(result.largest or widest, widest, key=lambda gap: gap.size or 0.0)
        result.until = float(time[-1])
        tick += len(block)
    return result


def _gap(gaps: Array, place: np.integer, joints: list[str], tick: int, time: Array) -> Difference:
    row, column = divmod(int(place), len(joints))
    return Difference(tick + row, float(time[row]), "measured q", joints[column], float(gaps[row, column]))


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
    """Name a tick's values in the order in which they come about."""
    values = {f"measured {name}": ticks[name][:, joints] for name in ("q", "v", "torque")}
    for command in ("requested", "applied"):
        values |= {f"{command} {name}": ticks[command][:, row, joints] for row, name in enumerate(COMMAND_ROWS)}
        values[f"{command} grip"] = ticks[f"{command}_grip"][:, None]
    return values | {"effort": ticks["effort"][:, joints]}


def _first_difference(
    ours: dict[str, Array], theirs: dict[str, Array], shared: Array, joints: list[str], tick: int, time: Array
) -> Difference | None:
    found = []
    for what, values in ours.items():
        differs = (values != theirs[what]) & ~(np.isnan(values) & np.isnan(theirs[what])) & shared[:, None]
        if differs.any():
            row = int(differs.any(axis=1).argmax())
            sizes = np.where(differs[row], np.abs(values[row] - theirs[what][row]), 0.0)
            joint = None if what.endswith("grip") else joints[sizes.argmax()]
            found.append(Difference(tick + row, float(time[row]), what, joint, number(sizes.max())))
    return min(found, key=lambda difference: difference.tick, default=None)
