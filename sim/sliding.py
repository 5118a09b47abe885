"""Coulomb friction for an arm that slides over the scene.

MuJoCo's convex contact pushes a sliding body off the surface, in proportion to its speed. From a few mm/s on the body
hops, and a steady 5 N becomes blows of 20. De Saxcé's correction takes that term out of the normal direction.
"""

from collections.abc import Sequence

import mujoco
import numpy as np


def correct_sliding(model: mujoco.MjModel, data: mujoco.MjData, of_arm: Sequence[bool]) -> None:
    """Between the two halves of a step: correct each contact of a geom that is `of_arm` with one that is fixed."""
    elliptic = model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    contacts, wanted = data.contact, data.efc_aref
    for place, (geoms, row) in enumerate(zip(contacts.geom.tolist(), contacts.efc_address.tolist(), strict=True)):
        if row < 0 or contacts.dim[place] < 3 or not (of_arm[geoms[0]] or of_arm[geoms[1]]):
            continue
        if model.body_weldid[model.geom_bodyid[geoms]].all():
            continue
        if elliptic:
            wanted[row] -= contacts.friction[place, 0] * np.hypot(wanted[row + 1], wanted[row + 2])
        else:  # the pyramid's edges come in pairs, normal plus and minus friction
            edges = wanted[row : row + 2 * (contacts.dim[place] - 1)]
            edges -= max(abs(edges[0] - edges[1]), abs(edges[2] - edges[3])) / 2
