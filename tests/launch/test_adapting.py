from pathlib import Path

import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.dynamics import load_arm
from armloop.dynamics.identified import load_identified
from armloop.launch import adapt, adapting, replay, run
from armloop.tasks import Throw
from armloop.trials import load_trial, rewrite_trial

WORLD = {"mass_scale": 1.15, "delay": 0.004, "release_delay": 0.03}


def draw(seed):
    """Return two targets, and the usual mismatch or another of its size."""
    random = np.random.default_rng(seed)
    other = {
        "mass_scale": {f"link{index}": random.uniform(0.8, 1.2) for index in range(1, 8)},
        "delay": random.uniform(0.002, 0.008),
        "release_delay": random.uniform(0.015, 0.045),
        "friction": 0.1,
        "payload": 0.05,
        "drag_scale": 1.3,
        "position_noise": 1e-4,
        "resolution": 4e-4,
    }
    return *random.uniform([0.9, -0.4], [1.5, 0.4], (2, 2)), other if seed % 2 else WORLD


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"launch": "reach"}, "improves a throw"),
        ({"trials": 0}, "from 1 to 100"),
        ({"policy": "table.npz"}, "policy"),
        ({"out": "mine.yaml"}, "not from this series"),
    ],
)
def test_bad_input_is_refused_before_any_throw(arguments, cause):
    Path("mine.yaml").write_text("task: throw")
    with pytest.raises(InputError, match=cause):
        adapt(**arguments)
    assert list(Path().iterdir()) == [Path("mine.yaml")]


@pytest.mark.parametrize(
    "typed",
    [["0.72 -0.05"], ["0,72; -0,05"], ["(0.72, -0.05)"], ["0.72,-0.05"], ["", "72 -5", "0,72", "nan 0", "0,72 -0,05"]],
)
def test_a_landing_as_people_type_it(typed, monkeypatch):
    task, lines = Throw(load_arm("so101"), 0.01, target=[0.7, 0]), iter(typed)
    monkeypatch.setattr("builtins.input", lambda: next(lines))
    assert adapting._ask(task) == pytest.approx([0.72, -0.05, task.ball.radius])


@pytest.mark.slow
def test_a_series_resumes_and_learns_only_from_what_a_real_arm_gives():
    def camera(trial):
        if trial.path.name == "throw-002.mcap" and not Path("seen").exists():
            Path("seen").touch()
            raise KeyboardInterrupt
        return trial.metrics["landing"]

    with pytest.raises(KeyboardInterrupt):
        adapt(trials=3, landing=camera, set={"world": WORLD})
    (killed := next(Path("runs").iterdir()) / "throw-003.mcap").touch()
    result = adapt(trials=3, landing=camera, set={"world": WORLD})
    killed.unlink()
    assert sorted(Path().rglob("*.mcap")) == result.trials and len(result.trials) == 3
    assert result.misses_m[0] > 0.01 > result.misses_m[2] and result.reached
    learned = load_identified(result.identified)
    assert learned.delay == pytest.approx(0.004, abs=0.002)
    assert replay(result.trials[2]).identical
    with pytest.raises(InputError, match="other settings"):
        adapt(out=result.identified.parent)

    for path in result.trials:
        trial = load_trial(path)
        launch = {key: value for key, value in trial.launch.items() if key != "world"}
        blind = {"header": trial.header | {"launch": launch}, "events": [], "ball": 0.0}
        rewrite_trial(trial, "blind.mcap", **blind).path.replace(path)
    result.identified.unlink()
    assert adapt(trials=3, out=result.identified.parent, set={"world": WORLD}) == result
    assert load_identified(result.identified) == learned
    assert learned.release_delay == pytest.approx(0.03 + load_arm().robot.release_delay, abs=0.002)


@pytest.mark.slow
def test_ten_targets_in_simulation():
    third, fresh = [], []
    for seed in range(10):
        target, other, world = draw(seed)
        result = adapt(trials=3, set={"world": world, "task.target": target})
        settings = {"world": world, "task.target": other, "arm.identified": result.identified}
        third.append(result.misses_m[2])
        fresh.append(run("throw", set=settings).metrics["miss_m"])
    assert np.median(third) < 0.01 and max(fresh) < 0.02


@pytest.mark.slow
def test_through_the_emulator():
    target, _, world = draw(0)
    result = adapt(emulate=True, set={"world": world, "task.target": target, "emulator.clock": "stepped"})
    assert result.misses_m[4] < 0.02 < result.misses_m[0]
