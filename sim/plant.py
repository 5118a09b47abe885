"""The MuJoCo plant."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.dynamics.loading.rearranging import among
from armloop.dynamics.objects import loose_bodies
from armloop.dynamics.robot import Robot
from armloop.dynamics.scene_spec import Obstacle
from armloop.runtime.actuation import CommandDefaults, drive
from armloop.runtime.interface import Command, Event, State
from armloop.runtime.obstacles import fit_in_place
from armloop.sim.ball import in_play
from armloop.sim.bus import bus_effects
from armloop.sim.catching import Camera, LobbedBall
from armloop.sim.motors import BusMotors
from armloop.sim.objects import SimulatedObjects
from armloop.sim.obstacles import SimulatedObstacles
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec
from armloop.tasks.catch.cup import Lob
from armloop.tasks.throw.ball import HeldBall


class MujocoPlant:
    """A simulated arm that starts at rest at `start` (default: home) and advances `dt` seconds at each `write`.

    The same `seed` and commands give the same readings, bit for bit. The signal `contact_force` is the true one,
    and so are those by the objects' names. `gripper` is the grip at its motor.
    With `backlash`, the servos of a bus have theirs. Readings are then the motors', and `true_q` has the joints'.
    With `bus`, they also have its delay and their encoders' step, and the plant says so, as a bus does.
    """

    kind = "mujoco"
    delay: float | None = None  # its `world` is hidden from the controller
    resolution: float | Array = 0.0

    def __init__(
        self,
        robot: Robot,
        world: WorldSpec,
        dt: float,
        start: ArrayLike | None = None,
        seed: int = 0,
        held: HeldBall | Lob | None = None,
        backlash: bool = False,
        bus: bool = False,
    ) -> None:
        if bus and (effects := bus_effects(robot)):
            self.delay, self.resolution = effects
        self.robot, self.world, self.dt = robot, world, dt
        self.signals: dict[str, Array] = {"contact_force": np.zeros(1)}
        self.events: list[Event] = []
        self._random, self._defaults = np.random.default_rng(seed), CommandDefaults(robot, dt)
        self._age = np.zeros(len(robot.joints))
        self._may_touch: Sequence[str] = ()
        self._backlash, self._ball_at = backlash, np.zeros(3)
        names = list(loose_bodies(robot.model))
        self._poses, self.sees = np.zeros((len(names), 7)), set(names) - world.objects.keys()
        self.signals |= zip(names, self._poses, strict=True)
        self._objects: SimulatedObjects | None = None
        self._obstacles: SimulatedObstacles | None = None
        if robot.gripper:
            self.signals["gripper"] = np.zeros(1)
        self._build(robot.home if start is None else start, held)

    def _build(self, q: ArrayLike, held: HeldBall | Lob | None, earlier: Physics | None = None) -> None:
        self._ball = ball = LobbedBall(held) if isinstance(held, Lob) else in_play(held) if held else None
        self._camera = Camera(held) if isinstance(held, Lob) else None
        self.physics = Physics(self.robot, self.world, q, ball.edit if ball else None)
        self.physics.events = self.events
        if earlier:
            self.physics.go_on_from(earlier)
        self.physics.may_touch(self._may_touch)
        self._objects = SimulatedObjects(self.physics, self._objects)
        self._obstacles = SimulatedObstacles(self.physics, self._obstacles)
        if self.delay:
            world, fit = self.physics.world, self.physics.robot.identified
            whole = fit.delay_on(self.delay) if fit else world.delay + self.delay
            self.physics.world = world.model_copy(update={"delay": whole})
        if self.robot.actuators.curve:
            self.physics.use(motors := BusMotors(self.physics.robot, self.physics.data, self._backlash))
            if motors.has_backlash:
                self.signals.setdefault("true_q", self.physics.q)
        if ball:
            ball.attach(self.physics)
            self._ball_at[:] = ball.position()
            self.signals.setdefault("ball", self._ball_at)  # unless one of the scene's objects has that name
        self._command = self.physics.hold()
        self._q, self._v = self.physics.encoders, self.physics.v

    def add_object(self, held: HeldBall | Lob | None) -> None:
        """Build the simulation anew, with the arm at rest where it is and this in its hand, unless it is there."""
        if isinstance(held, HeldBall) and held.object:
            in_play(held).attach(self.physics)
        elif held or self._ball:
            self._build(self.physics.encoders, held, self.physics)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Unless these `fit_in_place`, build the simulation anew, with the arm at rest where it is."""
        if not (self._obstacles and fit_in_place(self._obstacles.present.given, obstacles)):
            self.robot, self._obstacles = among(self.robot, obstacles), None
            self._build(self.physics.encoders, None, self.physics)
        assert self._obstacles
        self._obstacles.set(obstacles)

    def may_touch(self, names: Sequence[str]) -> None:
        """See `Physics.may_touch`."""
        self._may_touch = names
        self.physics.may_touch(names)

    def start(self) -> State:
        """Return the first state, which the devices hold."""
        if self._command.q is None:
            self.hold()
        return self.read(0.0)

    def read(self, time: float) -> State:
        """Return what the sensors read at `time`. Ticks that a real-time loop left out pass under the last command."""
        physics, world = self.physics, self.world
        if time - physics.time > self.dt / 2:
            physics.advance(time - physics.time)
        if self._ball:
            self._ball_at[:] = self._ball.position()
        if self._camera:
            self.events += self._camera.watch(time, self._ball_at)
        self.signals["contact_force"][0] = physics.contact_force
        if self._objects and len(self._poses):
            self._poses[:] = self._objects.poses()
        if physics.gripper:
            self.signals["gripper"][0] = physics.gripper.reading
        if "true_q" in self.signals:
            self.signals["true_q"][:] = physics.q
        q, v = physics.encoders, physics.v
        if world.position_noise:
            q += self._random.normal(0.0, world.position_noise, len(q))
        if world.speed_noise:
            v += self._random.normal(0.0, world.speed_noise, len(v))
        if world.resolution or self.delay:
            step = world.resolution or self.resolution
            q = np.rint(q / step) * step
        self._q, self._v = q.copy(), v.copy()  # a controller may change the arrays that it is given
        return State(time, q, v, physics.torque, self._age.copy(), self._command)

    def write(self, command: Command) -> None:
        """Send `command` to the devices, and advance one period."""
        self._command = command = self._defaults.completed(command, self._q)
        self.physics.command(drive(self.robot.actuators, command, self._q, self._v))
        self.physics.advance(self.dt)

    def hold(self) -> None:
        """Leave the devices holding the present pose."""
        self._command = self.physics.hold()

    def release(self) -> None:
        """Let the arm go limp."""
        self._command = Command()
        self.physics.command(Command(*np.zeros((5, len(self._q)))))

    def close(self) -> None:
        """Do nothing: a simulation holds no resources."""
