"""Logs of slates, from lists, `Slate`s and tables."""

import numpy as np
import pytest

import cb_agents
from cb_agents import Log, SlateAgent, Uniform
from cb_agents.logs import SlateLog

OFFERS = [["a", "b", "c"], ["c", "d"]]


def test_slates_carry_their_propensities_and_masks():
    agent, masks = SlateAgent(2, agent=Uniform(None), seed=0), [[True, False, True], None]
    slates = [agent.act({}, offer, mask) for offer, mask in zip(OFFERS, masks, strict=True)]
    log = Log(None, slates, [[1, None], [0, 0.5]], candidates=OFFERS)
    assert isinstance(log, SlateLog)
    assert log.actions.tolist() == [list(slate) for slate in slates]
    assert log.probabilities.tolist() == [[0.5, 1], [0.5, 1]]
    assert log.marginal_probabilities.tolist() == [[0.5, 0.5], [0.5, 0.5]]
    assert log.rounds.masks.tolist() == [[True, False, True], [True, True, False]]
    assert log.rewards.tolist() == [1, 0.5]
    assert log[1:].actions.tolist() == [list(slates[1])]
    with pytest.raises(ValueError, match="pass candidates="):
        Log(None, slates, [1, 0])


def test_ids_indices_and_arrays_give_the_same_log():
    for slates in [["c", "a"], ["d", "c"]], [[2, 0], [1, 0]], np.array([[2, 0], [1, 0]]):
        log = Log(None, slates, np.eye(2), "uniform", candidates=iter(OFFERS))
        assert log.actions.tolist() == [[2, 0], [1, 0]]
        np.testing.assert_allclose(log.slate_probabilities, [1 / 6, 1 / 2])


@pytest.mark.parametrize(
    ("rewards", "totals", "has_parts"),
    [([[1, 2], 0], [3, 0], True), ([[1, 2], 5], [3, 5], False), ([0, 0], [0, 0], False)],
)
def test_totals_among_position_rewards(rewards, totals, has_parts):
    log = Log(None, [[0, 1], [1, 0]], rewards, "uniform")
    assert (log.rewards.tolist(), log.position_rewards is not None) == (totals, has_parts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"actions": [["a", "a"], ["c", "d"]]}, r"actions\[0\]\[1\] repeats"),
        ({"actions": [["a", "b"], ["c", "a"]]}, r"actions\[1\]\[1\] 'a' is not among"),
        ({"actions": [[0, 1], [0, 2]]}, r"actions\[1\]\[1\] must be an integer from 0 to 1"),
        ({"actions": [[0, 1], []]}, r"actions\[1\] must be a Slate or a non-empty list"),
        ({"rewards": [[0, 1], [0]]}, r"rewards\[1\] must have an entry for each of .* 2 positions"),
        ({"rewards": [[0, np.nan], [0, 0]]}, r"rewards\[0\]\[1\] .*None.* finite"),
        ({"rewards": [[0, 1]]}, "lengths"),
        ({"probabilities": [[0.5, 0], [0.5, 1]]}, r"probabilities\[0\]\[1\] must be in \(0, 1\]"),
        ({"probabilities": [[0.5], [0.5, 1]]}, r"probabilities\[0\] must have an entry"),
        ({"probabilities": None}, "carry no propensities"),
        ({"probabilities": "estimate"}, "need the logged propensities"),
        ({"masks": [[1, 0, 1], [1, 1, 0]]}, r"actions\[0\]\[1\] is 1, which is masked"),
    ],
)
def test_bad_input(arguments, message):
    defaults = {"actions": [[0, 1], [0, 1]], "rewards": [1, 0], "probabilities": "uniform"}
    with pytest.raises(ValueError, match=message):
        Log(None, **defaults | arguments, candidates=OFFERS)


def test_single_action_functions_refuse_slates():
    with pytest.raises(TypeError, match="must have single actions"):
        cb_agents.learn_policy(Log(None, [[0, 1], [1, 0]], [1, 0], "uniform"))
