import numpy as np
import pandas as pd
import pytest

from cb_agents import Log, estimate, learn_policy, read_log
from cb_agents.offline.grouping import merge_clusters


def simulate_users(seed, is_randomized_by_user=False):
    """Each user's rate for each action is 0.1 or 0.5, so neither action is better."""
    rng = np.random.default_rng(seed)
    users = rng.integers(100, size=2000)
    actions = rng.integers(2, size=2000)[users if is_randomized_by_user else slice(None)]
    rewards = rng.random(2000) < rng.choice([0.1, 0.5], (100, 2))[users, actions]
    return pd.DataFrame(
        {"user_id": users, "action": actions, "reward": rewards, "probability": 0.5}
    )


def test_terms_have_the_variance_of_the_jackknife():
    rng = np.random.default_rng(0)
    values, weights, clusters = (
        rng.normal(size=300),
        rng.random(300),
        rng.integers(6, size=300) ** 2,
    )
    terms = merge_clusters(values, clusters, weights)
    means = [np.average(values, weights=weights * (clusters != each)) for each in set(clusters)]
    assert terms.mean() == pytest.approx(np.average(values, weights=weights))
    assert terms.var(ddof=1) / 6 == pytest.approx(5 * np.var(means))


@pytest.mark.parametrize("is_randomized_by_user", [False, True])
def test_interval_covers_if_users_repeat(is_randomized_by_user):
    logs = (read_log(simulate_users(seed, is_randomized_by_user)) for seed in range(50))
    results = [estimate(1, log, "snips", baseline=0) for log in logs]
    assert all(result.reliable for result in results)
    assert np.mean([result.low < 0 < result.high for result in results]) >= 0.9


@pytest.mark.parametrize("name", ["user_id", "Customer ID", "visitorId", "account", "user.id"])
def test_id_of_users_is_detected_in_every_form(name):
    frame = simulate_users(0).rename(columns={"user_id": name})
    decisions = frame["action"], frame["reward"], "uniform"
    logs = [
        read_log(frame),
        read_log(frame, ignore=[name]),
        Log(frame[[name]], *decisions),
        Log(frame[[name]].to_dict("records"), *decisions),
    ]
    for log in logs:
        assert f"rows of one {name}" in log.summary
        np.testing.assert_array_equal(
            log.clusters, Log(None, *decisions, clusters=frame[name]).clusters
        )


def test_other_columns_are_clusters_only_on_request():
    frame = simulate_users(0).rename(columns={"user_id": "store_id"})
    frame["customer"] = ["new", "returning"] * 1000
    assert read_log(frame).clusters is None
    assert len(set(read_log(frame, cluster="Store ID").clusters)) == 100
    assert read_log(simulate_users(0), cluster=None).clusters is None


def test_rows_without_an_id_are_independent():
    log = Log(None, [0] * 4, [1] * 4, "uniform", clusters=["a", None, "a", None])
    assert len(set(log.clusters)) == 3


def test_single_cluster_gives_no_estimate():
    result = estimate(1, Log(None, [0, 1] * 50, [0, 1] * 50, "uniform", clusters=["a"] * 100))
    assert (result.reliable, result.low, result.high) == (False, 0, 1)


def test_anytime_interval_is_wider_for_clusters():
    frame = simulate_users(0)
    clustered, independent = (
        estimate(1, read_log(frame, cluster=name), anytime=True) for name in ("user_id", None)
    )
    assert clustered.high - clustered.low > 1.2 * (independent.high - independent.low)


def test_holdout_has_other_users_unless_rows_are_independent():
    frame = simulate_users(0)
    log = read_log(frame)
    is_training_row = learn_policy(log).policy.find_training_rows(log.row_digests)
    assert set(log.clusters[is_training_row]).isdisjoint(log.clusters[~is_training_row])
    assert learn_policy(read_log(frame, cluster=None)).estimate.value > 0.34
