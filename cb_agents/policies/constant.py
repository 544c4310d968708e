"""Policies that ignore the context."""

import numpy as np

from cb_agents.policies.advice import ConstantAdvice
from cb_agents.policies.base import ImmutablePolicies, PolicyClass
from cb_agents.policies.encoders import ContextEncoder, Contexts, NullEncoder, ValidContext
from cb_agents.policies.listed import ListedPolicies
from cb_agents.policies.policy import Advice, Names, Policy, format_action
from cb_agents.serialization import register_class
from cb_core.inputs import Context
from cb_core.validation import validate_action_count


@register_class("constant-policies")
class ConstantPolicies(ListedPolicies, ImmutablePolicies):
    """One policy for each action.

    Args:
        n_actions: the number of actions.

    >>> ConstantPolicies(2).best([0, 1, 1], [[1, 0], [0, 1], [0, 1]])
    Best(policy=always action 1, value=2.0, exact=True)
    """

    def __init__(self, n_actions: int) -> None:
        super().__init__(validate_action_count(n_actions), n_actions)

    def advise(self, contexts: Contexts) -> Advice:
        return np.broadcast_to(np.arange(self.n_actions), (len(contexts), self.n_actions))

    def __getitem__(self, index: int) -> Policy:
        return ConstantPolicy(self, range(self.n_actions)[index])

    def create_context_encoder(self, context: Context) -> ContextEncoder:
        return NullEncoder()

    def create_kernel_encoder(self, context_encoder: ContextEncoder) -> ContextEncoder:
        return context_encoder

    def create_advice_state(self) -> ConstantAdvice:
        return ConstantAdvice()


@register_class("constant-policy")
class ConstantPolicy(Policy):
    def __init__(self, policies: PolicyClass, action: int) -> None:
        super().__init__(policies)
        self.action = action

    def advise(self, contexts: Contexts) -> Advice:
        return np.full(len(contexts), self.action)

    def advise_context(self, context: ValidContext) -> int:
        return self.action

    def describe(self, feature_names: Names = None, labels: Names = None) -> str:
        return f"always {format_action(self.action, labels)}"
