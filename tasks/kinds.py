"""The tasks that launch files can name, and their options. Imports no numerical library."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from armloop.common.kinds import Kind
from armloop.common.log_spec import LogSpec
from armloop.common.schema import FilePath, Point, Section

MAX_DURATION = 7200.0
Duration = Annotated[float, Field(gt=0, le=MAX_DURATION)]
Coordinate = Annotated[float, Field(ge=-1e4, le=1e4)]
Place = tuple[Coordinate, Coordinate]
Spread = Annotated[float, Field(ge=0.001, le=1.5)]
Share = Annotated[float, Field(gt=0, le=1)]
Pose = list[float] | dict[str, float]


class TaskOptions(Section):
    """What every task takes.

    Attributes:
        start: Joint positions to start from; the default is the arm's home.
        duration: Seconds; the default is as long as the arm needs.
    """

    start: Pose | None = None
    duration: Duration | None = None


class MotionOptions(TaskOptions):
    """What the tasks take that move the tool through the scene.

    Attributes:
        may_touch: Parts of the scene, such as "floor" or "obstacle 1", which the arm need not avoid nor stop for.
    """

    may_touch: list[str] = Field(default_factory=list)


class ReachOptions(MotionOptions):
    """The options of `reach`.

    Attributes:
        target: For the tool, m, world frame; the default is a point that this arm can reach.
        orientation: For the tool: roll, pitch and yaw in rad, or a quaternion (w, x, y, z).
        goal: Joint positions to go to, in place of `target` and `orientation`.
        speed: A share of the limits, up to 1; the default is gentle.
        max_tilt: What points up in the tool at the start stays within this angle of that, rad.
        tolerance: The distance that counts as reached, m; the default is 5 mm, or 10 mm on position servos.
            It must be held through the last 0.2 s, as must an orientation to 0.03 rad.
        spread: For `armloop train`: how far each joint may start from `start`, rad.
    """

    target: Point | None = None
    orientation: Annotated[list[float], Field(min_length=3, max_length=4)] | None = None
    goal: Pose | None = None
    speed: Share | None = None
    max_tilt: Annotated[float, Field(gt=0, le=math.pi)] | None = None
    tolerance: PositiveFloat | None = None
    spread: Spread = 0.3

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if self.goal is not None and (self.target or self.orientation):
            raise ValueError("goal is in joints, and leaves no choice of target or orientation. Give one or the other")
        return self


class PickOptions(MotionOptions):
    """The options of `pick`.

    Attributes:
        object: One of `scene.objects`, or a free body of the robot file; the default is the only one.
        to: Where to put its centre, m; with x and y alone, on what is there. Without this it stays in the hand.
        orientation: For it there. By default it lies on the same side, at any yaw.
        speed: A share of the limits, up to 1, for the ways there and on; the default is gentle.
        tolerance: The distance from `to` that counts as reached, m; the default is 10 mm.
    """

    object: str | None = None
    to: Place | Point | None = None
    orientation: Annotated[list[float], Field(min_length=3, max_length=4)] | None = None
    speed: Share | None = None
    tolerance: PositiveFloat | None = None

    @model_validator(mode="after")
    def _turned_where_put(self) -> Self:
        if self.orientation and not self.to:
            raise ValueError("orientation is for the object where it is put down. Give `to` as well")
        return self


class PushOptions(MotionOptions):
    """The options of `push`.

    Attributes:
        object: As for pick.
        to: (x, y) for its centre, on the surface that it lies on; m.
        tolerance: The distance from `to` that counts as reached, m; the default is 10 mm.
    """

    object: str | None = None
    to: Place | None = None
    tolerance: PositiveFloat | None = None


class ViaOptions(MotionOptions):
    """The options of `via`.

    Attributes:
        points: For the tool to pass through, m, world frame; it stops at the last.
        times: When it is to be at each, s; the default is a comfortable pace.
        speed: A share of the limits, up to 1, in place of `times`.
        tolerance: As for reach.
    """

    points: Annotated[list[Point], Field(min_length=1, max_length=100)] | None = None
    times: list[Duration] | None = None
    speed: Share | None = None
    tolerance: PositiveFloat | None = None

    @model_validator(mode="after")
    def _one_time_each(self) -> Self:
        if self.times and (len(self.times) != len(self.points or ()) or self.times != sorted({*self.times})):
            raise ValueError("times needs one rising time for each of the points")
        if self.times and self.speed:
            raise ValueError("times leave no choice of speed. Give one or the other")
        return self


class TrackOptions(MotionOptions):
    """The options of `track`.

    Attributes:
        waypoints: A path or a log, with columns x, y, z (m) and any orientation, or one for each joint; and optionally
            time (s) and grip.
        log: How to read it, if its headers do not say.
        size, period: Of the figure eight that is drawn without waypoints: half its width (m), and one lap (s).
            The defaults are what fits, up to 15% of the arm's length, and 4 s, or more on a slow arm.
        tolerance: The root-mean-square error that counts as tracked, m; the default is as for reach.
    """

    waypoints: FilePath | None = None
    log: LogSpec = LogSpec()
    size: PositiveFloat | None = None
    period: Annotated[float, Field(ge=0.1, le=MAX_DURATION)] = 4.0
    tolerance: PositiveFloat | None = None


class SwingUpOptions(TaskOptions):
    """The options of `swingup`.

    Attributes:
        goal: Joint positions to balance at, within 0.05 rad through the last 0.5 s; the default puts the mass highest.
        spread: As for reach.
    """

    goal: Pose | None = None
    spread: Spread = 0.3


class ExciteOptions(TaskOptions):
    """The options of `excite`. For a sliding joint, 0.1 m counts as a radian.

    Attributes:
        range: How far each joint may go from the start, rad.
        speed: How fast, rad/s. It never takes more than half of a joint's limit.
        seed: Another seed gives another motion.
    """

    duration: Annotated[float, Field(ge=2, le=600)] = 30.0
    range: PositiveFloat = 1.0
    speed: PositiveFloat = 2.5
    seed: int = Field(default=0, ge=0)


class BallOptions(Section):
    """`mass` in kg and `radius` in m; the defaults suit the arm. A number alone is the mass."""

    mass: Annotated[float, Field(ge=1e-4, le=1000)] | None = None
    radius: Annotated[float, Field(ge=1e-3, le=0.5)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_mass(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"mass": given}


class BinOptions(Section):
    """A round bin, in m. `true` alone takes the defaults, and [x, y, height] also places it.

    Attributes:
        center: (x, y); the default is the task's target.
        height: Of its rim, world frame; the default suits the arm.
        diameter: Inside.
    """

    center: Place | None = None
    height: float | None = None
    diameter: Annotated[float, Field(gt=0, le=5)] = 0.15

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, given: Any) -> Any:
        given = {} if given is True else {"center": given} if isinstance(given, list | tuple) else given
        if isinstance(given, dict) and isinstance(center := given.get("center"), list | tuple) and len(center) == 3:
            return {"height": center[2], **given, "center": center[:2]}
        return given


class ThrowOptions(TaskOptions):
    """The options of `throw`. No plant reads `release_delay`, `drag_scale` or `aim`: they are what is believed.

    Attributes:
        target: (x, y) on the floor, m; the default is a point that this arm can throw to.
        object: One of the scene's objects, to throw in place of a ball. The bin is then the scene's too.
        grasp: Its pose in the tool's frame, a position and a quaternion; the default is between the fingertips.
        drag: The ball's drag coefficient; 0 turns the air off.
        tolerance: The miss that counts as a hit on the floor, m.
        wind_up: Seconds until the release; the default is 1, or more for a slow arm.
        release_delay: Seconds from telling the gripper to open until the ball is free; the default is an
            identified arm's, or what its gripper's motor needs.
        drag_scale: Multiplies the drag.
        aim: (x, y) added to the target, to make up for a miss that repeats; m.
        spread: For `armloop train`: how far the table reaches from the target in x and y, m.
    """

    target: Place | None = None
    bin: BinOptions | None = None
    ball: BallOptions = BallOptions()
    object: str | None = None
    grasp: Annotated[list[float], Field(min_length=7, max_length=7)] | None = None
    drag: Annotated[float, Field(ge=0, le=5)] = 0.47
    tolerance: PositiveFloat = 0.02
    wind_up: Annotated[float, Field(ge=0.3, le=4)] | None = None
    release_delay: Annotated[float, Field(ge=-0.1, le=1)] | None = None
    drag_scale: Annotated[float, Field(ge=0, le=10)] = 1.0
    aim: Place = (0.0, 0.0)
    spread: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if not (key == "bin" and value is False)}
        if isinstance(target := given.get("target"), list | tuple) and len(target) == 3:
            if target[2] != 0:
                raise ValueError("target is [x, y] on the floor. For a raised one, give bin: [x, y, height]")
            given["target"] = target[:2]
        return given

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.target and self.bin and self.bin.center not in (None, self.target):
            raise ValueError("target and bin.center differ. Give one of them")
        return self

    @property
    def place(self) -> tuple[float, float] | None:
        """Where the target or the bin is, if that is given."""
        return (self.bin.center if self.bin else None) or self.target


class CatchOptions(Section):
    """The options of `catch`. Lengths are in m.

    A simulated throw comes from 2 to 3 m and lasts about 0.9 s; its drag is up to 20% off `drag`.

    Attributes:
        stance: Joint positions to wait in; by default the cup faces the ball, with every joint far from its limits.
        duration: Seconds, for which the arm waits for one ball and then holds it.
        source: About where the ball is thrown from, world frame; the default is 2.5 m in front of the cup.
        diameter, depth: Inside the cup, which opens along the tool's z.
        drag, restitution: Of the ball: its drag coefficient, and the share of its speed that it keeps in a bounce.
        noise: The standard deviation of each coordinate of a reading.
        watch: Plan for one estimate only, made this many seconds after the ball is first seen.
        spread, camera_rate, camera_delay: In a simulation: how far from the cup the ball may come down; Hz; and s.
    """

    stance: Pose | None = None
    duration: Duration = 4.0
    source: Point | None = None
    diameter: Annotated[float, Field(ge=0.01, le=1)] = 0.12
    depth: Annotated[float, Field(ge=0.01, le=1)] = 0.08
    ball: BallOptions = BallOptions()
    drag: Annotated[float, Field(ge=0, le=5)] = 0.47
    restitution: Annotated[float, Field(ge=0.1, le=0.9)] = 0.35
    noise: Annotated[float, Field(ge=1e-4, le=0.1)] = 0.005
    watch: Annotated[float, Field(gt=0, le=2)] | None = None
    spread: Annotated[float, Field(ge=0, le=1)] | None = None
    camera_rate: Annotated[float, Field(ge=5, le=1000)] = 60.0
    camera_delay: Annotated[float, Field(ge=0, le=0.5)] = 0.03


_REPLANNING = {
    "mpc": "armloop.controllers.receding:MpcController",
    "mppi": "armloop.controllers.receding:MppiController",
}

TASKS = {
    "reach": Kind("armloop.tasks.reach:Reach", "Move the tool to a point, around obstacles", ReachOptions),
    "track": Kind("armloop.tasks.track:Track", "Follow a figure eight, or waypoints from a CSV file", TrackOptions),
    "pursue": Kind("armloop.tasks.pursue:Pursue", "Follow a target whose path is not known", TrackOptions, "mpc"),
    "excite": Kind(
        "armloop.tasks.excite:Excite", "Move so as to reveal the dynamics, for `identify`", ExciteOptions, "lqr"
    ),
    "via": Kind("armloop.tasks.via:Via", "Pass the tool through points at given times", ViaOptions, "pi2"),
    "pick": Kind("armloop.tasks.pick:Pick", "Take up a loose object, and put it down elsewhere", PickOptions, "lqr"),
    "push": Kind(
        "armloop.tasks.push:Push",
        "Push a loose object to a place",
        PushOptions,
        "mppi",
        {"mppi": "armloop.controllers.push:PushController"},
    ),
    "throw": Kind(
        "armloop.tasks.throw.task:Throw",
        "Throw a ball to a point on the floor, or into a bin",
        ThrowOptions,
        "pi2",
        {
            "pi2": "armloop.controllers.throw.throwers:Pi2Thrower",
            "ilqr": "armloop.controllers.throw.throwers:IlqrThrower",
            "basis": "armloop.controllers.policies.controller:BasisController",
        },
    ),
    "catch": Kind(
        "armloop.tasks.catch.task:Catch", "Catch a ball that a camera sees, in a cup", CatchOptions, "mpc", _REPLANNING
    ),
    "swingup": Kind(
        "armloop.tasks.swingup.task:SwingUp", "Swing up and balance, with too weak a motor to lift", SwingUpOptions
    ),
}
