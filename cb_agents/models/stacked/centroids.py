"""Cosine similarities of a sparse context to each action's rewarded contexts."""

import math

import numpy as np

from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import fill_vector
from cb_agents.models.hashed.action_terms import ActionTerms
from cb_core.arrays import Float32Array, FloatArray
from cb_core.rounds import Round


class Centroids(State):
    """For each action, the reward-weighted sum of its contexts, each normalized to length 1.

    The kernels take the slots and the scaled values of features from an `ActionTerms`.

    Attributes:
        cosines: of each action's centroid and the context of the last `compute_cosines`.
    """

    sums: Float32Array = stored("sums")
    squared_norms: FloatArray = stored("squared_norms")

    def __init__(self, action_count: int, slot_count: int) -> None:
        self.sums = np.zeros(slot_count, np.float32)
        self.squared_norms, self.cosines = np.zeros((2, action_count))

    @kernel
    def compute_cosines(self, round: Round, terms: ActionTerms) -> float:
        """Write `cosines`, and return the norm of the context."""
        indices, values = round.context_indices, round.context_values
        cosines = self.cosines[: len(round.actions)]
        fill_vector(cosines, 0.0)
        squared_norm = 0.0
        for i in range(len(indices)):
            x = terms.scaler.scale_value(indices[i], values[i])
            sums = self.sums[terms.get_first_slot(indices[i]) :]
            squared_norm += x * x
            for action in range(len(cosines)):
                cosines[action] += x * sums[action]
        for action in range(len(cosines)):
            norm = math.sqrt(squared_norm * self.squared_norms[action])
            # Hash collisions can take the quotient outside [-1, 1].
            cosines[action] = min(max(cosines[action] / norm, -1.0), 1.0) if norm > 0 else 0.0
        return math.sqrt(squared_norm)

    @kernel
    def add_sample(self, round: Round, terms: ActionTerms, action: int, weight: float) -> None:
        if weight == 0:
            return
        norm = self.compute_cosines(round, terms)
        if norm == 0:
            return
        indices, values = round.context_indices, round.context_values
        for i in range(len(indices)):
            x = terms.scaler.scale_value(indices[i], values[i])
            self.sums[terms.get_first_slot(indices[i]) + action] += weight * x / norm
        previous = self.squared_norms[action]
        dot_product = self.cosines[action] * math.sqrt(previous)
        self.squared_norms[action] = max(previous + weight * (2 * dot_product + weight), 0.0)
