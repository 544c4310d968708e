"""The rows of an agent that follows one policy: its advice, and then the context."""

from collections.abc import Callable

import numpy as np

from cb_agents.policies.encoders import ContextEncoder, Contexts, TransformEncoder, ValidContext
from cb_agents.policies.policy import add_advice, compute_advice, convert_to_distributions
from cb_core.arrays import FloatArray
from cb_core.inputs import PolicyFunction


class AdviceEncoder(TransformEncoder):
    """The advice is a distribution over the actions. It is uniform while the policy is None."""

    def __init__(
        self,
        source: ContextEncoder,
        action_count: int,
        get_policy: Callable[[], PolicyFunction | None],
    ) -> None:
        super().__init__(source, self._compute_rows, action_count + sum(source.shape or (1,)))
        self._action_count, self._get_policy = action_count, get_policy

    def _compute_rows(self, contexts: Contexts) -> FloatArray:
        n, features = self._action_count, contexts.reshape(len(contexts), -1)
        if (policy := self._get_policy()) is None:
            advice = np.full((len(contexts), n), 1 / n)
        else:
            advice = convert_to_distributions(compute_advice(policy, contexts, n), n)
        return np.concatenate([advice, features], axis=1)

    def compute_row(self, context: ValidContext) -> FloatArray:
        n, row = self._action_count, np.zeros(self.feature_count)
        row[n:] = context
        if (policy := self._get_policy()) is None:
            row[:n] = 1 / n
        else:
            add_advice(policy, context, 1.0, row[:n])
        return row
