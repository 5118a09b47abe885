"""Trials with motions known in closed form, written without running the loop."""

import numpy as np

from armloop.runtime.tick import Q, tick_dtype
from armloop.trials import write_trial

JOINTS = ("shoulder", "elbow")


def header(joints=JOINTS, rate=100, clock="lockstep", plant="mujoco", **launch):
    launch = {"task": {"kind": "reach"}, "controller": {"kind": "lqr"}, "rate": rate, "seed": 0} | launch
    return {"launch": launch, "joints": list(joints), "rate": rate, "clock": clock, "plant": plant}


def sine_ticks(joints=2, rate=100, seconds=2.0, signals=None):
    """Every joint follows sin(pi t) under 3 N m."""
    ticks = np.zeros(round(rate * seconds) + 1, tick_dtype(joints, signals or {}))
    ticks["time"] = np.arange(len(ticks)) / rate
    ticks["q"] = ticks["applied"][:, Q] = np.sin(np.pi * ticks["time"])[:, None]
    ticks["v"] = np.pi * np.cos(np.pi * ticks["time"])[:, None]
    ticks["effort"] = ticks["torque"] = 3.0
    ticks["work_us"] = 20.0
    return ticks


def noise_ticks(count, joints=2, rate=100, signals=None):
    """Every number differs, so that no mix-up of fields can hide."""
    dtype = tick_dtype(joints, signals or {})
    ticks = np.random.default_rng(0).normal(size=(count, dtype.itemsize // 8)).view(dtype)[:, 0]
    ticks["time"] = np.arange(count) / rate
    ticks["interventions"] = 0
    return ticks


def made_up(path, ticks=None, *, metrics=None, outcome="completed", events=(), attachments=None, **settings):
    head = header(**settings)
    ticks = sine_ticks(len(head["joints"]), head["rate"]) if ticks is None else ticks
    metrics = {"reached": True, "error_m": 0.001, "cost": 1.0} | (metrics or {})
    summary = {"outcome": outcome, "reason": "a reason", "missed_deadlines": 0, "metrics": metrics}
    return write_trial(path, head, ticks, events, attachments, summary)
