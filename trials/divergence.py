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
        same_ticks: Whether their ticks fall at the same instants. If not, only positions are compared.
        first_difference: The first reading or command that differs at all, while their ticks coincide.
        apart: The first position that differs by more than APART.
        largest: The largest difference in position.
        until: The end of the shared time, s; None if there is none.
    """

    same_ticks: bool = True
    first_difference: Difference | None = None
    apart: Difference | None = None
    largest: Difference | None = None
    until: float | None = None

    def __str__(self) -> str:
        if self.until is None:
            return "They share no ticks."
        sentences = []
        if first := self.first_difference:
            where = f" of {first.joint}" if first.joint else ""
            size = "" if first.size is None else f", by {first.size:.3g}"
            sentences.append(
                f"They first differ at tick {first.tick} ({first.time:.4g} s): {first.what}{where}{size}."
            )
        elif self.same_ticks:
            return f"Their readings and commands are identical over the {self.until:.4g} s that they share."
        if self.apart and self.largest:
            sentences.append(
                f"The motions diverge at {self.apart.time:.4g} s, when {self.apart.joint} is {APART:g} apart; "
                f"the widest gap is {self.largest.size:.3g} in {self.largest.joint} at {self.largest.time:.4g} s "
                "(rad or m)."
            )
        else:
            sentences.append(
                f"The motions stay within {APART:g} (rad or m) over the {self.until:.4g} s they share."
            )
        return " ".join(sentences)


def diverge(one: Trial, other: Trial) -> Divergence | None:
    """Compare two trials in constant memory, joints by name. Returns None if they share no joint."""
    slow, fast = sorted([one, other], key=lambda trial: trial.header["rate"])
    joints = [joint for joint in slow.joints if joint in fast.joints]
    if not joints:
        return None
    ours, theirs = ([trial.joints.index(joint) for joint in joints] for trial in (slow, fast))
    result, tick = Divergence(), 0
    for block, around in _side_by_side(slow, fast):
        time = block["time"]
        twin = around[np.searchsorted(around["time"], time[0]) :][: len(block)]
        result.same_ticks &= np.array_equal(twin["time"], time)
        if result.same_ticks and not result.first_difference:
            result.first_difference = _first_difference(
                _values(block, ours), _values(twin, theirs), joints, tick, time
            )
        gaps = np.nan_to_num(
            np.abs(block["q"][:, ours] - resample(time, around["time"], around["q"][:, theirs]))
        )
        for name, place in (("apart", np.argmax(gaps > APART)), ("largest", gaps.argmax())):
            row, column = divmod(int(place), len(joints))
            size, known = float(gaps[row, column]), getattr(result, name)
            if (size > APART and not known) if name == "apart" else size > (known.size if known else 0):
                setattr(
                    result, name, Difference(tick + row, float(time[row]), "measured q", joints[column], size)
                )
        result.until = float(time[-1])
        tick += len(block)
    return result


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
        values |= {
            f"{command} {name}": ticks[command][:, row, joints] for row, name in enumerate(COMMAND_ROWS)
        }
        values[f"{command} grip"] = ticks[f"{command}_grip"][:, None]
    return values | {"effort": ticks["effort"][:, joints]}


def _first_difference(
    ours: dict[str, Array], theirs: dict[str, Array], joints: list[str], tick: int, time: Array
) -> Difference | None:
    found = []
    for what, values in ours.items():
        differs = (values != theirs[what]) & ~(np.isnan(values) & np.isnan(theirs[what]))
        if differs.any():
            row = int(differs.any(axis=1).argmax())
            sizes = np.where(differs[row], np.abs(values[row] - theirs[what][row]), 0.0)
            joint = None if what.endswith("grip") else joints[sizes.argmax()]
            found.append(Difference(tick + row, float(time[row]), what, joint, number(sizes.max())))
    return min(found, key=lambda difference: difference.tick, default=None)
