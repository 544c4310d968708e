"""`mask=` on every agent with fixed actions."""

import copy

import numpy as np
import pytest
from helpers import AGENT_NAMES, draw_rounds, make_small_env, play_rounds

import cb_agents

ENV = make_small_env("features")
CONTEXTS, REWARDS, _ = draw_rounds(ENV, 80)
MASKS = np.random.default_rng(0).permuted(np.tile([[1, 1, 0], [1, 0, 0]], (40, 1)), axis=1) > 0


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_masked_action_has_probability_zero(name):
    agent = cb_agents.make(name, ENV, 80, seed=0)
    for context, mask, rewards in zip(CONTEXTS, MASKS, REWARDS, strict=True):
        probabilities, action = (
            agent.probabilities(context, mask=mask),
            agent.act(context, mask=mask),
        )
        assert not probabilities[~mask].any()
        assert probabilities.sum() == pytest.approx(1)
        assert action.probability == pytest.approx(probabilities[action])
        agent.observe(context, action, rewards[action])
    expected = [agent.probabilities(x, mask=mask) for x, mask in zip(CONTEXTS, MASKS, strict=True)]
    np.testing.assert_allclose(agent.probabilities_batch(CONTEXTS, mask=MASKS), expected)
    assert MASKS[np.arange(80), agent.act_batch(CONTEXTS, mask=MASKS)[0]].all()


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_batch_update_under_masks_matches_single_calls(name):
    single = cb_agents.make(name, ENV, 80, seed=0)
    actions = [single.act(x, mask=mask) for x, mask in zip(CONTEXTS, MASKS, strict=True)]
    batched, rewards = copy.deepcopy(single), REWARDS[np.arange(80), actions]
    for feedback in zip(CONTEXTS, actions, rewards, strict=True):
        single.observe(*feedback)
    batched.observe_batch(CONTEXTS, actions, rewards)
    np.testing.assert_allclose(
        batched.probabilities_batch(CONTEXTS), single.probabilities_batch(CONTEXTS), atol=1e-12
    )


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (cb_agents.EpsilonGreedy(4, epsilon=0.3), [0, 0.8, 0.1, 0.1]),
        (cb_agents.LinUCB(4, alpha=0.0), [0, 1, 0, 0]),
    ],
)
def test_mask_is_applied_before_the_exploration_rule(agent, expected):
    agent.observe_batch([[1.0]] * 4, range(4), [1.0, 0.6, 0.2, 0.1])
    assert agent.probabilities([1.0], mask=[0, 1, 1, 1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["exp3", "exp4p", "policy-exp3", "explore-then-erm", "epoch-greedy"]
)
@pytest.mark.parametrize(("rare_mean", "is_rare_best"), [(0.3, False), (0.95, True)])
def test_rarely_available_action_is_ranked_by_its_reward(name, rare_mean, is_rare_best):
    rng, policies = np.random.default_rng(0), cb_agents.ConstantPolicies(2)
    agent = cb_agents.make(name, "cb/Trap-v0", 4000, seed=0, policies=policies)
    for is_available in rng.random(4000) < 0.3:
        action = agent.act(0, mask=[is_available, True])
        agent.observe(0, action, float(rng.random() < (rare_mean, 0.6)[action]))
    assert (agent.probabilities(0)[0] > 0.5) == is_rare_best


@pytest.mark.parametrize(
    ("mask", "message"),
    [([0, 0, 0], "every action"), ([1, 1], r"shape \(3,\)"), ([0, 2, 1], "True and False")],
)
def test_invalid_mask_is_rejected_without_a_state_change(mask, message):
    agent, reference = (cb_agents.SquareCB(3, seed=0) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        agent.act(CONTEXTS[0], mask=mask)
    with pytest.raises(ValueError, match="action 0 is excluded by mask"):
        agent.observe(CONTEXTS[0], 0, 1.0, mask=[0, 1, 1])
    with pytest.raises(ValueError, match=r"actions\[1\] is 0"):
        agent.observe_batch(CONTEXTS[:2], [1, 0], [1, 1], mask=[[0, 1, 1]] * 2)
    assert play_rounds(agent, CONTEXTS, REWARDS) == play_rounds(reference, CONTEXTS, REWARDS)
