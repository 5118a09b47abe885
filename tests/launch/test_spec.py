import pytest

from armloop.common.errors import InputError
from armloop.launch import resolve

CLEAN = """arm: so101
task: {kind: reach, target: [0.3, 0.001, 0.2]}
controller: {kind: mpc, iterations: 10}
rate: 200
"""


def saved(folder, text, name="launch.yaml"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3").replace("10}", "010}").replace("200", "2E2").replace("0.3", ".3"),
        CLEAN.upper(),
        "# My launch\n---\nscene:\n" + CLEAN,
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert resolve(saved(tmp_path, text, "mes essais é/launch.yml")) == resolve(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("rate", "rat", "launch.yaml.*Did you mean 'rate'"),
        ("target", "traget", "launch.yaml: task.*Did you mean 'target'"),
        ("mpc", "mcp", "Unknown controller 'mcp'"),
        ("so101", "so110", "Did you mean 'so101'"),
        ("rate: 200", "rate: 200\nrate: 100", "line 5: the key 'rate' is repeated"),
        ("0.001", ".nan", "target.1.*finite"),
        ("0.001", "0,001", "target.*at most 3"),
        ("200", "1e6", "rate.*10000"),
        ("200", "yes", "rate"),
        ("200", "1:30.5", "rate.*1:30.5"),
        ("0.2]", "0.2", "line 2"),
    ],
)
def test_mistakes_name_the_key_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        resolve(saved(tmp_path, CLEAN.replace(old, new)))


def test_a_file_of_aliases_is_refused_quickly(tmp_path):
    text = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))
    with pytest.raises(InputError, match="number of values"):
        resolve(saved(tmp_path, text))


def test_overrides(tmp_path):
    path = saved(tmp_path, CLEAN)
    launch = resolve(path, set=["task.target=[1,2,3]", "arm.tool=wrist", "world.delay=1e-3", "controller.period=0.1"])
    assert (launch.task.options["target"], launch.arm.tool, launch.world.delay) == ([1, 2, 3], "wrist", 0.001)
    assert launch.controller.options == {"iterations": 10, "period": 0.1}
    assert resolve(path, controller="lqr").controller.options == {}
    assert resolve(path, arm="iiwa14").arm.bus is None
    assert resolve(launch).as_json() == launch.as_json()


def test_paths_start_from_where_they_were_typed(tmp_path):
    path = saved(tmp_path, "arm: {model: a.urdf}\ntask: {kind: track, waypoints: w.csv}\n", "sub/launch.yaml")
    launch = resolve(path)
    assert (launch.arm.model, launch.task.options["waypoints"]) == (
        str(tmp_path / "sub/a.urdf"),
        str(tmp_path / "sub/w.csv"),
    )
    saved(tmp_path, "", "w.csv")
    assert resolve(path, set=["task.waypoints=w.csv"]).task.options["waypoints"] == str(tmp_path / "w.csv")


@pytest.mark.parametrize("settings", [None, 5, [5], {1: 2}])
def test_settings_that_are_no_keys_and_values(settings):
    with pytest.raises(InputError, match="keys and values"):
        resolve("reach", set=settings)
