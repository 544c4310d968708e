"""Named algorithms that are one reward model with one exploration rule."""

from cb_agents import exploration, models
from cb_agents.algorithms.regression.agent import RegressionAgent
from cb_agents.interface.feedback import RewardRange
from cb_agents.serialization import register_class

KERNEL_RELATIVE_ALPHA = 0.35


def _create_ridge(alpha: float | None, ridge: float, intercept: bool) -> models.Ridge:
    """An explicit `alpha` refers to the features as given. Centering them needs an intercept."""
    return models.Ridge(ridge, intercept, standardize=alpha is None and intercept)


@register_class("linucb")
class LinUCB(RegressionAgent):
    """Plays the highest θ·x + α·√(xᵀA⁻¹x) of a ridge regression (Li and others, 2010).

    It is `models.Ridge(ridge, intercept)` with `exploration.UCB(alpha)`. By default it takes the
    scales of the rewards and of the features from the data. With an explicit `alpha` it is the
    textbook algorithm, on the features as given and on rewards mapped by `reward_range`.

    Args:
        alpha: as in `exploration.UCB`.
        ridge, intercept: as in `models.Ridge`.
        n_actions, n_contexts, seed, reward_range: as in `RegressionAgent`.

    >>> agent = LinUCB(n_actions=2, intercept=False)
    >>> agent.observe([1.0], action=0, reward=1.0)
    >>> agent.mean_rewards([1.0]).tolist(), agent.act([1.0])
    ([0.5, 0.0], 0)
    """

    def __init__(
        self,
        n_actions: int | None = None,
        alpha: float | None = None,
        ridge: float = 1.0,
        intercept: bool = True,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        model, rule = _create_ridge(alpha, ridge, intercept), exploration.UCB(alpha)
        super().__init__(
            model, rule, n_actions, n_contexts=n_contexts, seed=seed, reward_range=reward_range
        )
        self.alpha, self.ridge, self.intercept = rule.alpha, model.ridge, model.intercept


@register_class("lints")
class LinTS(RegressionAgent):
    """Linear Thompson sampling (Agrawal and Goyal, 2013), with exact propensities.

    It is `models.Ridge(ridge, intercept)` with `exploration.Thompson(alpha)`; see `LinUCB` for
    the meaning of an explicit `alpha`.

    Args:
        alpha: as in `exploration.Thompson`.
        ridge, intercept: as in `models.Ridge`.
        n_actions, n_contexts, seed, reward_range: as in `RegressionAgent`.

    >>> agent = LinTS(n_actions=2, alpha=1.0, intercept=False)
    >>> agent.observe([1.0], action=0, reward=1.0)
    >>> agent.probabilities([1.0]).round(4).tolist()
    [0.6585, 0.3415]
    """

    def __init__(
        self,
        n_actions: int | None = None,
        alpha: float | None = None,
        ridge: float = 1.0,
        intercept: bool = True,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        model, rule = _create_ridge(alpha, ridge, intercept), exploration.Thompson(alpha)
        super().__init__(
            model, rule, n_actions, n_contexts=n_contexts, seed=seed, reward_range=reward_range
        )
        self.alpha, self.ridge, self.intercept = rule.alpha, model.ridge, model.intercept


@register_class("epsilon-greedy")
class EpsilonGreedy(RegressionAgent):
    """Plays uniformly with probability `epsilon`, and otherwise the highest ridge estimate.

    It is `models.Ridge(ridge, intercept)` with `exploration.EpsilonGreedy(epsilon)`.

    Args:
        epsilon: the probability of uniform play.
        ridge, intercept: as in `models.Ridge`.
        n_actions, n_contexts, seed, reward_range: as in `RegressionAgent`.

    >>> agent = EpsilonGreedy(n_actions=2, epsilon=0.5)
    >>> agent.observe([1.0], action=0, reward=1.0)
    >>> agent.probabilities([1.0]).tolist()
    [0.75, 0.25]
    """

    def __init__(
        self,
        n_actions: int | None = None,
        epsilon: float = 0.1,
        ridge: float = 1.0,
        intercept: bool = True,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        model, rule = models.Ridge(ridge, intercept), exploration.EpsilonGreedy(epsilon)
        super().__init__(
            model, rule, n_actions, n_contexts=n_contexts, seed=seed, reward_range=reward_range
        )
        self.epsilon, self.ridge, self.intercept = rule.epsilon, model.ridge, model.intercept


@register_class("squarecb")
class SquareCB(RegressionAgent):
    """The fast agent: inverse-gap weighting (Foster and Rakhlin, 2020) on a first-order model.

    It is `models.Linear(averaging)` with `exploration.SquareCB(gamma_scale)`.

    Args:
        gamma_scale: as in `exploration.SquareCB`.
        averaging: as in `models.Linear`.
        n_actions, n_contexts, seed, reward_range: as in `RegressionAgent`.

    >>> agent = SquareCB(n_actions=2)
    >>> agent.observe([1.0], action=1, reward=0.0)
    >>> bool(0.5 < agent.probabilities([1.0])[0] < 1)
    True
    """

    def __init__(
        self,
        n_actions: int | None = None,
        gamma_scale: float = 10.0,
        *,
        averaging: bool = True,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        model, rule = models.Linear(averaging), exploration.SquareCB(gamma_scale)
        super().__init__(
            model, rule, n_actions, n_contexts=n_contexts, seed=seed, reward_range=reward_range
        )
        self.gamma_scale, self.averaging = rule.gamma_scale, model.averaging


@register_class("kernel-ucb")
class KernelUCB(RegressionAgent):
    """Upper confidence bounds of a Gaussian process (Valko and others, 2013).

    It is `models.Kernel(noise, length_scale, budget)` with `exploration.UCB(alpha)`.

    Args:
        alpha: as in `exploration.UCB`.
        noise, length_scale, budget: as in `models.Kernel`.
        n_actions, n_contexts, seed, reward_range: as in `RegressionAgent`.

    >>> agent = KernelUCB(n_actions=2)
    >>> agent.observe([1.0], action=0, reward=0.0)
    >>> agent.act([1.0])
    1
    """

    def __init__(
        self,
        n_actions: int | None = None,
        alpha: float | None = None,
        noise: float = 0.2,
        length_scale: float = 1.5,
        budget: int = 500,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        model = models.Kernel(noise, length_scale, budget)
        rule = exploration.UCB(alpha, relative_alpha=KERNEL_RELATIVE_ALPHA)
        super().__init__(
            model, rule, n_actions, n_contexts=n_contexts, seed=seed, reward_range=reward_range
        )
        self.alpha, self.noise = rule.alpha, model.noise
        self.length_scale, self.budget = model.length_scale, model.budget
