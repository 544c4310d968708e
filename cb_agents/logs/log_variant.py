"""The base class of logs whose actions are not single indices."""

import copy
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from cb_agents.logs.log import Log
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import ContextBatch


class BaseLogVariant:
    """Decisions of another kind, stored beside an ordinary `Log` of their contexts.

    Attributes:
        rounds: the contexts, candidates, masks, clusters and weights. Its actions are placeholders.
        summary: a description of what was read.
    """

    row_attributes: ClassVar[tuple[str, ...]]  # arrays with an entry for each row, or None
    rounds: Log
    summary: str

    @property
    def rewards(self) -> FloatArray:
        """The total reward of each row."""
        return self.rounds.rewards

    @property
    def raw_contexts(self) -> ContextBatch:
        """The contexts as given."""
        return self.rounds.raw_contexts

    @property
    def feature_names(self) -> list[str]:
        """The names of the contexts' numeric features."""
        return self.rounds.feature_names

    def __len__(self) -> int:
        return len(self.rounds)

    def __getitem__(self, rows: slice | Sequence[int] | IntArray | BoolArray) -> Self:
        """Return the log of some rows, given as a slice, a Boolean mask or indices."""
        subset = copy.copy(self)
        subset.rounds = self.rounds[rows]
        row_indices = np.arange(len(self))[rows]
        for name in self.row_attributes:
            if (array := getattr(self, name)) is not None:
                setattr(subset, name, array[row_indices])
        return subset
