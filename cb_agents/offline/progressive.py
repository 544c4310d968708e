"""Progressive validation (Blum, Kalai and Langford, 1999) of an agent on a log."""

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.interface.agent import Agent
from cb_agents.interface.warm_start import match_log
from cb_agents.logs.log import Log
from cb_agents.offline.target_policies import match_actions
from cb_core.arrays import FloatArray
from cb_core.features import count_rows, split_rows
from cb_core.progress import show_progress


def replay_log(agent: Agent, log: Log) -> FloatArray:
    """Return rows × actions: a copy's distribution in each row, having learned the earlier rows.

    The copy observes the logged actions as in `warm_start`. It is restricted to the log's actions.
    """
    agent = agent.copy_with_seed(agent.seed or 0)
    actions, candidates, masks, labels = match_log(log, agent.n_actions, agent.labels)
    columns = np.arange(log.n_actions)
    if candidates is None:
        agent.resolver.labels = labels
        if log.has_named_actions:
            columns = match_actions("policy", agent, log)
        if masks is None and agent.n_actions > log.n_actions:
            masks = np.tile(np.isin(np.arange(agent.n_actions), columns), (len(log), 1))
    elif masks is None:
        masks = log.masks
    weights = log.compute_training_weights(balances_actions=not agent.requires_probability)
    distributions = np.zeros((len(log), log.n_actions))
    with show_progress(len(log), "rows") as report_progress:
        for chunk in log.iterate_chunks():
            for row, context in enumerate(split_rows(log[chunk].raw_contexts), chunk.start):
                offer = None if candidates is None else candidates[row]
                count = agent.n_actions if offer is None else count_rows(offer)
                mask = None if masks is None else masks[row, :count]
                probabilities = agent.probabilities(context, offer, mask)[columns[:count]]
                distributions[row, : len(probabilities)] = probabilities
                agent.observe(
                    context,
                    Action(actions[row]),
                    log.rewards[row],
                    None if log.probabilities is None else log.probabilities[row],
                    offer,
                    mask,
                    1.0 if weights is None else weights[row],
                )
                report_progress(1)
    return distributions
