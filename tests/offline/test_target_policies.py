import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from simulated_logs import simulate_candidate_log, simulate_log, simulate_table

import cb_agents
from cb_agents import Log, estimate, learn_policy, read_log


def test_forms_of_an_indexed_policy_agree():
    log, agent = simulate_log(0, 500), cb_agents.ExploreThenERM(cb_agents.ConstantPolicies(3), 3)
    agent.observe(None, 1, 1.0, 0.5)
    forms = 1, "1", lambda x: 1, lambda x: [0, 1, 0], np.ones(500, int), agent, agent.policy
    assert len({estimate(form, log) for form in forms}) == 1
    with pytest.raises(ValueError, match="output of policy"):
        estimate(lambda x: 3, log)


def test_forms_of_a_labeled_policy_agree():
    frame = simulate_table(0)
    log, choices = read_log(frame), np.where(frame["city"] == "Oslo", "push", "email")
    forms = [
        lambda row: "push" if row["city"] == "Oslo" else "email",
        lambda row: {"push": 1} if row["city"] == "Oslo" else {"email": 1},
        lambda row: row.get("city") == "Oslo",
        log.contexts[:, log.feature_names.index("city=Oslo")].astype(int),
        choices,
        pd.get_dummies(choices)[["push", "email"]],
    ]
    (result,) = {estimate(form, log) for form in forms}
    assert result.value == pytest.approx(1, abs=0.01)


def test_row_of_a_table_is_a_plain_dict():
    log, rows = read_log(simulate_table(0, 50)), []
    estimate(lambda row: rows.append(row) or "push", log)
    assert {(type(row), *row) for row in rows} == {(dict, "city", "age", "score")}
    with pytest.raises(ValueError, match=r"no column 0; a row is a dict with the keys \['city'"):
        estimate(lambda row: row[0] > 0, log)


@pytest.mark.parametrize("labels", [(1, 2, 3), (5, 10, 20)])
def test_integer_policy_means_the_integer_label(labels):
    log = read_log(
        pd.DataFrame({"action": labels * 50, "reward": [1, 0, 0] * 50}), probability="uniform"
    )
    values = [estimate(label, log, "snips").value for label in labels]
    assert values == [
        estimate(lambda row, label=label: label, log, "snips").value for label in labels
    ]
    assert values == [1, 0, 0]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("banner", "policy is 'banner'.*'email', 'push'"),
        (lambda row: "sms", "output of policy is 'sms'"),
        (lambda row: row["country"], "no column 'country'"),
        (lambda row: [0.5, 0.6], "sum to 1"),
    ],
)
def test_unmatched_label_or_column_is_named(policy, message):
    with pytest.raises(ValueError, match=message):
        estimate(policy, read_log(simulate_table(0, 50)))


@pytest.fixture(params=["learned policy", "agent"])
def trained_policy(request):
    log = read_log(simulate_table(0, labels=("email", "push", "sms")))
    if request.param == "learned policy":
        return learn_policy(log).policy
    agent = cb_agents.LinUCB(n_actions=3, alpha=0.1)
    agent.warm_start(log)
    return agent


def test_policy_is_matched_by_feature_name_and_action_label(trained_policy):
    frame = simulate_table(1, labels=("email", "push", "sms"))
    frame["action"] = frame["action"].replace("sms", "banner")  # shifts every index
    assert estimate(trained_policy, read_log(frame.iloc[:, ::-1])).value > 0.97
    other_cities = simulate_table(2, cities=("Oslo", "Rome"), labels=("email", "push", "sms"))
    assert estimate(trained_policy, read_log(other_cities)).value >= 0.45
    with pytest.raises(ValueError, match="'city'"):
        estimate(trained_policy, read_log(frame.drop(columns="city")))
    with pytest.raises(ValueError, match="'blue'"):
        estimate(trained_policy, read_log(simulate_table(1, labels=("red", "blue"))))


def test_action_that_the_log_lacks_is_flagged_by_label(trained_policy):
    result = estimate(trained_policy, read_log(simulate_table(1, labels=("sms", "push"))))
    assert not result.reliable
    assert "'email'" in result.note


def choose_liked_topic(context, candidates):
    return [features["topic"] for features in candidates.values()].index(context["likes"])


def test_callables_receive_candidates():
    log = simulate_candidate_log(0)
    by_index = estimate(choose_liked_topic, log)
    assert by_index.value == pytest.approx(1, abs=0.02)
    assert estimate(lambda x, items: list(items)[choose_liked_topic(x, items)], log) == by_index
    uniform = estimate(lambda x, items: np.full(len(items), 1 / len(items)), log, "ips")
    assert uniform.value == pytest.approx(log.rewards.mean())
    assert estimate(cb_agents.Uniform(), log, "ips").value == pytest.approx(uniform.value)
    assert "were not available" in estimate("a0", log).note
    with pytest.raises(ValueError, match="output of policy"):
        estimate(lambda x, items: 3, log)


def test_padding_is_hidden_from_callables():
    rng = np.random.default_rng(0)
    masks = np.tile([True, False, True], (400, 1))
    candidates = rng.uniform(-2, -1, (400, 3, 1)) * masks[..., None]
    actions = 2 * rng.integers(2, size=400)
    rewards = actions == np.where(masks, candidates[..., 0], -np.inf).argmax(axis=1)
    log = Log(None, actions, rewards, "uniform", candidates=candidates, masks=masks)
    assert estimate(lambda x, rows: rows[:, 0].argmax(), log, "snips").value == 1


def test_masks_reach_agents_and_limit_constant_policies():
    rng = np.random.default_rng(0)
    masks = np.column_stack([np.ones((600, 2), bool), rng.random(600) < 0.5])
    actions = (rng.random(masks.shape) * masks).argmax(axis=1)
    log = Log(None, actions, actions == 2, "uniform", masks=masks)
    assert estimate(cb_agents.Uniform(3), log, "ips").value == pytest.approx(log.rewards.mean())
    assert not estimate(2, log).reliable
    assert estimate(0, log).reliable


def test_sparse_contexts_equal_their_dense_form():
    log = simulate_log(0, 500)
    sparse_log = Log(sparse.csr_array(log.contexts), log.actions, log.rewards, log.probabilities)
    result = estimate(lambda row: row[0, 0] < 0, sparse_log, "snips")
    assert result.value == pytest.approx(estimate(lambda x: x[0] < 0, log, "snips").value)
    assert learn_policy(sparse_log).estimate.value > 0.6
