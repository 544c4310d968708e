"""Logs of continuous actions, from numbers, `ContinuousAction`s and tables."""

import numpy as np
import pytest

from cb_agents import ContinuousAgent, Log
from cb_agents.logs import ContinuousLog


def test_actions_carry_their_densities_and_bounds():
    agent = ContinuousAgent(5, 50, seed=0)
    prices = [agent.act({"age": age}) for age in (30, 40, 50)]
    log = Log([{"age": age} for age in (30, 40, 50)], prices, [1, 0, 2])
    assert (log.actions.tolist(), log.action_range) == (prices, (5, 50))
    assert log.densities.tolist() == [price.density for price in prices]
    assert log[[2]].actions.tolist() == prices[2:]


def test_which_arguments_are_continuous():
    assert isinstance(Log(None, [0.5, 2.25, 3], [0, 1, 0], [2, 0.1, 0.1]), ContinuousLog)
    assert isinstance(Log(None, [1, 2, 3], [0, 1, 0], densities=[0.5] * 3), ContinuousLog)
    assert isinstance(Log(None, [1.0, 2.0, 0.0], [0, 1, 0], [0.5] * 3), Log)
    with pytest.raises(ValueError, match=r"actions\[2\] is 0.5; it must be an integer"):
        Log(None, [1, 2, 0.5], [0, 1, 0], [0.5] * 3)
    assert Log(None, [1, 2], [0, 1], "uniform", action_range=(0, 4)).densities[0] == 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"densities": [0.5, 0]}, r"densities\[1\] is 0; it must be positive"),
        ({"densities": [-1, 1]}, r"densities\[0\] is -1; it must be positive"),
        ({"densities": [np.nan, 1]}, r"densities\[0\] is nan"),
        ({"densities": [1]}, "lengths"),
        ({"densities": None}, "has no density"),
        ({"actions": [0.5, np.inf]}, r"actions\[1\] is inf"),
        ({"actions": [0.5, 0.5]}, "must vary"),
        ({"action_range": (0, 1)}, "contain the logged actions"),
        ({"n_actions": 3}, "n_actions applies to integer actions"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        Log(None, **{"actions": [0.5, 1.5], "rewards": [0, 1], "densities": [1, 1]} | arguments)
