"""`robot.comply`: moves that give way, press with a force, or leave the arm to a hand."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.controllers.compliance import Compliance
from armloop.controllers.tracking.impedance import APPROACH_SPEED, CartesianImpedance
from armloop.dynamics.arguments import floats
from armloop.dynamics.arm import Arm
from armloop.launch.connection.moves import plan_move
from armloop.launch.scripting.commanding import Commander, Superseded
from armloop.planning.moves import MovePlanner
from armloop.runtime.objects import arrangement

_SETTLING_STEP = 0.15  # s between looks at a tool on its way to a surface: long enough for the force to build up
_STILL = 0.0006  # m, and
_STEADY = 0.02  # a share of the force: with less change from one look to the next, it has got there
_BUILDING = 3.0  # s that a soft servo may take to build up the force
_WIPING_SPEED = 0.05  # m/s of a tool that presses, by default; faster, friction makes a hard one chatter
_TRIAL_SPEED = 0.1  # a share of the limits at which speed, and not acceleration, sets a move's pace


def impedance_for(arm: Arm, dt: float, settings: dict[str, Any] | None) -> CartesianImpedance | None:
    """Return the control law for the arguments of `comply`: for a script, and again for its replay."""
    return None if settings is None else CartesianImpedance(arm, dt, validate(Compliance, settings, "comply"))


class Complying(Commander):
    """A Commander whose moves can be compliant."""

    _compliance: Compliance | None = None

    def comply(
        self, stiffness: ArrayLike | None = None, force: ArrayLike | None = None, travel: float | None = None
    ) -> None:
        """From where the arm is now, hold and move with springs between the tool and its path. `None` ends that.

        With a force, this returns once the tool has met a surface, or has gone as far as it may.

        Args:
            stiffness: Along the world's x, y and z (N/m) and about them (N m/rad), or one number for all, in N/m.
                With 0 and no force, a person can guide the arm by hand.
            force: That the tool exerts, N, in the world frame.
            travel: How far the force may take the tool beyond its path, m; the default is 0.03.
        """
        given = {"stiffness": stiffness, "force": force, "travel": travel}
        lists = {key: floats(f"The {key}", value, None) for key, value in given.items() if value is not None}
        if lists and stiffness is None:
            raise InputError("comply needs a stiffness, such as [500, 500, 0, 30, 30, 30] to press along z.")
        settings = {key: value[0] if len(value) == 1 else value for key, value in lists.items()}
        impedance = impedance_for(self.arm, self.dt, settings or None)
        self._await_arrival(self._turn)
        if impedance and self._connection.status.top_speed:  # with a wrong model, a soft arm would fall
            self._prove()
        elif not (impedance or self._compliance):
            return
        self._hold_with(impedance)
        if impedance and any(impedance.compliance.force):
            self._await_surface(impedance.compliance)

    def stop(self) -> None:
        """As `Commander.stop`. It ends the force of `comply`, which would take the tool further. The springs stay."""
        super().stop()
        if (given := self._compliance) and any(given.force) and not self._closed and self._connection.status.engaged:
            with suppress(Superseded):
                self._hold_with(impedance_for(self.arm, self.dt, {"stiffness": given.stiffness}))

    def _hold_with(self, impedance: CartesianImpedance | None) -> None:
        with self._commanding() as connection:
            turn, self._compliance = self._take_turn(), impedance.compliance if impedance else None
            connection.comply(impedance)
        self._hold(turn)

    def _require_unguided(self) -> None:
        if self._compliance and self._compliance.guides:
            raise InputError("The arm has no stiffness, so it follows only a hand. Call `comply(None)` to move it.")

    def recover(self) -> None:
        """As `Commander.recover`. After a safety stop the arm is stiff, so that it does not press on by itself."""
        with self._ticking:
            if self._compliance and not self._closed and self._connection.status.reason:
                self._compliance = None
                self._connection.comply(None)
        super().recover()

    def _await_surface(self, compliance: Compliance) -> None:
        force, tool = np.array(compliance.force), self.arm.tool_position
        self.wait(_SETTLING_STEP)
        for _ in range(round((2 * compliance.travel / APPROACH_SPEED + _BUILDING) / _SETTLING_STEP)):
            before = self.state
            self.wait(_SETTLING_STEP)
            after = self.state
            growth = (before.external_force - after.external_force) @ force / (force @ force)
            if np.linalg.norm(tool(after.q) - tool(before.q)) < _STILL and growth < _STEADY:
                return

    def _wiping_speed(self, call: str, arguments: dict[str, Any]) -> float:
        """Return the share of the limits at which this move keeps the tool to `_WIPING_SPEED`."""
        with self._planning:
            state = self.state
            asked = arguments | arrangement(self.arm, state) | {"speed": _TRIAL_SPEED}
            motion = plan_move(self._planner, call, np.r_[state.q, 0 * state.v], asked)
        fastest = float(np.linalg.norm(self.arm.tool_velocity(motion.q, motion.v), axis=1).max())
        return _TRIAL_SPEED * _WIPING_SPEED / max(fastest, _WIPING_SPEED)

    def _start_move(
        self, call: str, arguments: dict[str, Any], turn: int | None = None, planner: MovePlanner | None = None
    ) -> int:
        if call != "hold":
            self._require_unguided()
        if self._compliance and any(self._compliance.force) and arguments.get("speed", 0) is None:
            arguments = arguments | {"speed": self._wiping_speed(call, arguments)}
        turn = super()._start_move(call, arguments, turn, planner)
        if self._compliance:  # such an arm is not meant to end exactly at its goal
            self._goal = None
        return turn
