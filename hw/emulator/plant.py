"""The real driver on an emulator that it starts itself, with the truth beside the readings."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from typing import Any, Protocol

import cloudpickle
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.dynamics.robot import Robot
from armloop.hw.emulator.remote import Order, Orders, obey
from armloop.hw.emulator.terminal import Terminal
from armloop.hw.emulator.wire import Emulator, SteppedLink
from armloop.hw.joints import Calibration
from armloop.hw.plant import SerialPlant
from armloop.hw.port import Link, Port
from armloop.hw.wiring import connect
from armloop.runtime.interface import Event, State


class Host(Protocol):
    """Keeps an emulator running."""

    link: Link

    def truth(self) -> Array:
        """Return `Bench.truth` as it last was. Never waits."""

    def order(self, **order: Any) -> dict[str, Any]:
        """Give an `Order`, and return the report."""

    def close(self) -> None: ...


class SteppedHost:
    """In this process, on the stepped clock."""

    def __init__(self, emulator: Emulator) -> None:
        self.emulator, self.link = emulator, SteppedLink(emulator)

    def truth(self) -> Array:
        return self.emulator.bench.truth()

    def order(self, **order: Any) -> dict[str, Any]:
        return obey(self.emulator, Order(**order))

    def close(self) -> None:
        pass


class ProcessHost:
    """In a process of its own, on a pseudo-terminal and the wall clock. It ends when this one does."""

    def __init__(self, emulator: Emulator) -> None:
        with tempfile.TemporaryFile() as shared:
            self._truth = np.memmap(shared, float, "w+", shape=len(emulator.bench.truth()))
            # A session of its own keeps Ctrl-C from it, so that the arm is still there to be stopped.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({shared.fileno()})"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[shared.fileno()],
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        assert self._process.stdin and self._process.stdout
        self._orders, self._reports = self._process.stdin, self._process.stdout
        with Connection(os.dup(self._orders.fileno())) as pipe:
            pipe.send_bytes(cloudpickle.dumps(emulator.recipe))
        self.link = Port(self._report()["port"])

    def _report(self) -> dict[str, Any]:
        if line := self._reports.readline():
            return json.loads(line)
        raise Fault("The emulator has stopped; its error is above.")

    def truth(self) -> Array:
        return np.array(self._truth)

    def order(self, **order: Any) -> dict[str, Any]:
        if self._process.poll() is None:
            os.write(self._orders.fileno(), json.dumps(order).encode() + b"\n")
        return self._report()

    def close(self) -> None:
        self.link.close()
        self._process.kill()
        self._process.communicate()


def serve(shared: int) -> None:
    """The emulator's process."""
    with Connection(os.dup(0)) as pipe:
        emulator = Emulator(*pickle.loads(pipe.recv_bytes()))
    terminal, orders = Terminal(emulator), Orders(emulator, 0, 1)
    truth = np.asarray(np.memmap(os.fdopen(shared, "r+b"), float, "r+"))

    def publish() -> None:
        truth[:] = emulator.bench.truth()

    def take_orders() -> None:
        terminal.running = orders.take()

    publish()
    print(json.dumps({"port": terminal.port}), flush=True)
    terminal.serve({0: take_orders}, publish)


class EmulatedPlant(SerialPlant):
    """Adds the signal `true_q`, and the simulation's events."""

    def __init__(self, robot: Robot, host: Host, calibration: Calibration, dt: float | None = None) -> None:
        super().__init__(robot, connect(robot, host.link), calibration, dt)
        self.host, self._true_origin = host, 0.0
        self.signals["true_q"] = np.zeros(len(robot.joints))

    def read(self, time: float) -> State:
        self._keep_time(time)
        truth = self.host.truth()
        if self._written is None:  # a run begins
            self._true_origin = float(truth[0]) - time
        self.signals["true_q"][:] = truth[1:]
        return super().read(time)

    def hold(self) -> None:
        running = self._written is not None
        try:
            super().hold()
        finally:
            for event in self.host.order()["events"] if running else ():
                if (time := event["time"] - self._true_origin) >= 0:
                    self.events.append(Event(time, event["kind"], event["details"]))
