"""Where a simulation's loose objects truly are."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.objects import loose_bodies, pose_indices
from armloop.sim.physics import Physics


class SimulatedObjects:
    """The objects in `physics`. They go on from where they are in the simulation that it replaces, if any."""

    def __init__(self, physics: Physics, before: "SimulatedObjects | None" = None) -> None:
        model, self._qpos, self._qvel = physics.model, physics.data.qpos, physics.data.qvel
        bodies = loose_bodies(model)
        self._poses = pose_indices(model, bodies)
        self._speeds = model.body_dofadr[list(bodies.values())][:, None] + np.arange(6)
        if before:
            self._qpos[self._poses], self._qvel[self._speeds] = before.poses(), before._qvel[before._speeds]

    def poses(self) -> Array:
        """Return their positions and quaternions, (count, 7), in the order of `loose_bodies`."""
        return np.asarray(self._qpos[self._poses])
