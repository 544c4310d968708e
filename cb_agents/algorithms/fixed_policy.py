"""The agent through which a service plays a learned policy."""

from typing import Protocol, runtime_checkable

from cb_agents.interface.agent import Agent
from cb_agents.interface.feedback import Feedback
from cb_agents.interface.requests import Request
from cb_agents.serialization import register_class
from cb_core.arrays import BoolArray, FloatArray
from cb_core.inputs import Candidates, Context


@runtime_checkable
class FixedPolicy(Protocol):
    """What a service needs from `learn_policy(log).policy`."""

    n_actions: int | None  # None if it takes candidates
    labels: list[str] | None

    def probabilities(
        self, context: Context, actions: Candidates | None, mask: BoolArray | None
    ) -> FloatArray: ...


@register_class("fixed-policy")
class FixedPolicyAgent(Agent):
    """Samples from `policy`, accepts any finite reward, and learns nothing."""

    requires_reward_range = False

    def __init__(self, policy: FixedPolicy, seed: int | None = None) -> None:
        self.supports_candidates = policy.n_actions is None
        super().__init__(policy.n_actions, seed, reward_range=None)
        self.policy = policy
        if policy.labels is not None and not self.supports_candidates:
            self.set_labels(policy.labels)

    def check_context(self, context: object) -> None:
        """The policy validates contexts."""

    def compute_probabilities(self, request: Request) -> FloatArray:
        return self.policy.probabilities(request.context, request.actions, request.mask)

    def update(self, request: Request, feedback: Feedback) -> None:
        pass

    def get_learned_state(self) -> None:
        return None

    def set_learned_state(self, state: None) -> None:
        pass
