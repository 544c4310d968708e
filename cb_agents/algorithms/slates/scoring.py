"""The scores by which a single-action agent ranks the actions of a round."""

from typing import NamedTuple

import numpy as np

from cb_agents.algorithms.auto import Auto
from cb_agents.algorithms.regression.agent import RegressionAgent
from cb_agents.backend import get_link_target
from cb_agents.exploration import UCB, EpsilonGreedy, FastCB, Softmax, SquareCB, Thompson
from cb_agents.exploration.ucb import UCBState
from cb_agents.interface.agent import Agent
from cb_agents.interface.requests import Request
from cb_core.arrays import FloatArray

MIN_BONUS_SCALE = 0.3  # of `Auto`'s exploration bonus, which falls with the size of the slate
# The rules that leave the order of the predictions intact. Others need a pass of their own.
READ_ONLY_RULES = UCB, Thompson, SquareCB, FastCB, Softmax, EpsilonGreedy


class Scores(NamedTuple):
    """Arrays with an entry for each available action."""

    qualities: FloatArray  # the predicted rewards
    scores: FloatArray  # their upper confidence bounds, if the agent has any
    probabilities: FloatArray  # with which the agent would play each action alone


def score_actions(
    agent: Agent, request: Request, default_quality: float, slate_size: int
) -> Scores:
    """Score the actions in one pass. An agent without predictions ranks by its probabilities."""
    available = slice(None) if request.mask is None else request.mask
    if not isinstance(agent, RegressionAgent):
        probabilities = agent.probabilities(request.context, request.candidates, request.mask)
        probabilities = probabilities[available]
        return Scores(np.full(len(probabilities), default_quality), probabilities, probabilities)
    if type(agent.exploration) not in READ_ONLY_RULES:
        means, deviations = agent.predict_rewards(request.context, request.candidates)
        scores = means + deviations if len(deviations) else means
        probabilities = agent.probabilities(request.context, request.candidates, request.mask)
        return Scores(means[available], scores[available], probabilities[available])
    with agent.lock, agent.runtime.load_request(request) as loop:
        agent.runtime.kernels.compute_probabilities()
        probabilities = loop.probabilities[: loop.action_count][available].copy()
        learner, count = agent.runtime.learner, len(probabilities)
        means, deviations = learner.means[:count], learner.deviations[:count]
        rule, scaler = get_link_target(learner.rule), learner.reward_scaler
        alpha = rule.alpha if isinstance(rule, UCBState) else 1.0
        if isinstance(agent, Auto):  # each position explores, and its bonus is sized for one
            alpha *= max(1 / slate_size, MIN_BONUS_SCALE)
        scores = means + alpha * deviations if len(deviations) else means.copy()
        return Scores(float(scaler.origin) + float(scaler.span) * means, scores, probabilities)
