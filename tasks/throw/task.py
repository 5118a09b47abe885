"""Throw a ball to a point on the floor, or into a bin."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.arm import HOLDING_SHARE, Arm
from armloop.dynamics.compiler.equations import link_poses
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.fingers import Linkage
from armloop.dynamics.lengths import not_metres, room_for
from armloop.dynamics.problem import LeastSquares, Problem, System
from armloop.planning.arguments import require_near, require_small
from armloop.planning.trajectory import Trajectory
from armloop.planning.validation import heaviest_held, heaviest_payload
from armloop.runtime.history import History
from armloop.tasks.kinds import ThrowOptions
from armloop.tasks.task import Stage, Task
from armloop.tasks.throw.ball import Bin, HeldBall, hand_links
from armloop.tasks.throw.equations import ThrowEquations, flight_kernel, miss_kernel
from armloop.tasks.throw.grasp import INSET
from armloop.tasks.throw.holding import held_ball
from armloop.tasks.throw.releases import releases
from armloop.tasks.throw.scene import ThrowScene

STEPS, RELEASE = 160, 100
"""A throw has this many steps. The ball leaves halfway through the step that ends at knot `RELEASE`."""

TOO_HIGH = 0.01
"""A ball that hits something so many metres above the target has not come down there."""

_USUAL_DISTANCES = (1.65, 1.4, 1.2, 1.0, 0.8, 0.6)  # arm lengths to the default target: the first that works
_FARTHEST = 40.0  # m; a ball would have to leave at 20 m/s, so such a target is in another unit
_OPENED = 0.02  # of its stroke: a gripper that has opened by less has not moved, but for its encoder's noise
_LOST = 0.1  # of its stroke: more than a soft ball yields in a swing
_LANDING = 3000.0  # the weight of a miss, in arm lengths: it outweighs all effort. Chosen by trial
_SERVO_SHARE = 0.75  # of its torque for holding: the rest covers heavier links and the error of weighing
_SETTLING = 0.5  # s after the latest landing, to see whether the ball stays in a bin


class Forecast(NamedTuple):
    """What rehearsals tell of a throw, m.

    Attributes:
        scatter: The root-mean-square miss, over the errors that no arm repeats.
        shift: How far the fingers move the landing from where an ideal release would have it, (2,).
    """

    scatter: float
    shift: Array


class Throw(Task):
    """See `ThrowOptions`. A motion is the arm's poses at the knots, (STEPS + 1, n).

    Attributes:
        target: On the floor, or the centre of the bin's rim; m, (3,).
        opens_at: The tick at which the gripper is to be told to open, s.
        values: The parameters of the throw's costs. Changing them compiles nothing. `ball` is the radius, the air's
            resistance, the longest flight, the steepness of its end, the `centre`, and then the scene.
        grasp: None if the arm has no fingers. The release is then ideal: at once, with the tool's velocity.
        centre: Of the ball, in the tool's frame; m, (3,).
        forecast: What the controller's rehearsals found, if it made any.
    """

    held_object: HeldBall
    forecast: Forecast | None = None

    needs_gripper, hand = True, "object"
    constrained = False  # a throw works near its limits, and `excess` has its own

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(ThrowOptions, options, "task")
        super().__init__(arm, dt)
        self.gravity, floor = float(-arm.tree.gravity[2]), arm.robot.scene.floor
        if floor is None or self.gravity <= 0 or arm.tree.gravity[:2].any():
            raise InputError("A throw needs a floor, and gravity that points straight down. Set scene.floor.")
        if not arm.limits.torque.all():
            idle = arm.joints[arm.limits.torque.argmin()]
            raise InputError(
                f"A throw needs a motor on every joint, and {idle!r} has none. Leave it out of arm.joints."
            )
        require_small(arm, "task.tolerance", given.tolerance, 0.02)
        if given.place:
            require_near(arm, "The throw's target", given.place, _FARTHEST)
        if given.bin and (height := given.bin.height or 0.0) - floor > room_for(arm.size):
            raise not_metres("The bin's height", height, abs(height), 0.4 * arm.size)
        self.start, self.floor, self.tolerance = self.pose("start", given.start), floor, given.tolerance
        self.base = np.array(ca.evalf(link_poses(arm.tree, ca.SX(self.start))[0][0])).ravel()[:2]
        fit = arm.robot.identified
        drawn = Arm(arm.robot.nominal) if arm.robot.nominal else arm  # a fit must not change the ball
        self.ball, self.grasp = held_ball(drawn, given)
        self.centre = self.grasp.pose[:3] if self.grasp else np.zeros(3)
        self.may_touch = [given.object] if given.object else []
        links, model = hand_links(drawn.tree, 0.2 * arm.size + self.ball.radius), drawn.robot.model
        self._hand = [model.body(body).name for body, at in drawn.tree.bodies.items() if at.link in links]

        self.release_delay = arm.robot.release_delay if given.release_delay is None else given.release_delay
        stated = "drag_scale" in given.model_fields_set
        self.drag_scale = fit.drag_scale if fit and not stated else given.drag_scale
        slowness = 2.5 / np.median(self.envelope.speed / self.envelope.unit)
        wind_up = given.wind_up or float(np.clip(slowness, 1, 3))
        self.opens_at = dt * round((wind_up - self.release_delay) / dt)
        if self.opens_at < 0.1:
            raise InputError("task.release_delay leaves no time to grip the ball. Make task.wind_up longer.")
        self.step = (self.opens_at + self.release_delay) / (RELEASE - 0.5)
        self._place(given.place)

    def _place(self, place: tuple[float, float] | None) -> None:
        """Set all that depends on where the target is."""
        given, radius = self.options, self.ball.radius
        height = self.floor
        if given.bin:
            height = self.floor + 0.4 * self.arm.size if given.bin.height is None else given.bin.height
            if given.bin.diameter <= 2.2 * radius or height <= self.floor + radius:
                raise InputError(
                    f"A ball {2 * radius:g} m across does not fit a bin {given.bin.diameter:g} m across and "
                    f"{height - self.floor:g} m high. Change task.bin, or task.ball.radius."
                )
        self.target = np.r_[self._usual_target(height) if place is None else place, height]
        self.bin = Bin(self.target, given.bin.diameter / 2, self.floor) if given.bin else None
        pose = self.grasp.pose if self.grasp else None
        self.held_object = HeldBall(self.ball, self._hand, self.floor, self.bin, pose, given.object)
        self.markers = np.empty((0, 3)) if self.bin else self.target[None]
        distance = min(float(np.linalg.norm(self.target[:2] - self.base)), 100.0)
        span = distance + self.arm.size + height - self.floor
        longest = 1.3 * np.sqrt(2 * span / self.gravity)
        settling = 0.0 if given.object else _SETTLING  # the scene's objects are followed after the task too
        needed = round(max(STEPS * self.step, RELEASE * self.step + longest + settling), 1) + 0.1
        if given.duration and given.duration < needed - settling:
            raise InputError(f"task.duration must be at least {needed - settling:.1f} s for this throw. Leave it out.")
        self.duration = given.duration or round(needed, 1)
        # The ball clears the near rim if it comes down more steeply than this.
        steepness = min(0.9, (radius + 0.35 * (self.bin.radius - radius)) / self.bin.radius + 0.1) if self.bin else 0.0
        self.values = {
            "goal": self.target + np.r_[given.aim, 0.0 if self.bin else radius],
            "ball": np.r_[
                radius,
                self.ball.resistance * self.drag_scale,
                longest,
                steepness,
                self.centre,
                self._scene.values(self.base, self.target[:2])[0],
            ],
            "load": self.ball.mass * (np.arange(STEPS + 1) < RELEASE)[:, None],
        }

    def _usual_target(self, height: float) -> Array:
        """Return a point ahead that the arm can throw to with speed to spare, or the nearest that it can."""
        arm, random = self.arm, np.random.default_rng(0)
        side = round((self.base[1] + arm.tool_position(self.start)[1]) / 2, 1) + 0.0
        for distance in _USUAL_DISTANCES:
            wish = np.array([round(20 * (self.base[0] + distance * arm.size)) / 20, side])
            landings = releases(arm, self.envelope, self.start, np.r_[wish, height], 0.6, random, 256)[2]
            nearest = landings[np.argsort(np.linalg.norm(landings - wish, axis=1))[8]]
            if np.linalg.norm(nearest - wish) < 0.02 * arm.size:
                return wish
        return nearest.round(2) + 0.0

    def toward(self, place: Array, aim: tuple[float, float] | None = None) -> "Throw":
        """Return this throw with another target (x, y), and perhaps another aim."""
        other = copy.copy(self)
        other.options = self.options.model_copy(update={"aim": aim or self.options.aim})
        other._forget_problem()
        for name in ("surroundings", "checker") if self.bin else ():
            vars(other).pop(name, None)
        other._place((place[0], place[1]))
        return other

    @cached_property
    def _scene(self) -> ThrowScene:
        return ThrowScene(self.arm, self.envelope, self.start, self.ball.radius, self.options.object)

    @cached_property
    def equations(self) -> ThrowEquations:
        """What its costs and its controllers' are written in."""
        radius, spheres = self.bin.radius if self.bin else 0.0, self._scene.spheres
        return ThrowEquations(
            self.arm.mechanism, self.envelope, self.start, self.floor, self.checker.margin, radius, spheres
        )

    @cached_property
    def _missing(self) -> Kernel:
        return miss_kernel(self.equations, len(self.values["ball"]))

    def near(self, poses: Array) -> dict[str, Array]:
        """Return the `values` that change for motions near this one, if the costs cannot see the whole scene."""
        if not self._scene.crowded:
            return {}
        scene = self._scene.values(self.base, self.target[:2], poses)
        return {"ball": np.hstack([np.tile(self.values["ball"][:7], (len(scene), 1)), scene])}

    def landing(self, q: ArrayLike, v: ArrayLike) -> Array:
        """Return where the model has a ball come down that is let go at `q`, `v` (..., n); its centre, m, (..., 3)."""
        return self.values["goal"] + self._missing(q, v, self.values["goal"], self.values["ball"])

    def flown(self, position: Array, velocity: Array) -> Array:
        """Return where the model has a ball come down that is in flight, (3,) each; its centre, m, (3,)."""
        return flight_kernel(self.gravity)(position, velocity, self.values["goal"][2], self.values["ball"][1])

    def make_problem(self) -> Problem:
        equations, n, limit, values = self.equations, self.arm.n, self.arm.robot.peak_torque, dict(self.values)
        system = System(
            equations.step, 2 * n, n, self.step, low=-limit, high=limit, parameters={"load": values.pop("load")}
        )
        values["leaving"] = np.zeros((STEPS + 1, 1))
        values["leaving"][RELEASE - 1 : RELEASE + 2, 0] = _LANDING / 3, _LANDING, _LANDING / 3
        return Problem(system, STEPS, LeastSquares(equations.running), LeastSquares(equations.final), values)

    def heaviest_payload(self, motion: Trajectory) -> float:
        """A drive that falls behind its swing cannot brake in time. A servo must hold each of its poses."""
        if self.arm.actuators.kind == "position":
            return self.ball.mass + heaviest_held(self.arm, motion.q, _SERVO_SHARE)
        return self.ball.mass + heaviest_payload(self.arm, motion, HOLDING_SHARE)

    def make_ready(self, stage: Stage) -> None:
        """Have the ball put in the hand, and warn whoever stands near."""
        if not self.options.object:
            if self.grasp or not stage.emulated:  # where opening is an ideal release
                stage.grip(0.0)
            stage.ask(
                f"Hold the ball between the open jaws, its centre {100 * INSET:g} cm from their tips. They close next."
            )
        stage.grip(1.0)
        x, y, _ = self.target
        stage.ask(
            f"The ball should land at ({x:.2f}, {y:.2f}) m, {np.linalg.norm(self.target[:2] - self.base):.2f} m from "
            "the arm. A gripper that opens early or late sends it anywhere along the swing: keep all of that clear. "
            "Stand clear: the arm throws next."
        )

    def metrics(self, history: History) -> dict[str, Any]:
        """`landing` (x, y) is where the plant saw the ball come down; None, like `miss_m`, if it did not.

        `cost` is the problem's, with that miss in place of a predicted one. Without a landing it is None too.
        `release_shift` is how far the fingers were expected to move the landing. A gripper that never opens makes the
        throw a miss, on a real arm too.
        """
        last, metrics = {event.kind: event for event in history.events}, super().metrics(history)
        landing, miss = None, None
        if "landing" in last:
            landing = last["landing"].details["position"][:2]
            miss = float(np.linalg.norm(landing - self.target[:2]))
            metrics["cost_terms"]["landing"] = self.step / 2 * (_LANDING * miss / self.arm.size) ** 2
        else:
            del metrics["cost_terms"]["landing"]
        metrics["cost"] = None if miss is None else sum(metrics["cost_terms"].values())

        released = round(last["release"].time, 9) if "release" in last else None
        if history.simulated:
            # What stops a ball above the target, such as a shelf, makes a landing too.
            is_down = landing and last["landing"].details["position"][2] < self.values["goal"][2] + TOO_HIGH
            hit = miss is not None and miss <= self.tolerance and is_down
            if self.bin:  # an object's bin may have no walls, so it must come in from above
                entered = not self.options.object or (landing is not None and last["landing"].details["on"] == "bin")
                hit = metrics["in_bin"] = entered and "bin" in last and last["bin"].details["inside"]
            metrics["reached"] = not metrics["collisions"] and hit
        elif history.grip.size and history.grip[0, 0] - history.grip.min() < _OPENED:
            metrics["reached"] = False  # the ball is still in the hand
        elif self.grasp and history.grip.size and not Linkage.holds(history.grip[0, 0], 1.0):
            metrics["reached"] = False  # the fingers had closed on nothing
        elif self.grasp and history.grip.size and history.grip.max() - history.grip[0, 0] > _LOST:
            metrics["reached"] = False  # the fingers have closed where it was
        elif history.time[-1] >= self.opens_at:  # on a real arm, nothing watches the ball
            released = self.opens_at + self.release_delay
        scatter, shift = (self.forecast.scatter, self.forecast.shift.tolist()) if self.forecast else (None, None)
        where = {"miss_m": miss, "scatter_m": scatter, "landing": landing, "target": self.target[:2].tolist()}
        how = {"release": "fingers" if self.grasp else "ideal", "release_time": released, "release_shift": shift}
        strikes = sum(event.kind == "strike" for event in history.events) if history.simulated else None
        return where | how | {"strikes": strikes} | metrics
