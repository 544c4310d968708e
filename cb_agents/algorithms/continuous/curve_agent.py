"""The agent inside a `ContinuousAgent`, which plays narrow intervals of the action range."""

from cb_agents.algorithms.continuous.model import CurveModel
from cb_agents.algorithms.regression.agent import RegressionAgent
from cb_agents.backend import kernel
from cb_agents.backend.arithmetic import compute_max, normalize_weights
from cb_agents.exploration.base import Rule
from cb_agents.interface.feedback import RewardRange
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray

INTERVAL_COUNT = 1024
GAMMA_SCALE = 1.5  # γ times the standard error of the model
TAIL_EXPONENT, HEAVY_TAIL_WEIGHT = 8, 0.004


class GapRule(Rule):
    """Plays an action whose mean is Δ below the highest in proportion to q⁸ + q/250.

    Here q = 1/(1 + γ·Δ/8). The second term has the form of SmoothIGW (Zhu and Mineiro, 2022), and
    finds where the model is wrong. The first explores near the optimum, which locates the curve.
    """

    needs_deviations = True

    @kernel
    def compute_probabilities(
        self,
        means: FloatArray,
        deviations: FloatArray,
        round_count: float,
        probabilities: FloatArray,
    ) -> None:
        factor, best_mean = GAMMA_SCALE / (TAIL_EXPONENT * deviations[0]), compute_max(means)
        for i in range(len(means)):
            inverse = 1 / (1 + factor * (best_mean - means[i]))
            probabilities[i] = inverse**TAIL_EXPONENT + HEAVY_TAIL_WEIGHT * inverse
        normalize_weights(probabilities)


@register_class("curve")
class CurveAgent(RegressionAgent):
    """Its fixed actions are equally wide intervals, in ascending order.

    Args:
        n_contexts, seed, reward_range: as in `RegressionAgent`.
    """

    def __init__(
        self,
        *,
        n_contexts: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = None,
    ) -> None:
        super().__init__(
            CurveModel(),
            GapRule(),
            INTERVAL_COUNT,
            n_contexts=n_contexts,
            seed=seed,
            reward_range=reward_range,
        )
