"""`robot.comply`: moves that give way, press with a force, or leave the arm to a hand."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.controllers.compliance import Compliance
from armloop.controllers.tracking.impedance import APPROACH_SPEED, CartesianImpedance
from armloop.dynamics.arguments import floats
from armloop.dynamics.arm import Arm
from armloop.launch.commanding import Commander
from armloop.planning.moves import MovePlanner

_SETTLING_STEP = 0.15  # s between looks at a tool on its way to a surface: long enough for the force to build up
_STILL = 0.1  # of the approach speed, below which it has got there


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
        with self._commanding() as connection:
            turn, self._compliance = self._take_turn(), impedance.compliance if impedance else None
            connection.comply(impedance)
        self._hold(turn)
        if impedance and any(impedance.compliance.force):
            self._await_surface(impedance.compliance.travel)

    def recover(self) -> None:
        """As `Commander.recover`. After a safety stop the arm is stiff, so that it does not press on by itself."""
        with self._ticking:
            if self._compliance and not self._closed and self._connection.status.reason:
                self._compliance = None
                self._connection.comply(None)
        super().recover()

    def _await_surface(self, travel: float) -> None:
        self.wait(_SETTLING_STEP)
        for _ in range(round((2 * travel / APPROACH_SPEED + 1) / _SETTLING_STEP)):
            before = self.arm.tool_position(self.state.q)
            self.wait(_SETTLING_STEP)
            if np.linalg.norm(self.arm.tool_position(self.state.q) - before) < _STILL * APPROACH_SPEED * _SETTLING_STEP:
                return

    def _start_move(
        self, call: str, arguments: dict[str, Any], turn: int | None = None, planner: MovePlanner | None = None
    ) -> int:
        if self._compliance and self._compliance.guides and call != "hold":
            raise InputError("The arm has no stiffness, so it follows only a hand. Call `comply(None)` to move it.")
        turn = super()._start_move(call, arguments, turn, planner)
        if self._compliance:  # such an arm is not meant to end exactly at its goal
            self._goal = None
        return turn
