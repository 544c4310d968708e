"""Conversion of lists of slates, rewards and propensities to arrays of rows × positions."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias, TypeGuard

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.interface.matching import find_action, validate_masks
from cb_agents.logs.candidate_pool import LoggedCandidates, PooledCandidates, count_candidates
from cb_agents.logs.log import MAX_ACTIONS, Log
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import ActionId, Array
from cb_core.labels import format_id
from cb_core.validation import (
    MAX_MAGNITUDE,
    check_array_size,
    check_equal_lengths,
    format_value,
    validate_index,
    validate_number,
    validate_probabilities,
    validate_real_array,
)

NO_ACTION = -1

SlateItems: TypeAlias = Sequence[ActionId] | Array
SlateReward: TypeAlias = float | Sequence[float | None] | Array


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    """Return whether `value` is a list, a tuple, or an array with at least one dimension."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _list_rows(name: str, table: object) -> list[object]:
    if not is_sequence(table):
        raise TypeError(f"{name} must have an entry for each slate, not be {format_value(table)}")
    return list(table) if isinstance(table, list | tuple) else np.asarray(table).tolist()


def list_slates(actions: object) -> list[Sequence[object]]:
    slates: list[Sequence[object]] = []
    for row, slate in enumerate(_list_rows("actions", actions)):
        if not is_sequence(slate) or len(slate) == 0:
            raise ValueError(
                f"actions[{row}] must be a Slate or a non-empty list, not {format_value(slate)}"
            )
        slates.append(slate if isinstance(slate, list | tuple) else list(slate))
    return slates


def _pad_actions(slates: Sequence[Sequence[object]], indices: Sequence[int] | IntArray) -> IntArray:
    lengths = np.array(list(map(len, slates)))
    check_array_size("the slates", len(slates), int(lengths.max()))
    actions = np.full((len(slates), lengths.max()), NO_ACTION)
    actions[np.arange(lengths.max()) < lengths[:, None]] = indices
    return actions


def parse_fixed_actions(
    slates: Sequence[Sequence[object]], labels: Sequence[object] | None
) -> tuple[IntArray, Sequence[object] | None]:
    """Return the indices of the items, and the labels, which strings define if none are given."""
    items = list(itertools.chain.from_iterable(slates))
    if getattr(items[0], "candidate", None) is not None:
        raise ValueError(
            "the slates were chosen among candidates; pass candidates=, with what act() took as "
            "actions= in each row"
        )
    if labels is None and any(isinstance(item, str) for item in items):
        from cb_core.tables import sort_labels

        labels = sort_labels(set(map(format_id, items)))
        slates = [list(map(format_id, slate)) for slate in slates]
    names = [] if labels is None else list(map(format_id, labels))
    label_indices = {name: index for index, name in enumerate(names)}
    indices, count = [], len(names) or MAX_ACTIONS
    for row, slate in enumerate(slates):
        for position, item in enumerate(slate):
            if not isinstance(item, str):
                indices.append(validate_index(f"actions[{row}][{position}]", item, count))
            elif item in label_indices:
                indices.append(label_indices[item])
            else:
                raise ValueError(
                    f"actions[{row}][{position}] is {item!r}, which is not one of "
                    f"labels={format_value(names)}"
                )
    return _pad_actions(slates, indices), labels


def parse_candidate_actions(
    slates: Sequence[Sequence[object]], candidates: LoggedCandidates
) -> IntArray:
    check_equal_lengths(actions=slates, candidates=candidates)
    indices, counts = [], count_candidates(candidates).tolist()
    for row, slate in enumerate(slates):
        ids = candidates.get_ids(row) if isinstance(candidates, PooledCandidates) else None
        for position, item in enumerate(slate):
            indices.append(find_action(item, ids, counts[row], f"actions[{row}][{position}]"))
    return _pad_actions(slates, indices)


def name_actions(rounds: Log, slates: Sequence[Sequence[object]]) -> None:
    """Give the log's fixed actions the labels that the `Action`s have as their ids."""
    for item in itertools.chain.from_iterable(slates):
        if isinstance(item, Action) and isinstance(item.id, str) and item < rounds.n_actions:
            rounds.labels[item], rounds.has_named_actions = item.id, True


def find_repeated(actions: IntArray) -> BoolArray:
    """Return which of rows × positions `actions` occur at an earlier position of their row."""
    order = np.argsort(actions, axis=1, kind="stable")
    is_duplicate = np.diff(np.take_along_axis(actions, order, 1), axis=1, prepend=NO_ACTION) == 0
    is_repeated = np.empty(actions.shape, bool)
    np.put_along_axis(is_repeated, order, is_duplicate, 1)
    return is_repeated & (actions != NO_ACTION)


def collect_masks(
    slates: Sequence[Sequence[object]], candidates: LoggedCandidates | None
) -> BoolArray | None:
    """Return the masks that the `Action`s carry, or None if none does."""
    masks = [getattr(slate[0], "mask", None) for slate in slates]
    width = max((len(mask) for mask in masks if mask is not None), default=0)
    if not width:
        return None
    counts = [width] * len(slates) if candidates is None else count_candidates(candidates).tolist()
    pairs = zip(masks, counts, strict=True)
    filled = [np.ones(count, bool) if mask is None else mask for mask, count in pairs]
    return validate_masks(filled, np.array(counts))


def collect_probabilities(
    slates: Sequence[Sequence[object]],
) -> tuple[list[list[float]], list[list[float]] | None]:
    """Return the slates' conditional propensities, and the marginal ones if all have them."""
    try:
        conditionals = [[item.probability for item in slate] for slate in slates]  # type: ignore[attr-defined]
    except AttributeError:
        raise ValueError(
            "the slates carry no propensities; pass the Slates that act() returned, or "
            'probabilities= with a list for each row, or "uniform"'
        ) from None
    marginals = [getattr(slate, "marginal_probabilities", None) for slate in slates]
    known_marginals = [entry for entry in marginals if entry is not None]
    return conditionals, known_marginals if len(known_marginals) == len(slates) else None


def _flatten_rows(name: str, rows: list[object], is_logged: BoolArray) -> list[object]:
    """Return the values of all positions, after checking the length of each row."""
    check_equal_lengths(actions=is_logged, **{name: rows})
    values: list[object] = []
    for row, (entry, length) in enumerate(zip(rows, is_logged.sum(axis=1).tolist(), strict=True)):
        if not is_sequence(entry) or len(entry) != length:
            raise ValueError(
                f"{name}[{row}] must have an entry for each of the slate's {length} positions, not "
                f"be {format_value(entry)}"
            )
        values.extend(entry)
    return values


def parse_probabilities(name: str, probabilities: object, is_logged: BoolArray) -> FloatArray:
    """Return a propensity for each position if the rows are lists, and else for each slate."""
    rows = _list_rows(name, probabilities)
    if any(map(is_sequence, rows)):
        return parse_position_probabilities(name, rows, is_logged)
    return validate_probabilities(name, np.array(rows))


def parse_position_probabilities(
    name: str, probabilities: object, is_logged: BoolArray
) -> FloatArray:
    """Return rows × positions propensities, which are 1 after the end of a slate."""
    values = _flatten_rows(name, _list_rows(name, probabilities), is_logged)
    table = np.ones(is_logged.shape)
    table[is_logged] = validate_real_array(name, values)
    for row, position in np.argwhere(~((table > 0) & (table <= 1)))[:1]:
        raise ValueError(f"{name}[{row}][{position}] must be in (0, 1], not {table[row, position]}")
    return table


def parse_rewards(rewards: object, is_logged: BoolArray) -> tuple[FloatArray, FloatArray | None]:
    """Return each slate's total, and its parts unless some slate has only a non-zero total."""
    rows = _list_rows("rewards", rewards)
    check_equal_lengths(actions=is_logged, rewards=rows)
    has_parts = np.array(list(map(is_sequence, rows)))
    totals = np.zeros(len(rows))
    for row in np.flatnonzero(~has_parts).tolist():
        totals[row] = validate_number(f"rewards[{row}]", rows[row])
        rows[row] = [0.0] * np.count_nonzero(is_logged[row])
    values = _flatten_rows("rewards", rows, is_logged)
    parts, is_seen = np.full(is_logged.shape, np.nan), is_logged.copy()
    is_seen[is_logged] = [value is not None for value in values]
    parts[is_seen] = validate_real_array("rewards", [each for each in values if each is not None])
    for row, position in np.argwhere(is_seen & ~(np.abs(parts) <= MAX_MAGNITUDE))[:1]:
        raise ValueError(
            f"rewards[{row}][{position}] must be None, if not seen, or a finite number, not "
            f"{parts[row, position]}"
        )
    has_all_parts = has_parts.any() and not totals.any()
    return totals + np.nansum(parts, axis=1), parts if has_all_parts else None
