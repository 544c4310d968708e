"""Training of a new agent on a log of slates or of continuous actions."""

import numpy as np

from cb_agents.algorithms.auto import Auto
from cb_agents.algorithms.continuous import ContinuousAgent
from cb_agents.algorithms.slates import SlateAgent
from cb_agents.interface.action import Action
from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.log import Log
from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.variant_evaluator import count_integer_contexts, list_agent_contexts


def train_agent(log: SlateLog | ContinuousLog) -> SlateAgent | ContinuousAgent:
    """Return an agent with default settings that has observed every row."""
    return _train_slate_agent(log) if isinstance(log, SlateLog) else _train_continuous_agent(log)


def _count_contexts(rounds: Log) -> int | None:
    count = count_integer_contexts(rounds)
    return None if count == 1 else count


def _train_continuous_agent(log: ContinuousLog) -> ContinuousAgent:
    agent = ContinuousAgent(*log.action_range, seed=0, n_contexts=_count_contexts(log.rounds))
    agent.allow_new_feature_names()
    for row, context in enumerate(list_agent_contexts(agent, log.rounds)):
        agent.observe(context, log.actions[row], log.rewards[row], log.densities[row])
    return agent


def _train_slate_agent(log: SlateLog) -> SlateAgent:
    rounds, is_filled = log.rounds, log.is_filled
    action_count = rounds.n_actions if rounds.candidates is None else None
    scorer = Auto(action_count, n_contexts=_count_contexts(rounds), seed=0, reward_range=None)
    agent = SlateAgent(log.slate_size, agent=scorer, seed=0)
    agent.allow_new_feature_names()
    if rounds.has_named_actions:
        agent.set_labels(rounds.labels)
    for row, context in enumerate(list_agent_contexts(agent, rounds)):
        logged = log.actions[row, is_filled[row]].tolist()
        # A position that the log omits gets another action, and counts as not seen.
        others = (action for action in range(rounds.n_actions) if action not in logged)
        slate = [Action(next(others) if action < 0 else action) for action in logged]
        reward = log.rewards[row]
        if log.position_rewards is not None:
            parts = log.position_rewards[row, : len(slate)]
            reward = [None if np.isnan(part) else part for part in parts]
        offered = None if rounds.candidates is None else rounds.candidates[row]
        agent.observe(context, slate, reward, offered)
    return agent
