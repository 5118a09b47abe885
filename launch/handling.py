"""A script's calls on loose objects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.dynamics.lengths import not_metres, room_for
from armloop.dynamics.objects import checked_poses
from armloop.launch.commanding import Commander
from armloop.runtime.objects import arrangement


class Handling(Commander):
    """A Commander that knows of loose objects."""

    def observe_objects(self, poses: Mapping[str, ArrayLike | None]) -> None:
        """Tell where objects are, as a camera would: each by a position, alone or followed by an orientation.

        None says that an object is gone. `state.objects` has these poses from the next tick on. In a simulation too
        they stand in for the true ones from then on, and they move nothing.
        """
        checked = checked_poses(self.arm.robot, poses)
        for name, pose in checked.items():
            if (distance := float(np.linalg.norm(pose[:3] - self.arm.tree.links[0].origin))) > room_for(self.arm.size):
                raise not_metres(f"The position of {name!r}", pose[:3], distance, self.arm.size / 2)
        with self._ticking:
            self._require_open()
            self._connection.observe_objects(checked)
        index = self._connection.status.index
        self._wait_until(lambda status: status.index > index, raises=False)

    def _arrangement_for(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the objects for a task with these options. One that names the held `object` deals with it itself."""
        state = self.state
        return arrangement(self.arm, replace(state, held=None) if options.get("object") == state.held else state)
