"""The evaluator on environments with candidates, text and sparse contexts."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cb_agents
from cb_agents import evaluate
from cb_agents.runtime.compiled_agent import CompiledAgent
from cb_agents.testing import check_agent

HORIZON = 200


def create_ranking_env():
    """Queries of 2 to 5 rows, so that most rounds have masked slots."""
    rng = np.random.default_rng(0)
    queries = np.repeat(np.arange(60), rng.integers(2, 6, 60))
    frame = pd.DataFrame(rng.normal(size=(len(queries), 3))).add_prefix("x")
    frame = frame.assign(query=queries, label=(frame["x0"] > 0).astype(int))
    return gym.make("cb/Ranking-v0", data=frame, query="query", label="label")


def create_text_data():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=120)
    keywords, fillers = ["refund", "delivery", "password"], rng.integers(500, size=(120, 2))
    texts = [f"my {keywords[y]} w{a} is w{b}" for y, (a, b) in zip(labels, fillers, strict=True)]
    return texts, labels


def create_text_env():
    return gym.make("cb/Classification-v0", data=create_text_data())


def create_mixed_env():
    texts, labels = create_text_data()
    frame = pd.DataFrame({"text": texts, "size": np.cos(np.arange(120)), "label": labels})
    return gym.make("cb/Classification-v0", data=frame)


def create_sparse_env():
    labels = create_text_data()[1]
    noise = sparse.random(120, 2000, 0.002, random_state=0)
    return gym.make(
        "cb/Classification-v0", data=(sparse.hstack([np.eye(3)[labels], noise]), labels)
    )


ENV_FACTORIES = {
    "recommendation": lambda: gym.make("cb/Recommendation-v0", n_candidates=5, click_rate=0.3),
    "ranking": create_ranking_env,
    "text": create_text_env,
    "mixed": create_mixed_env,
    "sparse": create_sparse_env,
}


@pytest.fixture(scope="module", params=ENV_FACTORIES)
def env(request):
    return ENV_FACTORIES[request.param]()


@pytest.mark.parametrize("name", ["uniform", "exp3", "squarecb"])
def test_block_loop_step_loop_and_hand_written_loop_agree(name, env):
    recorder = cb_agents.RegretRecorder(env, record=True)
    agent = cb_agents.make(name, env, HORIZON, seed=0)
    for t in range(HORIZON):
        observation, _ = recorder.reset(seed=None if t else 0)
        action = agent.act(observation)
        agent.observe(observation, action, recorder.step(action)[1])
    expected = recorder.result(name)
    for evaluated_env in env, gym.Wrapper(env):
        result = evaluate(name, evaluated_env, HORIZON, against=recorder.against, record=True)
        assert np.array_equal(result.actions, expected.actions)
        pd.testing.assert_frame_equal(
            result.to_frame().drop(columns="bound", errors="ignore"), expected.to_frame()
        )
        assert np.array_equal(result.to_log().row_digests, expected.to_log().row_digests)


@pytest.mark.parametrize("kind", ["recommendation", "ranking", "sparse"])
def test_numeric_rounds_make_no_single_calls(kind, monkeypatch):
    monkeypatch.setattr(CompiledAgent, "act", lambda *arguments: pytest.fail("act() was called"))
    assert evaluate("squarecb", ENV_FACTORIES[kind](), HORIZON).horizon == HORIZON


def test_log_of_a_run_supports_estimation_and_warm_start(env):
    log = evaluate("uniform", env, 600, record=True).to_log()
    uniform = cb_agents.make("uniform", env)
    assert cb_agents.estimate(uniform, log, "ips").value == pytest.approx(log.rewards.mean())
    agent = cb_agents.make("squarecb", env)
    agent.warm_start(log)
    trained, untrained = (evaluate(a, env, 100, seeds=[1, 2, 3]) for a in (agent, uniform))
    assert trained.total_reward.mean() > untrained.total_reward.mean()


@pytest.mark.parametrize("name", ["exp3", "squarecb"])
def test_built_in_agents_pass_check_agent(name, env):
    check_agent(name, env)


def test_pseudo_regret_is_against_the_best_available_candidate():
    class InflatedPadding(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            means = np.where(observation["action_mask"], info["mean_rewards"], 9)
            return observation, reward, terminated, truncated, info | {"mean_rewards": means}

    env = create_ranking_env()
    result = evaluate("exp3", InflatedPadding(env), HORIZON, record=True)
    env.reset(seed=0)
    rounds, actions = env.unwrapped.rounds(HORIZON), result.actions[0]
    assert not rounds.action_mask.all()
    assert rounds.action_mask[np.arange(HORIZON), actions].all()
    gaps = rounds.mean_rewards.max(axis=1) - rounds.mean_rewards[np.arange(HORIZON), actions]
    assert result.pseudo_regret[0] == pytest.approx(gaps.sum())
    assert (result.regret, result.bound) == (None, None)


def test_compare_ranks_stores_and_plots_candidates(tmp_path):
    env = create_ranking_env()
    comparison = cb_agents.compare(["exp4", "squarecb"], [env], 300, store=tmp_path)
    assert "squarecb wins" in str(comparison)
    assert "bound" not in str(comparison)
    assert comparison.plot().axes[0].get_ylabel() == "pseudo-regret"
    assert str(cb_agents.read_store(tmp_path)) == str(comparison)


def test_check_agent_rejects_an_agent_that_ignores_the_mask():
    class LastSlotAgent:
        def act(self, observation):
            return len(observation["action_mask"]) - 1

        def observe(self, observation, action, reward):
            pass

    with pytest.raises(AssertionError, match="action_mask"):
        check_agent(LastSlotAgent(), create_ranking_env())


def test_inapplicable_policy_classes_are_rejected():
    with pytest.raises(ValueError, match="omit it and read pseudo_regret"):
        evaluate("uniform", create_ranking_env(), against="constant")
    with pytest.raises(ValueError, match="needs dense numeric contexts"):
        evaluate("exp4", create_text_env(), policies="trees")
