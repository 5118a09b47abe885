"""A small share of benchmarks/agreement.py: MuJoCo and the emulated bus on the same random launches."""

import pytest

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "seed", "possible"),
    [
        ("so101", 0, True),  # stretched out, where backlash counts most
        pytest.param("so101", 10, False, marks=slow),  # a figure eight too fast for the servos' goal speed
        pytest.param("so101", 7, True, marks=slow),  # a long throw, which the gripper's own delay would spoil
        pytest.param("koch", 3, True, marks=slow),
        pytest.param("so100", 1, True, marks=slow),
        pytest.param("openmanipulator", 2, True, marks=slow),
    ],
)
def test_the_simulation_and_the_emulator_agree(benchmark_module, name, seed, possible):
    agreement = benchmark_module("agreement")
    _, simulated, emulated, distance = agreement.compare(name, seed)
    assert [simulated.refusal is None, emulated.refusal is None] == [possible] * 2, (
        simulated.refusal,
        emulated.refusal,
    )
    assert not possible or distance < agreement.TARGET
