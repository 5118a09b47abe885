"""Checking that a script's trial replays."""

import armloop


def assert_replays(trial, **how):
    result = armloop.replay(trial, **how)
    assert result.first_difference is None
    assert result.identical and result.ticks == len(trial.time) > 0
