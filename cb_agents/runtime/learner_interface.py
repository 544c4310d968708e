"""What the runtime requires of an algorithm's learned state and of its encoder."""

from typing import Protocol

from cb_agents.backend import BOOL, FLOAT, FLOAT_VECTOR, INT, ROUND, VOID, Interface
from cb_core.arrays import FloatArray
from cb_core.features import RowBuffer
from cb_core.inputs import Context, ContextBatch
from cb_core.rounds import FeatureRows, Round

LEARNER_INTERFACE = Interface(
    "Learner",
    optional_methods=("record_sampling_state",),
    compute_probabilities=VOID(ROUND, FLOAT_VECTOR),
    update=BOOL(ROUND, INT, FLOAT, FLOAT, FLOAT),
    record_sampling_state=VOID(ROUND, INT, FLOAT_VECTOR),
)


class Learner(Protocol):
    """A `backend.State` with these two kernels, or a plain object with the same methods.

    Optionally, `record_sampling_state(round, action, probabilities)` writes the learner's array
    `sampling_state`. The `Action` carries it, and it is restored before `update`.
    """

    def compute_probabilities(self, round: Round, probabilities: FloatArray) -> None:
        """Fill a distribution over all actions, and change nothing that has been learned.

        The loop removes the masked actions from it.
        """

    def update(
        self, round: Round, action: int, reward: float, probability: float, weight: float
    ) -> bool:
        """Learn from a reward in [0, 1]. Return True to have the agent's `refit` called."""


class RowEncoder(Protocol):
    """A `FeatureEncoder`, or the `ContextEncoder` of a policy class."""

    @property
    def feature_count(self) -> int: ...

    @property
    def has_sparse_features(self) -> bool: ...

    def write_context(self, context: Context, buffer: RowBuffer) -> bool:
        """Encode one context, and return whether `fit_context` would change the encoder."""

    def encode_batch(self, contexts: ContextBatch) -> FeatureRows: ...

    def fit_context(self, context: Context) -> None: ...

    def fit(self, contexts: ContextBatch) -> None: ...
