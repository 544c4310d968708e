"""`Auto`'s reward model."""

from cb_agents.models.base import Model
from cb_agents.models.stacked.earlier_formats import MigratingStackedState
from cb_agents.models.stacked.model import StackedState
from cb_core.rounds import RoundLayout


class AutoModel(Model):
    """One stacked ensemble for every form of context and of action."""

    has_deviations = supports_candidates = reads_sparse_features = reads_context_index = True

    def create_state(self, layout: RoundLayout) -> StackedState:
        return MigratingStackedState(layout)
