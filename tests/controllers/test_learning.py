import itertools

import numpy as np
import pytest
from classic_problems import mountain_car, on_top, pendulum, steps_to_the_top, swing
from numpy.testing import assert_allclose
from two_states import CHANCE_OF_ONE, EVEN, REWARD, TARGET, two_states

from armloop.common.errors import InputError
from armloop.controllers import (
    Axis,
    Gaussian,
    evaluate_off_policy,
    evaluate_policy,
    grid_points,
    learn_q,
    learn_trust_region,
    n_step_targets,
    solve_finite,
    solve_grid,
    trust_region_step,
)
from armloop.controllers.classic.learning.experience import softmin
from armloop.controllers.classic.learning.trust_region import surrogate

TRUE_VALUE = 2.8691732


def every_episode():
    """All runs of three steps from state 0 under the even policy: chances, states (n, 4) and actions (n, 3)."""
    draws = np.array(list(itertools.product([0, 1], repeat=6)))
    states, actions = np.pad(draws[:, :3], [(0, 0), (1, 0)]), draws[:, 3:]
    to_one = CHANCE_OF_ONE[states[:, :3], actions]
    return np.where(states[:, 1:], to_one, 1 - to_one).prod(axis=1) / 8, states, actions


def judge(states, actions, target=TARGET, behaviour=EVEN):
    states = np.array(states)[:, : len(actions[0])]
    return evaluate_off_policy(REWARD[states, actions], actions, target[states], behaviour[states], discount=0.9)


def record(random, episodes, steps):
    states, actions = np.zeros((episodes, steps + 1), dtype=int), random.integers(2, size=(episodes, steps))
    for k in range(steps):
        states[:, k + 1] = random.random(episodes) < CHANCE_OF_ONE[states[:, k], actions[:, k]]
    return states, actions


def only_rewards_weighted(rewards, following, ratios):
    nothing = np.zeros_like(rewards)
    return (n_step_targets(rewards, nothing, 0.9, 3, ratios) + n_step_targets(nothing, following, 0.9, 3))[..., 0]


def test_n_step_targets():
    rewards, following = [0, 2, 3], [4, 4, 2]
    assert_allclose([n_step_targets(rewards, following, 0.9, n)[0] for n in (1, 2, 3)], [3.6, 5.04, 5.688])
    assert n_step_targets(rewards, following, 0.9, 3, 0.5, centred=True)[0] == pytest.approx(4.482)
    assert n_step_targets(rewards, following, 0.9, 3, [1.6, 1.8, 0.2])[0] == pytest.approx(4.63968)
    assert only_rewards_weighted(rewards, following, [1.6, 1.8, 0.2]) == pytest.approx(5.5728)


def test_n_step_targets_are_biased_unless_weighted():
    best, (chances, states, actions) = solve_finite(two_states(), discount=0.9), every_episode()
    chances = chances * 2 * actions[:, 0]
    steps, greedy = (
        (REWARD[states[:, :3], actions], -best.values[states[:, 1:]], 0.9, 3),
        actions == best.policy[states[:, :3]],
    )
    assert chances @ n_step_targets(*steps)[:, 0] == pytest.approx(15.612201)
    assert chances @ only_rewards_weighted(*steps[:2], 2 * greedy) == pytest.approx(15.259401)
    assert chances @ n_step_targets(*steps, 2 * greedy)[:, 0] == pytest.approx(15.824176)
    assert chances @ n_step_targets(*steps, greedy, centred=True)[:, 0] == pytest.approx(15.824176)


def test_importance_sampling_on_a_fixed_batch():
    verdict = judge([[0, 1, 1], [0, 0, 1], [0, 1, 0]], [[1, 0, 0], [0, 1, 1], [1, 1, 0]])
    assert_allclose(list(verdict.estimates.values()), [6.205867, 5.086933, 3.422353, 3.306111], atol=1e-6)
    assert verdict.effective_samples == pytest.approx(5.44**2 / (5.184**2 + 2 * 0.128**2))
    assert (verdict.value, verdict.interval) == (None, None) and "worth 1.1" in verdict.reason


def test_importance_sampling_over_every_episode():
    chances, states, actions = every_episode()
    singles = np.array([list(judge([s], [a]).estimates.values()) for s, a in zip(states, actions, strict=True)])
    assert_allclose(chances @ singles[:, :3], [TRUE_VALUE, TRUE_VALUE, 3.00335])
    assert_allclose(chances @ (singles[:, :2] - TRUE_VALUE) ** 2, [24.199408, 15.177328])
    distinct = np.flatnonzero(states[:, 3] == 0)  # the last state changes nothing
    chance = chances.reshape(4, 2, 8).sum(axis=1).ravel()
    pairs = [judge(states[[i, j]], actions[[i, j]]).estimates["weighted"] for i in distinct for j in distinct]
    assert np.kron(chance, chance) @ pairs == pytest.approx(2.896086)


def test_the_variance_that_the_weighted_estimate_approaches():
    chances, states, actions = every_episode()
    batch = np.arange(len(chances)).repeat(np.rint(8000 * chances).astype(int))  # in exact proportion

    def influence(episode):
        more, fewer = np.append(batch, episode), np.delete(batch, batch.searchsorted(episode))
        up, down = (judge(states[rows], actions[rows]).estimates["weighted"] for rows in (more, fewer))
        return len(batch) * (up - down) / 2

    assert chances @ np.square([influence(i) for i in range(len(chances))]) == pytest.approx(2.671729, abs=1e-5)
    assert judge(states[batch], actions[batch]).value == pytest.approx(TRUE_VALUE)


@pytest.mark.parametrize(
    ("episodes", "steps"), [(120, 3), *(pytest.param(*size, marks=pytest.mark.slow) for size in [(1000, 3), (600, 6)])]
)
def test_the_interval_covers_the_truth_and_is_not_padded(episodes, steps):
    random, truth = np.random.default_rng(0), -evaluate_policy(two_states(), TARGET, steps, discount=0.9)[0][0]
    intervals = [judge(*record(random, episodes, steps)).interval for _ in range(300)]
    covered = [low <= truth <= high for low, high in filter(None, intervals)]
    assert len(covered) > 250 and 0.9 <= np.mean(covered) <= 0.99


def test_it_declines_when_the_data_cannot_tell():
    random = np.random.default_rng(0)
    assert "are needed" in judge(*record(random, 1000, 30)).reason
    never_tried = np.zeros((100, 1), dtype=int)  # equal weights, so the effective size looks perfect
    assert "misses much" in judge(never_tried, never_tried, behaviour=np.array([[0.999, 0.001]] * 2)).reason
    with pytest.raises(InputError, match="never does"):
        judge(never_tried, never_tried, behaviour=np.array([[1.0, 0]] * 2))


def test_one_trust_region_step():
    def visits(policy):
        return 0.1 * np.linalg.inv(np.eye(2) - 0.9 * two_states().chain(policy).toarray())[0]

    values, q = evaluate_policy(two_states(), EVEN, discount=0.9)
    features, choices, advantages = np.eye(2).repeat(2, axis=0), np.array([0, 1, 0, 1]), (q - values[:, None]).ravel()
    assert_allclose(visits(EVEN), [0.53179191, 0.46820809])
    shares = visits(EVEN).repeat(2) / 2
    weights = trust_region_step(np.zeros((2, 2)), features, choices, advantages, limit=0.01, shares=shares)
    assert_allclose(weights[:, 0] - weights[:, 1], [0.34541687, -0.18801172], atol=1e-7)
    costs, divergences = surrogate(softmin(features @ weights), features @ EVEN, choices, advantages)
    assert (shares @ divergences, -10 * shares @ costs) == pytest.approx((0.00987416, 0.26218263))
    assert -evaluate_policy(two_states(), softmin(weights), discount=0.9)[0][0] == pytest.approx(14.61392806)
    assert shares @ surrogate(features @ EVEN, softmin(features @ weights), choices, advantages)[1] == pytest.approx(
        0.00995784
    )
    nudged = [[softmin(np.c_[side * 1e-5 * row, [0, 0]]) for side in (1, -1)] for row in np.eye(2)]
    starts = np.array([[-evaluate_policy(two_states(), p, discount=0.9)[0][0] for p in pair] for pair in nudged])
    assert_allclose(starts @ [1, -1] / 2e-5, [0.60710348, -0.29093855], atol=1e-6)
    assert -5 * visits(softmin(weights)).repeat(2) @ costs == pytest.approx(0.24976621)


def test_the_penalty_form_of_one_sample():
    cost, divergence = surrogate(TARGET[:1], EVEN[:1], [1], -(0 + 0.9 * 4 - 2))
    assert_allclose([divergence[0], cost[0] + 0.5 * divergence[0]], [0.192745, -2.463628], atol=1e-6)
    assert np.abs(TARGET - EVEN)[0].sum() / 2 < np.sqrt(divergence[0] / 2) == pytest.approx(0.310439, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_q_learning_learns_mountain_car_from_scratch(seed):
    basis = Gaussian.even([-1.2, -0.07], [0.6, 0.07], 10, overlap=0.7, normalised=True)
    starts = np.c_[np.linspace(-0.6, -0.4, 50), np.zeros(50)]
    policy = learn_q(mountain_car(200), basis, [-1, 0, 1], starts, goal=on_top, seed=seed)
    assert policy.curve[0] == 200
    assert steps_to_the_top(policy.action).mean() < 119.4  # what pushing along the motion takes


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_trust_region_learns_the_swing_up_from_scratch(seed):
    basis = Gaussian.even([-np.pi, -8], [np.pi, 8], 11, overlap=0.7, normalised=True)
    starts = grid_points([Axis(-np.pi, np.pi, 41), Axis(-1, 1, 5)])
    policy = learn_trust_region(pendulum(200), basis, [-2, 0, 2], starts, rounds=30, seed=seed)
    table = solve_grid(pendulum(), [Axis(-np.pi, np.pi, 101, periodic=True), Axis(-8, 8, 101)], [-2, 0, 2])
    unseen = np.random.default_rng(0).uniform([-np.pi, -1], [np.pi, 1], (12, 2))
    costs, ends = zip(*(swing(policy.action, start) for start in unseen), strict=True)
    assert policy.curve[0] > 1000 and np.abs(ends)[:, 0].max() < 0.15
    assert np.mean(costs) < 1.2 * np.mean([swing(table.action, start)[0] for start in unseen])
