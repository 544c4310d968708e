"""cb/MultiLabel-v0"""

import os
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from cb_core import tables
from cb_core.atomic import FilePath
from cb_core.inputs import Table
from cb_core.validation import validate_indices
from cb_envs.rounds import Rounds
from cb_envs.slates import SlateEnv
from cb_envs.table import Inputs, LabeledData, TableEnv, is_table, parse_inputs, validate_pair

Indicators = tuple[sparse.csr_matrix, list[str]]  # rows × labels, and the name of each label

LABEL_PREFIX = "label"
LABEL_SEPARATOR = re.compile(r"[,;|]")
SVMLIGHT_DETECTION_BYTES = 2**16
TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_SVMLIGHT_START = re.compile(rb"(\s*#[^\n]*\n)*[\d,\s]*[ \t]\d+:[-+.\deE]+\s")


class MultiLabelEnv(SlateEnv, TableEnv):
    """A multi-label data set as a slate bandit.

    Contexts: as in `cb/Classification-v0`. Actions: a label for each position. Rewards: each of the
    row's labels pays 1, with the parts in `info["position_rewards"]`.

    Args:
        data: the path of a table or of a multi-label SVMlight file, a DataFrame, or `(X, Y)`. `Y`
            is rows × labels with 0 and 1, or a collection of labels for each row. The default is
            scikit-learn's digits, with the labels 0 to 9, "even", "odd" and "prime".
        slate_size: the number of positions.
        label: a table's columns of 0 and 1, or its one column that lists labels between commas,
            semicolons or bars. By default, the columns whose names start with "label".
        ignore, keep, decimal, encoding: as in `cb/Classification-v0`.

    Attributes:
        labels: the label of each item.

    >>> env = MultiLabelEnv(([[0.0], [1.0]], [{"cat"}, {"cat", "dog"}]), slate_size=2)
    >>> env.labels, env.action_space
    (['cat', 'dog'], MultiDiscrete([2 2]))
    """

    def __init__(
        self,
        data: LabeledData | None = None,
        slate_size: int = 3,
        label: tables.ColumnNames | None = None,
        ignore: tables.ColumnNames = (),
        keep: tables.ColumnNames = (),
        decimal: str | None = None,
        encoding: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        if data is None:
            data = _load_digits()
        elif isinstance(data, str | os.PathLike) and _is_svmlight_file(data):
            data = _read_svmlight_file(data)
        if is_table(data):
            frame = tables.read_table(data, decimal, encoding)
            inputs, (self._indicators, self.labels) = _split_table(frame, label)
        else:
            inputs, labels = validate_pair(data)
            self._indicators, self.labels = _parse_labels(labels)
        if not self._indicators.nnz:
            raise ValueError("no row of data has a label")
        is_labeled = np.ones(self._indicators.shape[0], bool)  # a row may have no positive label
        actions = (
            f"{len(self.labels):,} labels, {self._indicators.nnz / len(is_labeled):.1f} a row: "
            f"{tables.format_names(self.labels, 10)}"
        )
        features = parse_inputs(inputs, is_labeled, ignore, keep)
        space = self._store_inputs(features, is_labeled, actions)
        super().__init__(space, len(self.labels), render_mode)
        self._set_slate_size(slate_size)

    def draw(self, rng: np.random.Generator, start: int, n: int) -> Rounds:
        rows = self._draw_rows(rng, start, n)
        return Rounds(self._take_contexts(rows), self._indicators[rows].toarray())


def _load_digits() -> LabeledData:
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    return images, [
        {digit, "odd" if digit % 2 else "even", *["prime"] * (digit in (2, 3, 5, 7))}
        for digit in digits.tolist()
    ]


def _is_svmlight_file(path: FilePath) -> bool:
    with tables.open_decompressed(path) as (stream, _):
        return bool(_SVMLIGHT_START.match(stream.read(SVMLIGHT_DETECTION_BYTES) + b"\n"))


def _read_svmlight_file(path: FilePath) -> LabeledData:
    from sklearn.datasets import load_svmlight_file

    with tables.open_decompressed(path) as (stream, _):
        inputs, label_sets = load_svmlight_file(stream, multilabel=True)
    return inputs, [set(map(int, labels)) for labels in label_sets]


def _split_table(
    frame: pd.DataFrame, label: tables.ColumnNames | None
) -> tuple[Inputs, Indicators]:
    if label is None:
        label = [name for name in frame if tables.normalize_label(name).startswith(LABEL_PREFIX)]
    if not len(label):
        raise ValueError(
            f'no column name starts with "{LABEL_PREFIX}"; name the label columns with label=, '
            f"among {tables.format_names(list(map(repr, frame)))}"
        )
    names = [label] if isinstance(label, str) else label
    indices = sorted({tables.find_column(frame, name) for name in names})
    labels = frame.iloc[:, indices]
    if len(indices) == 1:
        labels = list(map(_split_cell, labels.iloc[:, 0]))
    return tables.drop_column_indices(frame, set(indices)), _parse_labels(labels)


def _split_cell(cell: object) -> set[object]:
    if isinstance(cell, list | tuple | set | np.ndarray):
        return set(cell)
    names = [] if pd.isna(cell) else LABEL_SEPARATOR.split(str(cell).strip().strip("[]{}"))
    return {name.strip().strip("'\"") for name in names} - {""}


def _parse_labels(labels: Table | list[set[object]]) -> Indicators:
    if isinstance(labels, pd.DataFrame):
        columns = [_parse_indicator(labels.iloc[:, index]) for index in range(labels.shape[1])]
        return sparse.csr_matrix(np.column_stack(columns)), list(map(str, labels))
    if sparse.issparse(labels):
        matrix = sparse.csr_matrix(labels, dtype=np.float64, copy=True)
        validate_indices("Y.data", matrix.data, 2)
    elif (array := np.array(labels, object)).ndim == 2 and np.isin(array, (0, 1)).all():
        matrix = sparse.csr_matrix(array.astype(np.float64))
    else:
        return _encode_label_sets(labels)  # type: ignore[arg-type]
    return matrix, list(map(str, range(matrix.shape[1])))


def _parse_indicator(column: pd.Series) -> np.ndarray:
    values = tables.parse_numbers(column)
    if np.isnan(values).any():
        truth_values = column.map(tables.normalize_label).map(TRUTH_VALUES).to_numpy(float)
        values = np.where(np.isnan(values), truth_values, values)
    tables.check_cells(column, np.isin(values, (0, 1)), "0 or 1, as it is a label column")
    return values


def _encode_label_sets(label_sets: Iterable[object]) -> Indicators:
    from sklearn.preprocessing import MultiLabelBinarizer

    rows = [set(map(str, _split_cell(labels))) for labels in label_sets]
    names = sorted(
        set().union(*rows),
        key=lambda name: (0, len(name), name) if name.isdigit() else (1, 0, name),
    )
    matrix = MultiLabelBinarizer(classes=names, sparse_output=True).fit_transform(rows)
    return sparse.csr_matrix(matrix, dtype=np.float64), names
