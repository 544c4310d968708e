"""A hashed weight for each pair of a sparse context feature and a fixed action."""

import numpy as np

from cb_agents.backend import State, kernel, stored
from cb_agents.backend.arithmetic import fill_vector
from cb_agents.models.hashed.sparse_scaler import SparseScaler, TfIdfScaler, get_namespace
from cb_agents.models.hashed.weight_table import WeightTable, hash_key
from cb_core.arrays import FloatArray
from cb_core.features.hashing import NAMESPACE_COUNT
from cb_core.rounds import Round

MULTIPLIER = 0x4F1BBCDD
MIN_SLOT_BITS, MAX_SLOT_BITS = 18, 22
ROW_BITS = 16  # the table has room for 2^16 features, within the limits above


class ActionTerms(State):
    """Each feature has a run of consecutive slots, one for each action. Runs may overlap."""

    table: WeightTable = stored("table")
    scaler: SparseScaler | TfIdfScaler = stored("scaler")

    def __init__(
        self,
        action_count: int,
        prior_variance: float,
        scaler: SparseScaler | TfIdfScaler,
        expected_count: int | None = None,
    ) -> None:
        """The table is sized for `expected_count` actions, by default for `action_count`."""
        action_bits = (expected_count or action_count).bit_length()
        slot_bits = min(max(ROW_BITS + action_bits, MIN_SLOT_BITS), MAX_SLOT_BITS)
        self.hash_shift = 31 - slot_bits
        self.table = WeightTable(
            2**slot_bits + action_count, np.full(NAMESPACE_COUNT, prior_variance)
        )
        self.scaler = scaler

    @kernel
    def get_first_slot(self, index: int) -> int:
        return hash_key(index, MULTIPLIER) >> self.hash_shift

    @kernel
    def predict_scores(self, round: Round, scores: FloatArray, variances: FloatArray) -> None:
        """Write the mean and the variance of the score of every action, available or not."""
        indices, values = round.context_indices, round.context_values
        fill_vector(scores, 0.0)
        fill_vector(variances, 0.0)
        for i in range(len(indices)):
            x = self.scaler.scale_value(indices[i], values[i])
            first_slot, group = self.get_first_slot(indices[i]), get_namespace(indices[i])
            self.table.add_terms(first_slot, group, x, scores, variances)

    @kernel
    def predict_score(self, round: Round, action: int) -> tuple[float, float]:
        indices, values = round.context_indices, round.context_values
        score = variance_sum = 0.0
        for i in range(len(indices)):
            x = self.scaler.scale_value(indices[i], values[i])
            slot = self.get_first_slot(indices[i]) + action
            mean, variance = self.table.get_posterior(slot, get_namespace(indices[i]))
            score, variance_sum = score + x * mean, variance_sum + x * x * variance
        return score, variance_sum

    @kernel
    def update_weights(self, round: Round, action: int, error: float, variance: float) -> None:
        indices, values = round.context_indices, round.context_values
        for i in range(len(indices)):
            x = self.scaler.scale_value(indices[i], values[i])
            slot = self.get_first_slot(indices[i]) + action
            self.table.update_weight(slot, get_namespace(indices[i]), x, error, variance)
