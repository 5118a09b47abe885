"""Arms that differ from their robot files in ways that identification is not told."""

import numpy as np


def draw_world(arm, seed):
    """Return a `world` with wrong masses, a payload, friction, damping, delay, noise and quantisation."""
    random, model = np.random.default_rng(seed), arm.robot.model

    def by_joint(least, most):
        return dict(zip(arm.joints, (random.uniform(least, most, arm.n) * arm.limits.torque).tolist(), strict=True))

    return {
        "mass_scale": {model.body(body).name: random.uniform(0.8, 1.2) for body in model.dof_bodyid},
        "payload": random.uniform(0.02, 0.1) * sum(link.mass for link in arm.tree.links),
        "friction": by_joint(0.005, 0.025),
        "damping": by_joint(0.0, 0.01),
        "delay": random.uniform(0.002, 0.01),
        "position_noise": 2e-4,
        "speed_noise": 0.01,
        "resolution": 0.0015 if arm.actuators.kind == "position" else 0.0004,
    }
