"""`read_log` on tables of slates and of continuous actions."""

import numpy as np
import pandas as pd
import pytest

from cb_agents import SlateAgent, Uniform, estimate, read_log


def create_table(**columns):
    table = {
        "page": ["p", "q", "p", "q", "r"],
        "slot": [2, 1, 1, 2, 1],
        "action": ["a", "c", "b", "a", "a"],
        "reward": [1, 0, 0, 0, 1],
        "probability": [0.5, 0.2, 0.3, 0.4, 0.5],
        "age": [30, 40, 30, 40, 50],
    }
    return pd.DataFrame(table | columns)


def test_rows_of_single_positions():
    log = read_log(create_table(), position="slot", ignore=["page"])
    assert log.actions.tolist() == [[-1, 0], [2, -1], [1, -1], [-1, 0], [0, -1]]
    assert log.marginal_probabilities[log.is_logged].tolist() == [0.5, 0.2, 0.3, 0.4, 0.5]
    assert (log.probabilities, log.rounds.feature_names) == (None, ["age"])


def test_rows_grouped_into_slates():
    log = read_log(create_table(), position="slot", slate="page")
    assert log.actions.tolist() == [[1, 0], [2, 0], [0, -1]]
    assert log.probabilities.tolist() == [[0.3, 0.5], [0.2, 0.4], [0.5, 1]]
    assert (log.rewards.tolist(), log.rounds.contexts.ravel().tolist()) == ([1, 0, 1], [30, 40, 50])
    uniform = read_log(create_table(), probability="uniform", position="slot", slate="page")
    np.testing.assert_allclose(uniform.probabilities[0], [1 / 3, 1 / 2])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"slot": [2, 1, 1.5, 2, 1]}, "column 'slot', row 3 .* expected a position"),
        ({"slot": [1, 1, 1, 2, 1]}, "column 'slot', row 1 .* unique in its slate"),
        ({"slot": [2, 1, 1, 2, 2]}, "column 'slot', row 5 .* every earlier position"),
        ({"action": list("acaba")}, "column 'action', row 1 .* new to its slate"),
        ({"page": ["p", "q", "p", "q", None]}, "column 'page', row 5 is empty"),
    ],
)
def test_bad_table(columns, message):
    with pytest.raises(ValueError, match=message):
        read_log(create_table(**columns), position="slot", slate="page")


def test_rows_of_single_positions_sum_the_position_means():
    rng, count = np.random.default_rng(0), 2000
    items, positions = rng.integers(4, size=count), rng.choice([1, 2], count, p=[0.8, 0.2])
    clicks = 1 * (rng.random(count) < (items + 1) / 5 / positions)
    table = pd.DataFrame({"action": items, "position": positions, "reward": clicks})
    log = read_log(table, probability="uniform", position="position")
    means = table.groupby(["position", "action"])["reward"].mean()
    assert estimate([3, 2], log, "snips").value == pytest.approx(means[1, 3] + means[2, 2])
    assert estimate("logged", log).value == pytest.approx(
        table.groupby("position")["reward"].mean().sum()
    )
    for policy, truth in ([3, 2], 1.1), (SlateAgent(2, 4, agent=Uniform(4)), 0.75):
        result = estimate(policy, log)
        assert result.low < truth < result.high < result.low + 0.35


def test_table_of_densities(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text("age;price;reward;pdf\n30;9,5;9,5;2,5\n40;20;0;0,1\n50;12;12;0,1\n", "utf-8")
    log = read_log(path, action="price", density="pdf")
    assert (log.actions.tolist(), log.densities.tolist()) == ([9.5, 20, 12], [2.5, 0.1, 0.1])
    assert (log.rewards.tolist(), log.rounds.feature_names) == ([9.5, 0, 12], ["age"])
    path.write_text("price,reward,pdf\n9.5,1,0.1\n20,0,0\n", "utf-8")
    with pytest.raises(ValueError, match=r"column 'pdf', row 2 .* expected a positive density"):
        read_log(path, action="price", density="pdf")


def test_outcome_column_is_left_out():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 80, 2000), "action": rng.uniform(5, 50, 2000)})
    table["bought"] = 1 * (table["action"] < rng.uniform(5, 50, 2000))
    table["reward"] = table["bought"] * table["action"]
    log = read_log(table, density="uniform")
    assert log.rounds.feature_names == ["age"]
    assert "bought" in log.summary


def test_feature_that_limits_the_actions_is_kept():
    rng = np.random.default_rng(0)
    costs = rng.uniform(10, 100, 2000)
    table = pd.DataFrame({"cost": costs, "action": costs * rng.uniform(1, 1.2, 2000)})
    log = read_log(table.assign(reward=rng.random(2000), pdf=5 / costs), density="pdf")
    assert log.feature_names == ["cost"]
