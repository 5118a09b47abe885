"""Messages for the controller that is running."""

import numpy as np
import pytest

import armloop
from armloop.runtime import Command
from armloop.runtime.messages import Message
from armloop.sim.plant import MujocoPlant

TIMES = []


class Nudged:
    """Holds the pose that it starts in, but for the pan, which it is told."""

    topics = {"pan": {"angle": 1}}  # noqa: RUF012

    def __init__(self, arm, task, dt):
        self.q = arm.home.copy()

    def reset(self, state):
        pass

    def receive(self, message):
        self.q[0] = message.values["angle"][0, 0]
        TIMES.append(message.time)

    def act(self, state):
        return Command(self.q)


def test_messages_of_a_script_and_of_a_sensor_reach_the_controller_and_replay(monkeypatch):
    write, answers = MujocoPlant.write, []

    def sensing(plant, command):
        write(plant, command)
        if robot.state.time > 0.2 and not answers:
            answers.extend([robot.send("pan", angle=0.05), robot.send("tilt", angle=0.05)])
            for wrong, cause in [({"angel": 0}, "angle"), ({"angle": [0, 0]}, "needs 1"), ({"angle": np.nan}, "NaN")]:
                with pytest.raises(armloop.InputError, match=cause):
                    robot.send("pan", **wrong)
        if robot.state.time > 0.6 and len(answers) == 2:
            answers.append(robot.state.q[0])
            plant.events.append(Message("pan", {"angle": np.array([[-0.05]])}, robot.state.time).as_event())

    with armloop.connect("so101") as robot:
        assert not robot.send("pan", angle=0.1)
        monkeypatch.setattr(MujocoPlant, "write", sensing)
        robot.run("reach", controller=Nudged, set={"task.goal": robot.arm.home, "task.duration": 1.0})
        assert answers[:2] == [True, False]
        assert [answers[2], robot.state.q[0]] == pytest.approx([0.05, -0.05], abs=0.01)
        assert TIMES[1] - TIMES[0] == pytest.approx(0.4, abs=0.015) and TIMES[0] < 0.205  # since the task began
    assert [each.details["call"] for each in robot.trial.inputs].count("send") == 2
    assert armloop.replay(robot.trial, controller=Nudged).identical
