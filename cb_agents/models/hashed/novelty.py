"""Optimism about candidates whose id or category has seldom been played."""

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.models.hashed.sparse_scaler import get_namespace
from cb_core.arrays import FloatArray
from cb_core.features.hashing import NAMESPACE_COUNT

PRIOR_PRECISION = 2.5  # the evidence that halves a feature's novelty: about 10 plays
MAX_MEAN_NOVELTY = 0.1  # of a field's played values, at which its optimism has fallen to 0
AVERAGING_WINDOW = 300  # plays


class NoveltyBudget(State):
    """Gives new values of a field optimism only while such values take few of the rounds.

    A late candidate is then tried at once, but ids that never recur get no advantage.
    """

    mean_novelties: FloatArray = stored("mean_novelties")  # by namespace

    def __init__(self) -> None:
        self.mean_novelties = np.ones(NAMESPACE_COUNT)

    @kernel
    def compute_optimism(self, index: int, precision: float) -> float:
        """Return a number in [0, 1] for a sparse feature whose weight has this much evidence."""
        budget = max(1 - self.mean_novelties[get_namespace(index)] / MAX_MEAN_NOVELTY, 0.0)
        return budget * PRIOR_PRECISION / (PRIOR_PRECISION + precision)

    @noinline_kernel
    def add_play(self, index: int, precision: float) -> None:
        namespace, novelty = get_namespace(index), PRIOR_PRECISION / (PRIOR_PRECISION + precision)
        self.mean_novelties[namespace] += (
            novelty - self.mean_novelties[namespace]
        ) / AVERAGING_WINDOW
