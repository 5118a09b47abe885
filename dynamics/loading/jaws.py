"""Where a gripper's shapes oppose each other: its sides, its axes and its pads. Vectors are in the world."""

import itertools
from collections.abc import Callable

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.loading.hands import Hand, carried
from armloop.dynamics.loading.hulls import crossings
from armloop.dynamics.loading.joints import HINGE
from armloop.dynamics.loading.shapes import Outline, shapes_of

_PAD, _TIP = 0.17, 0.02  # of a finger's length, from its end to the middle of its pad, and to its tip
_BAND = 0.04  # likewise, to either side of them
_ALIGNED = 0.85  # the cosine within which a direction is taken to be an axis of the hand
_FLAT = 3e-4  # m by which the pads of a closed gripper may overlap
_HOLLOW = 5e-4  # m by which a hull may stand proud of a face
_NARROWEST = 2e-3  # m; what opens no further is no gripper


class Jaws:
    """Measures a hand in `poses`, which run from open to closed.

    Attributes:
        data: The model's, for the frames of bodies.
        sides: The shapes on either side of the gap; a fixed jaw's are first. Empty if no shapes oppose each other.
        axis, approach: From the first side to the second, and from the palm to the tips.
        length: Of the fingers, m.
    """

    def __init__(self, model: mujoco.MjModel, hand: Hand, poses: Array) -> None:
        self._model, self._hand, self.poses, self.data = model, hand, poses, mujoco.MjData(model)
        self.sides: list[list[Outline]] = []
        solid = {body: shapes for body in hand.fingers if (shapes := shapes_of(model, carried(model, [body])))}
        roots, fingers = list(solid), list(solid.values())
        if not (fingers and hand.body):
            return
        near, closed = (self._centres(fingers, index) for index in (len(poses) * 3 // 4, -1))
        closing = closed - near
        speeds = np.linalg.norm(closing, axis=1)
        if speeds.max() < 1e-6:
            return
        fastest, moves = closing[speeds.argmax()], speeds > 0.05 * speeds.max()  # a crank is no finger
        fingers, closing, roots = (
            list(itertools.compress(fingers, moves)),
            closing[moves],
            np.array(roots)[moves].tolist(),
        )
        palm = model.body_parentid[roots[0]]
        pivots = [joint for joint in model.body_jntadr[roots] if model.jnt_type[joint] == HINGE]
        bases = [self.data.xanchor[[model.body_jntadr[hand.body]]], self.data.xanchor[pivots]]
        bases = [
            each.mean(axis=0) for each in (*bases, Outline.cloud(shapes_of(model, [palm]), self.data)) if len(each)
        ]
        self.approach = _aligned(closed[moves].mean(axis=0) - bases, self.data.xmat[palm].reshape(3, 3).T)
        self.axis = _square(-fastest, self.approach)
        self.length = float(np.ptp(Outline.cloud(list(itertools.chain(*fingers)), self.data) @ self.approach))
        second = closing @ self.axis < 0
        sides = [list(itertools.chain(*itertools.compress(fingers, chosen))) for chosen in (~second, second)]
        sides[0] = sides[0] or shapes_of(model, np.flatnonzero(model.body_weldid == hand.body).tolist())
        if all(sides) and max(self._reaches(sides)) - min(self._reaches(sides)) < self.length / 2:
            self.sides = sides
            widths = self.widths(self.pads())
            self.sides = sides if widths[0] - widths[-1] > _NARROWEST and widths[0] > 0 else []

    def cut(self, slabs: Callable[[Outline, Array], list[Array]]) -> None:
        """Replace each shape whose hull hides its face by its `slabs`, which are given the approach in its frame."""
        self.show(-1)
        begins = min(self._reaches(self.sides)) - self.length / 2
        for side, inward in zip(self.sides, (self.axis, -self.axis), strict=True):
            for shape in [shape for shape in side if (shape.placed(self.data) @ self.approach).max() > begins]:
                along = self.approach @ self.data.xmat[shape.body].reshape(3, 3)
                pieces = [shape._replace(points=points) for points in slabs(shape, along)]
                others = [each for each in side if each is not shape]
                levels = [level for piece in pieces if (level := self._middle(piece)) > begins]
                hidden = [self._depth(side, x, inward) - self._depth(others + pieces, x, inward) for x in levels]
                if max(hidden, default=0.0) > _HOLLOW:
                    side[:] = others + pieces

    def _middle(self, shape: Outline) -> float:
        heights = shape.placed(self.data) @ self.approach
        return float(heights.min() + heights.max()) / 2

    def _depth(self, shapes: list[Outline], level: float, inward: Array) -> float:
        """Return how far these shapes reach into the gap at a level of the approach, m."""
        return max((self._section(shape, level) @ inward).max(initial=-1e3) for shape in shapes)

    def _section(self, shape: Outline, level: float) -> Array:
        """Return points whose hull is a shape's cross-section at this level of the approach."""
        points = shape.placed(self.data)
        beyond = points @ self.approach >= level
        return crossings(points[beyond, None], points[~beyond], self.approach, level)

    def show(self, index: int) -> None:
        """Put `data` in one of the poses."""
        self.data.qpos[:] = self.poses[index]
        mujoco.mj_kinematics(self._model, self.data)

    def pads(self, back: float = _PAD) -> Array:
        """Return the points of both sides that face each other when closed, in each pose; (poses, 2, 3)."""
        self.show(-1)
        level = min(self._reaches(self.sides)) - back * self.length
        marks = [self._face(side, level, sign) for side, sign in zip(self.sides, (1, -1), strict=True)]
        found = []
        for index in range(len(self.poses)):
            self.show(index)
            found.append([mark.placed(self.data)[0] for mark in marks])
        return np.array(found)

    def widths(self, pads: Array) -> Array:
        """Return the gaps between `pads` along the axis."""
        return (pads[:, 1] - pads[:, 0]) @ self.axis

    def meeting(self) -> float:
        """Return the share of the poses after which the pads or the tips touch; 1 if they never do."""
        gaps = np.minimum(self.widths(self.pads()), self.widths(self.pads(_TIP)))
        if gaps[-1] > -_FLAT or gaps[0] <= 0:
            return 1.0
        first = int((gaps < 0).argmax())
        return float(first - gaps[first] / (gaps[first] - gaps[first - 1])) / (len(gaps) - 1)

    def _centres(self, fingers: list[list[Outline]], index: int) -> Array:
        self.show(index)
        return np.array([Outline.cloud(shapes, self.data).mean(axis=0) for shapes in fingers])

    def _reaches(self, sides: list[list[Outline]]) -> list[float]:
        return [(Outline.cloud(side, self.data) @ self.approach).max() for side in sides]

    def _face(self, side: list[Outline], level: float, sign: int) -> Outline:
        """Return the middle of what a side turns to the gap at this `level` of the approach, as a shape of a point."""
        levels = level + _BAND * self.length * np.array([-1, 0, 1])  # a pad may be studded
        cuts = [(shape, cut) for shape in side for each in levels if len(cut := self._section(shape, each))]
        beyond = [(shape, shape.placed(self.data)) for shape in side]
        cuts = cuts or [(shape, points) for shape, points in beyond if (points @ self.approach).max() >= level]
        shape = max(cuts, key=lambda each: (sign * each[1] @ self.axis).max())[0]
        points, across = np.vstack([each[1] for each in cuts]), np.cross(self.approach, self.axis)
        depths, sideways = sign * points @ self.axis, points @ across
        sideways = sideways[depths > depths.max() - self.length / 20]
        middle = level * self.approach + sign * depths.max() * self.axis
        middle += (sideways.min() + sideways.max()) / 2 * across
        local = (middle - self.data.xpos[shape.body]) @ self.data.xmat[shape.body].reshape(3, 3)
        return shape._replace(points=local[None])


def _square(direction: Array, normal: Array) -> Array:
    """Return the unit vector along what is left of `direction` square to a unit `normal`."""
    rest = direction - normal * (normal @ direction)
    return rest / max(float(np.linalg.norm(rest)), 1e-12)


def _aligned(guesses: Array, frame: Array) -> Array:
    """Return the row of `frame`, or its opposite, that the first of `guesses` is near to; or else the first guess."""
    guesses = np.array([_square(guess, np.zeros(3)) for guess in guesses])
    for cosines in guesses[guesses @ guesses[0] >= 0] @ frame.T:
        if abs(cosines[nearest := np.abs(cosines).argmax()]) > _ALIGNED:
            return np.sign(cosines[nearest]) * frame[nearest]
    return guesses[0]
