"""Adapters from every form of a policy of continuous actions to its actions on a log."""

from typing import NamedTuple

import numpy as np

from cb_agents.algorithms.continuous import ContinuousAgent
from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.offline.target_policies import list_contexts
from cb_agents.offline.variant_evaluator import list_agent_contexts
from cb_core.arrays import FloatArray, IntArray
from cb_core.validation import format_value, validate_finite_array, validate_number


class TargetActions(NamedTuple):
    """What a policy does in each row of a log.

    Attributes:
        actions: its action, or a sample of it.
        densities: its density at the logged action; None if the policy is deterministic.
    """

    actions: FloatArray
    densities: FloatArray | None = None


def apply_continuous_policy(
    name: str, policy: object, log: ContinuousLog, order: IntArray
) -> TargetActions:
    """Accept a `ContinuousAgent`, a callable that returns a number, a number, or one for each row.

    Args:
        order: the index of each row of `log` in a policy that has a number for each row.
    """
    if isinstance(policy, ContinuousAgent):
        agent = policy.copy_with_seed(0)
        contexts = list_agent_contexts(agent, log.rounds)
        pairs = [
            (agent.act(context), agent.density(context, action))
            for context, action in zip(contexts, log.actions.tolist(), strict=True)
        ]
        return TargetActions(*np.array(pairs).T)
    if callable(policy):
        actions = map(policy, list_contexts(log.rounds))
        return TargetActions(
            np.array([validate_number(f"the action of {name}", a) for a in actions])
        )
    if isinstance(policy, int | float | np.number):
        return TargetActions(np.full(len(log), validate_number(name, policy)))
    values = np.asarray(policy)
    if values.shape != (len(log),):
        raise TypeError(
            f"{name} must be a ContinuousAgent, a callable, a number or an array of {len(log):,} "
            f"numbers, since the log has continuous actions, not {format_value(policy)}"
        )
    return TargetActions(validate_finite_array(name, values, 1)[order])
