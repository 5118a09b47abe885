"""Shortening a path: skip waypoints, straighten each joint by itself, and cut corners.

Only moves that would gain enough are checked, since checks take all the time. The figures were chosen by trial.
"""

from armloop.common.jit import jit
from armloop.planning.geometry.edges import WAYPOINTS, Search, blend, is_free, length, waypoint
from armloop.planning.geometry.pointers import doubles, integer

_ROUNDS = 3
_JOINT_GAIN, _CORNER_GAIN = 0.15, 0.05  # rad that straightening a joint, and cutting a corner, must gain


@jit(allocates=False)
def _shift(search: Search, first: int, count: int, by: int) -> None:
    """Move the waypoints from `first` up to `count` along the path."""
    path, n = doubles(search.path, 0), search.n
    for k in range((count - first) * n):
        at = count * n - 1 - k if by > 0 else first * n + k
        path[at + by * n] = path[at]


@jit(allocates=False)
def _straighten(search: Search, k: int, clearance: float) -> None:
    """Put each joint of waypoint `k` between its neighbours, if it can be. Most need not take part in a detour."""
    before, corner, after = waypoint(search, k - 1), waypoint(search, k), waypoint(search, k + 1)
    trial = doubles(search.path, WAYPOINTS * search.n)
    for j in range(search.n - 1, -1, -1):
        first, second = length(search, before, corner), length(search, corner, after)
        blend(search, corner, corner, 0.0, trial)
        trial[j] = before[j] + (after[j] - before[j]) * first / (first + second)
        gain = first + second - length(search, before, trial) - length(search, trial, after)
        if (
            gain > _JOINT_GAIN
            and is_free(search, after, trial, clearance)
            and is_free(search, before, trial, clearance)
        ):
            corner[j] = trial[j]


@jit(allocates=False)
def shorten(search: Search, count: int, clearance: float) -> int:
    """Shorten the `count` waypoints in `path`, whose ends cannot be joined. Return how many there are then."""
    here = integer(0)
    while here < count - 2:
        for there in range(count - 1 - (here == 0), here + 1, -1):
            if is_free(search, waypoint(search, here), waypoint(search, there), clearance):
                _shift(search, there, count, here + 1 - there)
                count -= there - here - 1
                break
        here += 1
    one, other = doubles(search.path, WAYPOINTS * search.n), doubles(search.path, (WAYPOINTS + 1) * search.n)
    for _ in range(_ROUNDS):
        k = integer(1)
        while (k < count - 1) & (count < WAYPOINTS):
            _straighten(search, k, clearance)
            before, corner, after = waypoint(search, k - 1), waypoint(search, k), waypoint(search, k + 1)
            gain = length(search, before, corner) + length(search, corner, after) - length(search, before, after)
            share = 0.5
            while gain * share > _CORNER_GAIN:
                blend(search, corner, before, share, one)
                blend(search, corner, after, share, other)
                if is_free(search, one, other, clearance):
                    _shift(search, k + 1, count, integer(1))
                    blend(search, one, one, 0.0, corner)
                    blend(search, other, other, 0.0, after)
                    count, k = count + 1, k + 1
                    break
                share /= 2
            k += 1
    return count
