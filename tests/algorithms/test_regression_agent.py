"""Any model combines with any exploration rule, compiled or in plain Python."""

import copy

import numpy as np
import pytest
from helpers import draw_rounds, make_small_env, play_rounds
from scipy.special import softmax

import cb_agents
from cb_agents import RegressionAgent, exploration, models
from cb_agents.testing import check_agent

ENV = make_small_env("features")
CONTEXTS, REWARDS, _ = draw_rounds(ENV, 100)
MODELS = [models.Ridge(), models.Linear(), models.Kernel()]
RULES = [
    exploration.EpsilonGreedy(),
    exploration.Softmax(),
    exploration.SquareCB(),
    exploration.UCB(0.5),
    exploration.Thompson(0.5),
]


class MeanModel:
    """Each action's mean reward, which ignores the context."""

    has_deviations = True

    def __init__(self, n_actions):
        self.sums, self.counts, self.contexts = np.zeros(n_actions), np.ones(n_actions), []

    def predict(self, round, means, deviations):
        means[:] = (self.sums / self.counts)[round.actions]
        if len(deviations):
            deviations[:] = self.counts[round.actions] ** -0.5

    def update(self, round, action, reward, weight):
        self.sums[action] += weight * reward
        self.counts[action] += weight
        self.contexts.append(round.context)


class SavableMeanModel(MeanModel):
    def get_state(self):
        return {"sums": self.sums, "counts": self.counts}

    def set_state(self, state):
        self.sums, self.counts = state["sums"], state["counts"]


class SoftmaxRule:
    def compute_probabilities(self, means, deviations, round_count, probabilities):
        probabilities[:] = softmax(means / 0.05)


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_pair_learns_or_is_rejected(model, rule):
    if rule.needs_deviations and not model.has_deviations:
        with pytest.raises(TypeError, match="standard deviations"):
            RegressionAgent(model, rule, 3)
        return
    result, uniform = (
        cb_agents.evaluate(agent, ENV, 1000)
        for agent in (RegressionAgent(model, rule, 3), "uniform")
    )
    assert result.pseudo_regret[0] < 0.75 * uniform.pseudo_regret[0]


def test_python_rule_matches_the_compiled_rule():
    compiled, interpreted = (
        RegressionAgent(models.Ridge(), rule, 3, seed=0)
        for rule in (exploration.Softmax(0.05), SoftmaxRule())
    )
    assert play_rounds(interpreted, CONTEXTS, REWARDS) == play_rounds(compiled, CONTEXTS, REWARDS)


@pytest.mark.parametrize("rule", [exploration.Thompson(0.5), SoftmaxRule()])
def test_python_model_passes_check_agent(rule):
    check_agent(lambda seed: RegressionAgent(MeanModel(3), rule, 3, seed=seed), ENV)


def test_python_model_is_copied_and_owns_its_rounds():
    model = MeanModel(3)
    agent = RegressionAgent(model, exploration.UCB(1.0), 3)
    play_rounds(agent, CONTEXTS, REWARDS)
    assert model.contexts == []
    np.testing.assert_array_equal(agent.model_state.contexts, CONTEXTS)


def test_python_model_is_saved_only_with_get_state(tmp_path):
    agent = RegressionAgent(MeanModel(3), SoftmaxRule(), 3)
    play_rounds(agent, CONTEXTS, REWARDS)
    with pytest.raises(TypeError, match="get_state"):
        agent.save(tmp_path / "agent")
    agent = RegressionAgent(SavableMeanModel(3), exploration.Softmax(), 3)
    play_rounds(agent, CONTEXTS, REWARDS)
    agent.save(tmp_path / "agent")
    with pytest.raises(ValueError, match="model="):
        cb_agents.load(tmp_path / "agent")
    loaded = cb_agents.load(tmp_path / "agent", model=SavableMeanModel(3))
    assert play_rounds(loaded, CONTEXTS, REWARDS) == play_rounds(agent, CONTEXTS, REWARDS)


def test_invalid_output_of_python_parts_is_rejected():
    class SilentModel(MeanModel):
        def predict(self, round, means, deviations):
            return [0.0, 0.0]

    class UnnormalizedRule:
        def compute_probabilities(self, means, deviations, round_count, probabilities):
            probabilities[:] = 1

    with pytest.raises(ValueError, match=r"SilentModel.predict\(\)'s means"):
        RegressionAgent(SilentModel(2), exploration.Softmax(), 2).act([1.0])
    with pytest.raises(ValueError, match="sum to 1, not to 2"):
        RegressionAgent(models.Ridge(), UnnormalizedRule(), 2).act([1.0])
    with pytest.raises(TypeError, match="model must be an instance"):
        RegressionAgent(models.Ridge, exploration.Softmax(), 2)


def test_importance_weight_equals_repeating_the_round():
    weighted = cb_agents.LinUCB(3, alpha=1.0)
    repeated, weights = copy.deepcopy(weighted), np.arange(100) % 3 + 1
    actions, rewards = np.arange(100) // 34, REWARDS[:, 0]
    weighted.observe_batch(CONTEXTS[1:], actions[1:], rewards[1:], weights=weights[1:])
    weighted.observe(CONTEXTS[0], 0, rewards[0], weight=weights[0])
    repeated.observe_batch(
        *(array.repeat(weights, axis=0) for array in (CONTEXTS, actions, rewards))
    )
    assert weighted.mean_rewards([1.0, -1.0]) == pytest.approx(repeated.mean_rewards([1.0, -1.0]))
    with pytest.raises(ValueError, match="weight must be positive"):
        weighted.observe(CONTEXTS[0], 0, 1.0, weight=0)
