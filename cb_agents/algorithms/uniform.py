"""Uniformly random actions."""

from cb_agents.backend import State, kernel
from cb_agents.backend.arithmetic import fill_vector
from cb_agents.interface.feedback import RewardRange
from cb_agents.runtime.compiled_agent import CompiledAgent
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout


class UniformLearner(State):
    @kernel
    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        fill_vector(probabilities, 1 / len(probabilities))

    @kernel
    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        return False


@register_class("uniform")
class Uniform(CompiledAgent):
    """Plays every available action with the same probability, and learns nothing.

    Args:
        n_actions: leave it out if each call passes its candidates as `actions=`.
        seed: fixes the agent's draws.
        reward_range: validates rewards, unless it is None.

    >>> Uniform(n_actions=2).probabilities(None).tolist()
    [0.5, 0.5]
    """

    supports_candidates = True
    requires_reward_range = False

    def __init__(
        self,
        n_actions: int | None = None,
        seed: int | None = None,
        reward_range: RewardRange | None = (0, 1),
    ) -> None:
        super().__init__(n_actions, seed, reward_range)

    def create_learner(self, layout: RoundLayout) -> UniformLearner:
        return UniformLearner()
