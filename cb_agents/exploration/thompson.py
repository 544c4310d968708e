"""Thompson sampling with exact propensities."""

from cb_agents.backend import State, kernel
from cb_agents.exploration.base import Rule
from cb_agents.exploration.gaussian_argmax import GaussianArgmaxIntegrator
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import RoundLayout
from cb_core.validation import validate_positive_number


class ThompsonState(State):
    def __init__(self, alpha: float, action_count: int) -> None:
        self.alpha, self.integrator = alpha, GaussianArgmaxIntegrator(action_count)

    @kernel
    def compute_probabilities(
        self,
        means: FloatArray,
        deviations: FloatArray,
        round_count: float,
        probabilities: FloatArray,
    ) -> None:
        for i in range(len(deviations)):
            deviations[i] *= self.alpha
        self.integrator.compute_argmax_probabilities(means, deviations, probabilities)


@register_class("thompson-rule")
class Thompson(Rule):
    """Plays each action with the probability that its draw from N(mean, (α·deviation)²) is highest.

    That probability is integrated numerically and then sampled from, so propensities are exact.
    `alpha` and `relative_alpha` are as in `UCB`.
    """

    needs_deviations = True

    def __init__(self, alpha: float | None = None, *, relative_alpha: float = 0.4) -> None:
        self.alpha = None if alpha is None else validate_positive_number("alpha", alpha)
        self.relative_alpha = validate_positive_number("relative_alpha", relative_alpha)
        self.has_fixed_scale = alpha is not None

    def create_state(self, layout: RoundLayout) -> ThompsonState:
        return ThompsonState(self.alpha or self.relative_alpha, layout.action_count)
