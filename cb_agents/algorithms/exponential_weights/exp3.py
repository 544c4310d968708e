"""Exp3 (Auer, Cesa-Bianchi, Freund and Schapire, 2002)."""

from cb_agents.algorithms.exponential_weights.exp4 import Exp4
from cb_agents.interface.feedback import RewardRange
from cb_agents.policies.constant import ConstantPolicies
from cb_agents.serialization import register_class


@register_class("exp3")
class Exp3(Exp4):
    """`Exp4` over the constant policies. It ignores the context.

    Args:
        n_actions: the number of actions.
        horizon, eta, gamma: as in `Exp4`.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward.

    >>> agent = Exp3(n_actions=2, eta=1.0, gamma=0.5)
    >>> agent.observe(None, action=1, reward=0.0, probability=0.5)
    >>> agent.probabilities(None).round(3).tolist()
    [0.731, 0.269]
    """

    def __init__(
        self,
        n_actions: int,
        horizon: int | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        *,
        seed: int | None = None,
        reward_range: RewardRange = (0, 1),
    ) -> None:
        policies = ConstantPolicies(n_actions)
        super().__init__(policies, horizon, eta, gamma, seed=seed, reward_range=reward_range)
