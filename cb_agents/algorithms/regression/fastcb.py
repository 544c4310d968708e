"""FastCB (Foster and Krishnamurthy, 2021)."""

from cb_agents import exploration, models
from cb_agents.algorithms.regression.agent import RegressionAgent
from cb_agents.interface.feedback import RewardRange
from cb_agents.serialization import register_class


@register_class("fastcb")
class FastCB(RegressionAgent):
    """Inverse-gap weighting on a logistic model, for rare rewards such as clicks.

    It is `models.Logistic(ridge)` with `exploration.FastCB(gamma_scale)`.

    Args:
        gamma_scale: as in `exploration.FastCB`.
        ridge: as in `models.Logistic`.
        n_actions, n_contexts, seed, reward_range: as in `RegressionAgent`.

    >>> agent = FastCB(n_actions=2)
    >>> agent.observe([1.0], action=1, reward=0.0)
    >>> agent.probabilities([1.0]).round(2).tolist()
    [0.86, 0.14]
    """

    def __init__(
        self,
        n_actions: int | None = None,
        gamma_scale: float = 10.0,
        ridge: float = 1.0,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        model, rule = models.Logistic(ridge), exploration.FastCB(gamma_scale)
        super().__init__(
            model, rule, n_actions, n_contexts=n_contexts, seed=seed, reward_range=reward_range
        )
        self.gamma_scale, self.ridge = rule.gamma_scale, model.ridge
