"""What the regression agents learn from candidates, text and sparse contexts."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import cb_agents
from cb_agents import Auto, KernelUCB, LinUCB, SquareCB

CANDIDATE_AGENTS = [Auto, SquareCB, LinUCB]
TOPICS = ["sport", "food", "music"]


def play_rounds(agent, rounds):
    """Return the mean reward of the second half."""
    rewards = []
    for context, actions, round_rewards in rounds:
        action = agent.act(context, actions=actions)
        rewards.append(float(round_rewards[action]))
        agent.observe(context, action, rewards[-1])
    return np.mean(rewards[len(rewards) // 2 :])


def generate_article_rounds(round_count, seed=0):
    """Every id is new, and the article of the reader's topic pays."""
    rng = np.random.default_rng(seed)
    for step in range(round_count):
        topics, favorite = rng.permutation(TOPICS).tolist(), TOPICS[rng.integers(3)]
        articles = {f"{step}{topic}": {"topic": topic, "age": rng.random()} for topic in topics}
        yield {"likes": favorite}, articles, [topic == favorite for topic in topics]


def generate_text_rounds(round_count, class_count, seed=0):
    rng = np.random.default_rng(seed)
    for label in rng.integers(class_count, size=round_count):
        words = [f"w{rng.integers(300)}" for _ in range(4)] + [chr(97 + label) * 5]
        yield " ".join(words), None, np.arange(class_count) == label


@pytest.mark.parametrize("agent_class", CANDIDATE_AGENTS)
def test_new_items_are_chosen_by_their_categories(agent_class):
    assert play_rounds(agent_class(seed=0), generate_article_rounds(1000)) > 0.9


@pytest.mark.parametrize("agent_class", CANDIDATE_AGENTS)
def test_items_without_features_are_chosen_by_their_record(agent_class):
    rng = np.random.default_rng(0)
    offers = [rng.permutation(20)[:10] for _ in range(1000)]
    rounds = [(None, ids.tolist(), ids % 3 == 0) for ids in offers]
    assert play_rounds(agent_class(seed=0), rounds) > 0.9


@pytest.mark.parametrize("agent_class", [*CANDIDATE_AGENTS, KernelUCB])
def test_dense_interactions_are_learned_on_any_scale(agent_class):
    rng = np.random.default_rng(0)
    contexts, candidates = rng.normal(size=(800, 2)), rng.normal(size=(800, 8, 2))
    rewards = np.einsum("td,tkd->tk", contexts, candidates) > 0.3
    rounds = zip(contexts * [1000, 0.01] + 50, candidates, rewards, strict=True)
    assert play_rounds(agent_class(seed=0), rounds) > 0.75


@pytest.mark.parametrize("agent_class", CANDIDATE_AGENTS)
def test_wide_sparse_candidates_are_learned(agent_class):
    columns = np.random.default_rng(0).integers(30, size=(500, 6))
    shape = 6, 10**7
    rounds = [
        (None, scipy.sparse.csr_matrix(([9.0] * 6, row * 10**5, range(7)), shape), row < 15)
        for row in columns
    ]
    assert play_rounds(agent_class(seed=0), rounds) > 0.85


def test_auto_learns_nonlinear_features_and_recurring_vectors():
    rng = np.random.default_rng(0)
    candidates = rng.normal(size=(1500, 8, 2))
    rounds = [(None, rows, abs(rows[:, 0]) < 0.4) for rows in candidates]
    assert play_rounds(Auto(seed=0), rounds) > 0.85
    vectors, rewards = rng.normal(size=(100, 3)), rng.random(100) < 0.4
    rounds = [(None, vectors[rows], rewards[rows]) for rows in rng.integers(100, size=(1500, 8))]
    assert play_rounds(Auto(seed=0), rounds) > 0.9


@pytest.mark.parametrize("agent_class", CANDIDATE_AGENTS)
def test_order_of_candidates_carries_no_information(agent_class):
    agent = agent_class(seed=0)
    *rounds, (context, articles, _) = generate_article_rounds(100)
    play_rounds(agent, rounds)
    reversed_means = agent.mean_rewards(context, dict(reversed(articles.items())))
    np.testing.assert_array_equal(reversed_means[::-1], agent.mean_rewards(context, articles))


@pytest.mark.parametrize("agent_class", CANDIDATE_AGENTS)
def test_learned_weights_survive_new_features_on_both_sides(agent_class):
    agent, rng = agent_class(seed=0), np.random.default_rng(0)
    offers = [[{"q": q} for q in row] for row in rng.random((300, 4)).tolist()]
    rounds = [({"x": rng.random()}, row, [each["q"] for each in row]) for row in offers]
    play_rounds(agent, rounds)
    query = {"x": 0.5}, [{"q": 0.7}, {"q": 0.9}]
    expected = agent.mean_rewards(*query)
    agent.observe({"x": 0.5, "a": 0, "city": "Oslo"}, 0, 0.8, actions=[{"q": 0.8, "b": 0}])
    np.testing.assert_allclose(agent.mean_rewards(*query), expected, atol=0.02)


@pytest.mark.parametrize(("agent_class", "minimum"), [(Auto, 0.9), (SquareCB, 0.6)])
def test_text_is_classified(agent_class, minimum):
    assert play_rounds(agent_class(12, seed=0), generate_text_rounds(1500, 12)) > minimum


@pytest.mark.parametrize("agent_class", [Auto, SquareCB])
@pytest.mark.parametrize(("low", "high"), [(-1, 0), (10, 11), (0, 1e-4)])
def test_reward_scale_does_not_matter(agent_class, low, high):
    tasks = {None: generate_article_rounds(600), 4: generate_text_rounds(600, 4)}
    for action_count, rounds in tasks.items():
        agent = agent_class(action_count, seed=0, reward_range=None)
        scaled = [(*inputs, np.where(rewards, high, low)) for *inputs, rewards in rounds]
        assert (play_rounds(agent, scaled) - low) / (high - low) > 0.85


@pytest.mark.parametrize("agent_class", [Auto, SquareCB])
def test_wide_sparse_contexts_are_learned(agent_class):
    columns = np.random.default_rng(0).integers(20, size=800).tolist()
    rounds = [
        (scipy.sparse.csr_matrix(([3.0], [j * 10**5], [0, 1]), (1, 10**7)), None, np.eye(3)[j % 3])
        for j in columns
    ]
    assert play_rounds(agent_class(3, seed=0), rounds) > 0.85


@pytest.mark.parametrize("agent_class", CANDIDATE_AGENTS)
def test_narrow_sparse_rows_give_the_result_of_their_dense_form(agent_class):
    matrix = scipy.sparse.random(40, 30, 0.2, "csr", random_state=0)
    sparse_agent, dense_agent = agent_class(3, seed=0), agent_class(3, seed=0)
    for index, row in enumerate(matrix):
        sparse_agent.observe(row, index % 3, index % 2)
        dense_agent.observe(row.toarray()[0], index % 3, index % 2)
    expected = dense_agent.mean_rewards(matrix[0].toarray()[0])
    np.testing.assert_array_equal(sparse_agent.mean_rewards(matrix[0]), expected)


@pytest.mark.parametrize(
    ("agent_class", "action_count"),
    [(Auto, None), (SquareCB, None), (LinUCB, None), (Auto, 4), (SquareCB, 4)],
)
def test_saved_agent_continues_identically(agent_class, action_count, tmp_path):
    rounds = list(generate_text_rounds(80, 4) if action_count else generate_article_rounds(80))
    agent = agent_class(action_count, seed=0)
    play_rounds(agent, rounds[:40])
    agent.save(tmp_path / "agent")
    agents = [agent, cb_agents.load(tmp_path / "agent"), pickle.loads(pickle.dumps(agent))]
    for each in agents:
        play_rounds(each, rounds[40:])
        np.testing.assert_array_equal(
            each.mean_rewards(*rounds[0][:2]), agent.mean_rewards(*rounds[0][:2])
        )


def test_invalid_candidate_leaves_the_context_vocabulary_unchanged():
    agent, context = SquareCB(seed=0), {"x": 1, "new": 2}
    agent.observe({"x": 1}, 0, 1.0, actions=np.eye(2))
    with pytest.raises(ValueError, match="2 features, not 3"):
        agent.observe(context, 0, 1.0, actions=np.eye(3))
    with pytest.raises(ValueError, match="2 features, not 3"):
        agent.observe_batch([context], [0], [1.0], candidates=[np.eye(3)])
    assert agent.input_names == ["x"]


@pytest.mark.parametrize("agent_class", [Auto, SquareCB])
def test_extreme_values_and_weights_keep_predictions_finite(agent_class):
    rng = np.random.default_rng(0)
    magnitudes = [0, 1e-200, 1e-8, 1, 1e8, 1e100]
    candidate_agent, sparse_agent = agent_class(seed=0), agent_class(2, seed=0)
    for _ in range(200):
        values = rng.choice(magnitudes, (2, 3)) * rng.choice([-1, 1], (2, 3))
        row = scipy.sparse.csr_matrix((values[0], [0, 5, 999], [0, 3]))
        reward, weight = rng.random(), rng.choice(magnitudes[1:])
        for agent, actions in (candidate_agent, values), (sparse_agent, None):
            agent.observe(row, agent.act(row, actions=actions), reward, weight=weight)
            assert np.isfinite(agent.mean_rewards(row, actions)).all()
