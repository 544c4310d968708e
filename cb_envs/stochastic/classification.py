"""cb/Classification-v0"""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from cb_core import tables
from cb_envs.rounds import Rounds
from cb_envs.table import LabeledData, TableEnv, parse_inputs, split_labeled_data


class ClassificationEnv(TableEnv):
    """A labeled data set as a bandit.

    Contexts: the rows, shuffled by the seed and again after each pass. Numbers are standardized and
    categories one-hot. With text, a sparse `X` or over 1,024 categories, `has_raw_contexts` is
    true, and agents receive the strings, dicts or sparse rows themselves.
    Rewards: 1 for the row's class, and 0 for the others.

    Args:
        data: a path, a DataFrame or `(X, y)`; by default scikit-learn's digits. `X` is an array,
            a sparse matrix, a DataFrame or a list of strings.
        label: the name of the class column; by default the last.
        ignore: the names of columns to leave out.
        decimal: a file's decimal mark, if its numbers are ambiguous.
        keep: the names of columns to use although they look like identifiers or are constant.
        encoding: a text file's encoding; by default it is detected.

    Attributes:
        labels: the class of each action.
        feature_names: the name of each element of an observation.
        summary: how the data was read.

    >>> env = ClassificationEnv(([[0.0], [1.0], [2.0]], ["low", "high", "high"]))
    >>> env.labels, env.length
    (['high', 'low'], 3)
    """

    def __init__(
        self,
        data: LabeledData | None = None,
        label: Hashable = None,
        ignore: tables.ColumnNames = (),
        decimal: str | None = None,
        render_mode: str | None = None,
        *,
        keep: tables.ColumnNames = (),
        encoding: str | None = None,
    ) -> None:
        if data is None:
            from sklearn.datasets import load_digits

            data = load_digits(return_X_y=True)
        inputs, label_column = split_labeled_data(data, label, decimal, encoding)
        labels = _parse_classes(label_column)
        is_labeled = labels.codes >= 0
        self.labels, self.classes = labels.names, labels.codes[is_labeled]
        self.classes.flags.writeable = False
        features = parse_inputs(inputs, is_labeled, ignore, keep)
        del inputs  # frees a file's raw cells before the features are encoded
        actions = f"{len(self.labels):,} actions from column {label_column.name!r}"
        space = self._store_inputs(features, is_labeled, f"{actions}: {labels.format_summary()}")
        super().__init__(space, len(self.labels), render_mode)

    def draw(self, rng: np.random.Generator, start: int, n: int) -> Rounds:
        rows, rewards = self._draw_rows(rng, start, n), np.zeros((n, self.n_actions))
        rewards[np.arange(n), self.classes[rows]] = 1
        return Rounds(self._take_contexts(rows), rewards)


def _parse_classes(column: pd.Series) -> tables.Labels:
    labels = tables.parse_labels(column)
    if labels.merged and all(len(name) == 1 for name in labels.names):  # letters: "a" is not "A"
        labels = tables.parse_labels(column, case_sensitive=True)
    tables.check_label_cardinality(column, labels, "label")
    return labels
