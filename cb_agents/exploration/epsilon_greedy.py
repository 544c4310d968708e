"""ε-greedy exploration."""

from cb_agents.backend import kernel
from cb_agents.backend.arithmetic import copy_vector, set_greedy_probabilities
from cb_agents.exploration.base import Rule
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.validation import validate_number_in_range


@register_class("epsilon-greedy-rule")
class EpsilonGreedy(Rule):
    """Plays uniformly with probability `epsilon`, and otherwise the highest mean."""

    def __init__(self, epsilon: float = 0.1) -> None:
        self.epsilon = validate_number_in_range("epsilon", epsilon, 0, 1)

    @kernel
    def compute_probabilities(
        self,
        means: FloatArray,
        deviations: FloatArray,
        round_count: float,
        probabilities: FloatArray,
    ) -> None:
        copy_vector(probabilities, means)
        set_greedy_probabilities(probabilities)
        for i in range(len(means)):
            probabilities[i] = (1 - self.epsilon) * probabilities[i] + self.epsilon / len(means)
