"""Another program's log beside a trial."""

import numpy as np
import pytest

from armloop import InputError, compare, run


def test_a_log_is_compared_by_its_positions_and_claims_nothing_else():
    trial = run("reach", arm="so101", controller="lqr")
    q = trial.q[::4].copy()
    q[len(q) // 2 :, 2] += 0.02
    header = ",".join(["timestamp", *(f"{name}.pos" for name in trial.joints)])
    np.savetxt("theirs.csv", np.column_stack([trial.time[::4] + 50, np.degrees(q)]), delimiter=",", header=header)
    with pytest.raises(InputError, match="radians"):
        compare(trial, "theirs.csv")
    with pytest.raises(InputError, match="--arm"):
        compare("theirs.csv")
    comparison = compare(trial, "theirs.csv", set={"log.unit": "deg"}, html="page.html")
    theirs = comparison.trials[1]
    assert (theirs.path, theirs.reached) == ("theirs.csv", None)
    assert theirs.divergence.largest.joint == "elbow_flex" and theirs.divergence.largest.size == pytest.approx(0.02)
    assert theirs.divergence.apart.time == pytest.approx(trial.time[::4][len(q) // 2])
    assert theirs.figures["jerk"] > comparison.trials[0].figures["jerk"]
    assert {theirs.figures[key] for key in ("effort", "chatter", "interventions", "tick_p50_us", "cost")} == {None}
