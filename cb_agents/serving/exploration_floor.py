"""Mixing an agent's distribution with the uniform one."""

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.interface.agent import Agent
from cb_agents.interface.requests import Request
from cb_agents.serving.records import get_candidate


def sample_with_floor(agent: Agent, request: Request, floor: float) -> Action:
    """Sample from (1 - floor)·p + floor·uniform, where p is the agent's distribution.

    The action's `probability` is that of the mixture. An action from the uniform component has no
    `sampling_state`, so an agent that needs one derives it when it observes the reward.
    """
    action = agent.act(request.context, request.actions, request.mask)
    if floor == 0:
        return action
    count = agent.n_actions if request.candidates is None else request.candidates.size
    available = range(count) if request.mask is None else np.flatnonzero(request.mask).tolist()
    if agent.rng.random() < floor:
        action = _create_action(agent, request, available[agent.rng.integers(len(available))])
    action.probability = min(1.0, (1 - floor) * action.probability + floor / len(available))
    return action


def _create_action(agent: Agent, request: Request, index: int) -> Action:
    """Return the action at `index`, with the agent's own probability for it, which may be 0."""
    probability = float(agent.probabilities(request.context, request.actions, request.mask)[index])
    if request.actions is None:
        label = None if agent.labels is None else agent.labels[index]
        return Action(index, probability, id=label, mask=request.mask)
    candidate = get_candidate(request.actions, index)
    return Action(index, probability, id=candidate.id, candidate=candidate, mask=request.mask)
