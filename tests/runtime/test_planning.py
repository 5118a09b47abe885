import threading
from types import SimpleNamespace

import pytest

from armloop.common.errors import InputError
from armloop.runtime.planning import ProcessReplanning, replans

PLANNER = SimpleNamespace(period=0.1, replan=print)


def test_a_controller_replans_with_both_a_planner_and_adopt():
    assert replans(SimpleNamespace(planner=PLANNER, adopt=print))
    assert not replans(SimpleNamespace())
    assert not replans(SimpleNamespace(planner="a path planner of its own"))


@pytest.mark.parametrize(
    "half", [{"planner": PLANNER}, {"adopt": print}, {"adopt": print, "planner": SimpleNamespace(replan=print)}]
)
def test_half_of_a_replanning_controller_is_refused(half):
    with pytest.raises(InputError, match="needs both"):
        replans(SimpleNamespace(**half))


def test_a_planner_that_cannot_be_pickled_is_refused_in_real_time():
    planner = SimpleNamespace(period=0.1, replan=print, lock=threading.Lock())
    with pytest.raises(InputError, match=r"planner.*cannot be sent.*lock"):
        ProcessReplanning(SimpleNamespace(planner=planner, adopt=print), None)
