"""cb/Regression-v0"""

from collections.abc import Hashable
from typing import Literal

import numpy as np
import pandas as pd

from cb_core import tables
from cb_core.arrays import FloatArray, copy_read_only
from cb_core.tables.numbers import parse_numeric_cells
from cb_core.validation import format_value
from cb_envs.continuous import ContinuousEnv
from cb_envs.rounds import Rounds
from cb_envs.table import LabeledData, TableEnv, parse_inputs, split_labeled_data

OBJECTIVES = "dose", "price"
TAIL_FRACTION = 0.01  # of the labels, which lie beyond an end of the action range


class RegressionEnv(ContinuousEnv, TableEnv):
    """A table with a numeric label, as a bandit with a continuous action.

    Contexts: as in `cb/Classification-v0`. Actions: a number from 0 to 1, which spans
    `label_range`; the target is the row's label on that scale, clipped to it. Rewards: "dose" pays
    1 - |action - target|; "price" pays the action if it is at most the target, and otherwise 0.

    Args:
        data: a path, a DataFrame or `(X, y)`; by default scikit-learn's diabetes data.
        label: the name of the numeric column; by default the last.
        objective: "dose" or "price".
        ignore, keep, decimal, encoding: as in `cb/Classification-v0`.

    Attributes:
        label_range: from 0 to the label's 99th percentile. For "dose", it starts at the 1st
            percentile if that is negative.

    >>> RegressionEnv(([[0.0], [1.0], [2.0]], [10, 40, 40])).label_range
    (0.0, 40.0)
    """

    def __init__(
        self,
        data: LabeledData | None = None,
        label: Hashable = None,
        objective: Literal["dose", "price"] = "dose",
        ignore: tables.ColumnNames = (),
        keep: tables.ColumnNames = (),
        decimal: str | None = None,
        encoding: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        if objective not in OBJECTIVES:
            raise ValueError(f'objective must be "dose" or "price", not {format_value(objective)}')
        if data is None:
            from sklearn.datasets import load_diabetes

            data = load_diabetes(as_frame=True).frame
        inputs, label_column = split_labeled_data(data, label, decimal, encoding)
        values = _parse_values(label_column)
        is_labeled, self.objective = ~np.isnan(values), objective
        low, high = np.quantile(values[is_labeled], [TAIL_FRACTION, 1 - TAIL_FRACTION]).tolist()
        low = min(low, 0.0) if objective == "dose" else 0.0
        if high <= low:
            raise ValueError(
                f"the 99th percentile of column {label_column.name!r} is {high:g}, so the actions, "
                f"which start at {low:g}, have no range; choose another label"
            )
        self.label_range = low, high
        self.targets = copy_read_only(((values[is_labeled] - low) / (high - low)).clip(0, 1))
        actions = f"{objective} from column {label_column.name!r}: 0 is {low:g} and 1 is {high:g}"
        features = parse_inputs(inputs, is_labeled, ignore, keep)
        super().__init__(self._store_inputs(features, is_labeled, actions), render_mode)

    def draw(self, rng: np.random.Generator, start: int, n: int) -> Rounds:
        rows = self._draw_rows(rng, start, n)
        return self._create_rounds(self._take_contexts(rows), self.targets[rows])

    def _compute_payoffs(
        self, actions: float | FloatArray, targets: float | FloatArray
    ) -> float | FloatArray:
        if self.objective == "dose":
            return 1 - np.abs(np.subtract(actions, targets))
        return actions * np.less_equal(actions, targets)

    def _compute_regret(self, action: float, row: int) -> float:
        target = self._targets.item(row)
        return float(self._compute_payoffs(target, target) - self._compute_payoffs(action, target))


def _parse_values(column: pd.Series) -> FloatArray:
    """Return the labels, with NaN where one is missing."""
    values, is_text = parse_numeric_cells(column)
    tables.check_cells(column, ~is_text & ~np.isinf(values), "a finite number, as it is the label")
    if np.isnan(values).all():
        raise ValueError(f"column {column.name!r} has no number; choose another label")
    return values
