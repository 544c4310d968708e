"""Logs of slates and of continuous actions from tables."""

from collections.abc import Callable

import numpy as np

from cb_agents.logs.continuous_log import ContinuousLog, assign_bins
from cb_agents.logs.log import Log
from cb_agents.logs.slate_log import SlateLog
from cb_agents.logs.slate_parsing import NO_ACTION, find_repeated
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import Table
from cb_core.validation import MAX_MAGNITUDE, check_array_size

MAX_POSITION = 1000
# Continuous actions are read as this many intervals, on which outcome columns visibly depend.
READING_BIN_COUNT = 4

RowReader = Callable[..., Log]  # reads a table of single actions; takes the table and `probability`


def read_structured_log(
    frame: Table,
    read_rows: RowReader,
    *,
    action: str,
    probability: str | None,
    position: str | None,
    slate: str | None,
    density: str | None,
) -> SlateLog | ContinuousLog:
    """Return the result of `read_log` if one of `position`, `slate` and `density` is given."""
    if density is not None:
        if position is not None or slate is not None:
            raise ValueError("density is for continuous actions; omit it, or position and slate")
        return _read_continuous_log(frame, read_rows, action, density)
    if position is None:
        raise ValueError(f"slate={slate!r} needs position=, the column of each row's position")
    return _read_slate_log(frame, read_rows, action, probability, position, slate)


def _parse_column(
    frame: Table, name: str, is_valid: Callable[[FloatArray], BoolArray], expected: str
) -> FloatArray:
    from cb_core import tables

    column = tables.get_column(frame, name)
    values = tables.parse_numbers(column)
    tables.check_cells(column, (np.abs(values) <= MAX_MAGNITUDE) & is_valid(values), expected)
    return values


def _read_continuous_log(
    frame: Table, read_rows: RowReader, action: str, density: str
) -> ContinuousLog:
    from cb_core import tables

    actions = _parse_column(frame, action, np.isfinite, "a finite number")
    if (width := np.ptp(actions)) == 0:
        raise ValueError(f"column {action!r} is constant, but continuous actions must vary")
    densities = np.full(len(actions), 1 / width)
    if density != "uniform" or tables.has_column(frame, density):
        densities = _parse_column(frame, density, lambda values: values > 0, "a positive density")
        frame = tables.drop_columns(frame, [density])
    frame = frame.copy()
    bins = assign_bins(actions, (actions.min(), actions.max()), READING_BIN_COUNT)
    frame[tables.get_column(frame, action).name] = bins
    rounds = read_rows(frame, None, design_propensities=densities * width / READING_BIN_COUNT)
    log = ContinuousLog.from_rounds(rounds, actions, densities)
    log.summary = "\n".join([log.summary, *rounds.summary.splitlines()[3:]])
    return log


def _read_slate_log(
    frame: Table,
    read_rows: RowReader,
    action: str,
    probability: str | None,
    position: str,
    slate: str | None,
) -> SlateLog:
    from cb_core import tables

    numbers = _parse_column(
        frame,
        position,
        lambda values: (values >= 0) & (values <= MAX_POSITION) & (values == np.floor(values)),
        f"a position: an integer from 0 to {MAX_POSITION:,}",
    )
    distinct_numbers, positions = np.unique(numbers, return_inverse=True)
    check_array_size("the slates", len(positions), len(distinct_numbers))
    own_columns = [position] if slate is None else [position, slate]
    items = read_rows(tables.drop_columns(frame, own_columns), probability)
    if items.probabilities is None or items.has_estimated_probabilities:
        raise ValueError(
            'slates need the logged propensities: set probability to their column, or to "uniform"'
        )
    if slate is None:
        return SlateLog.from_positions(items, positions)
    item_rows = _group_rows(frame, slate, position, positions)
    is_repeated = np.zeros(len(items), bool)
    actions = np.where(item_rows == NO_ACTION, NO_ACTION, items.actions[item_rows])
    is_repeated[item_rows[find_repeated(actions)]] = True
    tables.check_cells(tables.get_column(frame, action), ~is_repeated, "new to its slate")
    is_uniform = probability == "uniform" and not tables.has_column(frame, probability)
    return SlateLog.from_slates(items, item_rows, is_uniform)


def _group_rows(frame: Table, slate: str, position: str, positions: IntArray) -> IntArray:
    """Return slates × positions row indices, with -1 after the end of a slate."""
    from cb_core import tables

    column = tables.get_column(frame, slate)
    slate_indices, ids = column.factorize()
    tables.check_cells(column, slate_indices >= 0, "the id of a slate")
    rows = np.arange(len(positions))
    item_rows = np.full((len(ids), positions.max() + 1), NO_ACTION)
    item_rows[slate_indices, positions] = rows
    column = tables.get_column(frame, position)
    tables.check_cells(column, item_rows[slate_indices, positions] == rows, "unique in its slate")
    has_predecessor = (positions == 0) | (item_rows[slate_indices, positions - 1] != NO_ACTION)
    expected = "preceded by every earlier position of its slate; omit slate= for sampled rows"
    tables.check_cells(column, has_predecessor, expected)
    return item_rows
