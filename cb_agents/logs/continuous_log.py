"""A log of continuous actions."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.interface.continuous_action import ContinuousAction
from cb_agents.logs.log import Log, register_log_variant
from cb_agents.logs.log_variant import BaseLogVariant
from cb_core.arrays import FloatArray, IntArray, copy_read_only
from cb_core.inputs import ContextBatch
from cb_core.random_streams import Stream
from cb_core.validation import check_equal_lengths, format_value, validate_finite_array

DISCRETE_OPTIONS = "n_actions", "labels", "candidates", "masks"


@register_log_variant
class ContinuousLog(BaseLogVariant):
    """Past decisions whose actions are numbers, each with the density that it was sampled from.

    `Log(...)` returns one if the actions are `ContinuousAction`s or mostly fractional, or if it
    gets `densities=`.

    Args:
        contexts: as for `Log`.
        actions: a number for each row.
        rewards: a number for each row.
        probabilities: the densities, in the position where `Log` takes the propensities.
        n_actions: must be None.
        densities: per unit of the action, or "uniform". By default, those of `ContinuousAction`s.
        action_range: the lowest and the highest action that could have been sampled. By default,
            the bounds of `ContinuousAction`s, or else the logged range.
        options: `clusters` and `weights`, as for `Log`.

    >>> Log(None, [12.5, 19.9, 7.25], [12.5, 0, 7.25], [0.05, 0.05, 0.05], action_range=(5, 25))
    Log of 3 continuous actions from 5 to 25
    """

    row_attributes = "actions", "densities"

    def __init__(
        self,
        contexts: ContextBatch | None,
        actions: ArrayLike,
        rewards: ArrayLike,
        probabilities: ArrayLike | None = None,
        n_actions: None = None,
        *,
        densities: ArrayLike | None = None,
        action_range: tuple[float, float] | None = None,
        **options: Any,
    ) -> None:
        for name in DISCRETE_OPTIONS:
            if (n_actions if name == "n_actions" else options.get(name)) is not None:
                raise ValueError(
                    f"{name} applies to integer actions, but actions={format_value(actions)} are "
                    f"continuous; omit {name}, or pass indices"
                )
        if probabilities is not None and densities is not None:
            raise ValueError("pass the densities as densities= or as probabilities=, not both")
        values = validate_finite_array("actions", actions, 1)
        entries = np.asarray(actions, object).tolist()
        if densities is None:
            densities = _collect_densities(entries) if probabilities is None else probabilities
        rounds = Log(contexts, np.zeros(len(values), np.int64), rewards, None, **options)
        self._set_decisions(
            rounds,
            values,
            densities,
            _find_bounds(entries) if action_range is None else action_range,
        )

    @classmethod
    def from_rounds(cls, rounds: Log, actions: FloatArray, densities: ArrayLike) -> Self:
        """Return the log of `actions` and `densities`, with the other columns of `rounds`."""
        log = cls.__new__(cls)
        log._set_decisions(rounds, actions, densities, None)
        return log

    def _set_decisions(
        self, rounds: Log, actions: FloatArray, densities: ArrayLike, action_range: ArrayLike | None
    ) -> None:
        self.rounds, self.actions = rounds, copy_read_only(actions)
        low, high = self.action_range = _validate_action_range(action_range, actions)
        if isinstance(densities, str) and densities == "uniform":
            densities = np.full(len(actions), 1 / (high - low))
        self.densities = copy_read_only(validate_finite_array("densities", densities, 1))
        check_equal_lengths(actions=actions, densities=self.densities)
        if self.densities.min() <= 0:
            row = self.densities.argmin()
            raise ValueError(f"densities[{row}] is {self.densities[row]:g}; it must be positive")
        self.summary = f"{len(self):,} rows\ncontinuous actions from {low:.6g} to {high:.6g}"

    @staticmethod
    def accepts(actions: object, options: Mapping[str, object]) -> bool:
        """Return whether the `actions` and `options` of a call to `Log` are continuous."""
        if options.get("densities") is not None or options.get("action_range") is not None:
            return True
        if isinstance(actions, list | tuple):
            if not actions or isinstance(actions[0], ContinuousAction):
                return bool(actions)
            if not all(isinstance(action, int | float | np.number) for action in actions):
                return False
        values = np.asarray(actions)
        if values.ndim != 1 or values.dtype.kind != "f":
            return False
        return bool(np.count_nonzero(np.abs(np.modf(values)[0]) > 0) > len(values) / 2)

    def compute_shuffled_order(self) -> IntArray:
        """Return row indices in a random order, whatever the log's own order and units are."""
        order = np.lexsort((self.rounds.row_digests, self.rewards, self.actions))
        return order[Stream.FOLDS.create_generator(0).permutation(len(self))]

    def __repr__(self) -> str:
        low, high = self.action_range
        return f"Log of {len(self):,} continuous actions from {low:.6g} to {high:.6g}"


def assign_bins(actions: FloatArray, bounds: tuple[float, float], bin_count: int) -> IntArray:
    """Return the index of each action among `bin_count` intervals of equal width."""
    fractions = (actions - bounds[0]) / (bounds[1] - bounds[0])
    return (fractions * bin_count).astype(np.int64).clip(0, bin_count - 1)


def _collect_densities(actions: list[object]) -> list[float]:
    for row, action in enumerate(actions):
        if not isinstance(action, ContinuousAction):
            raise ValueError(
                f"actions[{row}] is {format_value(action)}, which has no density; pass densities=, "
                "the ContinuousActions that act() returned, or integers for discrete actions"
            )
    return [action.density for action in actions if isinstance(action, ContinuousAction)]


def _find_bounds(actions: list[object]) -> tuple[float, float] | None:
    """Return the range that contains the bounds of every action, if each has them."""
    bounds = [getattr(action, "bounds", None) for action in actions]
    if None in bounds:
        return None
    ends = np.array(bounds)
    return ends.min(), ends.max()


def _validate_action_range(
    action_range: ArrayLike | None, actions: FloatArray
) -> tuple[float, float]:
    lowest, highest = float(actions.min()), float(actions.max())
    if action_range is None:
        if lowest == highest:
            raise ValueError(
                f"every action is {lowest:g}, but continuous actions must vary; pass action_range="
            )
        return lowest, highest
    ends = validate_finite_array("action_range", action_range, 1)
    if len(ends) != 2 or not ends[0] <= lowest <= highest <= ends[1] or ends[0] == ends[1]:
        raise ValueError(
            "action_range must be (low, high) with low < high and contain the logged actions, "
            f"{lowest:g} to {highest:g}, not {format_value(action_range)}"
        )
    return float(ends[0]), float(ends[1])
