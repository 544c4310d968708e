import numpy as np
import pytest
from helpers import (
    POLICY_CLASS_NAMES,
    draw_rounds,
    enumerate_policy_class,
    make_small_env,
    play_rounds,
)
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier

import cb_agents


@pytest.mark.parametrize("kind", POLICY_CLASS_NAMES)
def test_commits_to_the_best_policy_on_the_weighted_rewards(kind):
    rng = np.random.default_rng(0)
    policies, contexts, advice, _ = enumerate_policy_class(kind, rng, 300)
    agent, rewards = cb_agents.ExploreThenERM(policies, 300, n_explore=200), rng.random((300, 3))
    actions = play_rounds(agent, contexts, rewards)
    assert {round(action.probability, 12) for action in actions[:200]} == {round(1 / 3, 12)}
    exploration_rounds = np.arange(200), actions[:200]
    best = (
        3 * rewards[exploration_rounds] @ advice[exploration_rounds[0], :, exploration_rounds[1]]
    ).argmax()
    np.testing.assert_allclose(agent.probabilities_batch(contexts[:200]), advice[:200, best])


@pytest.mark.parametrize(("horizon", "n_explore"), [(30, 10), (10**6, 21_652)])
def test_default_n_explore_matches_formula(horizon, n_explore):
    assert n_explore == min(horizon // 3, round((4 * np.log(160) * horizon**2 / 2) ** (1 / 3)))
    assert cb_agents.ExploreThenERM(cb_agents.TabularPolicies(2, 2), horizon).n_explore == n_explore


@pytest.mark.parametrize("name", ["explore-then-erm", "epoch-greedy"])
@pytest.mark.parametrize(
    "policies",
    [
        cb_agents.LinearPolicies(2, 3),
        cb_agents.EstimatorPolicies(Ridge(), 3),
        cb_agents.EstimatorPolicies(LogisticRegression(), 3),
        cb_agents.EstimatorPolicies(LinearDiscriminantAnalysis(), 3),  # takes no sample weights
    ],
    ids=repr,
)
def test_learns_with_an_approximate_oracle(name, policies):
    env = make_small_env("features")
    result, uniform = (
        cb_agents.evaluate(a, env, 4000, policies=policies) for a in (name, "uniform")
    )
    assert not result.exact
    assert result.pseudo_regret[0] < 0.7 * uniform.pseudo_regret[0]


def test_oracle_falls_back_to_best_constant_on_too_few_examples():
    contexts = np.random.default_rng(0).normal(size=(2000, 1))
    rewards = np.eye(2)[(contexts[:, 0] > 0).astype(int)]
    policies = cb_agents.EstimatorPolicies(KNeighborsClassifier(300), 2)
    assert policies.best(contexts[:200], rewards[:200]).value == rewards[:200].sum(axis=0).max()
    assert policies.best(contexts, rewards).value > 1900


def test_estimator_error_propagates_when_one_action_is_rare():
    contexts = np.random.default_rng(0).normal(size=(500, 2))
    labels = np.append(contexts[1:, 0] > 0, 2)
    with pytest.raises(ValueError, match="Negative values"):
        cb_agents.EstimatorPolicies(MultinomialNB(), 3).best(contexts, np.eye(3)[labels])


def test_constant_policies_ignore_features():
    contexts, rewards, _ = draw_rounds(make_small_env("features"), 100)
    agent = cb_agents.EpochGreedy(cb_agents.ConstantPolicies(3), seed=0)
    play_rounds(agent, contexts, rewards)
    assert len(np.unique(agent.probabilities_batch(contexts), axis=0)) == 1
