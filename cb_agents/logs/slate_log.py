"""A log of slates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.interface.slate import Slate
from cb_agents.logs import slate_parsing
from cb_agents.logs.arguments import validate_logged_candidates
from cb_agents.logs.log import Log, register_log_variant
from cb_agents.logs.log_variant import BaseLogVariant
from cb_agents.logs.slate_parsing import NO_ACTION, SlateItems, SlateReward
from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import Array, Candidates, ContextBatch
from cb_core.validation import check_equal_lengths, validate_indices

UNIFORM_TOLERANCE = 1e-3  # relative rounding error of a propensity such as 0.3333


@register_log_variant
class SlateLog(BaseLogVariant):
    """Past decisions that each show several distinct actions, first position first.

    `Log(...)` returns one if each row's action is a `Slate` or a list.

    Args:
        contexts: as for `Log`.
        actions: for each row, a `Slate`, or a list of indices, labels or candidate ids.
        rewards: for each row, a reward for each position (None: not seen), or one total.
        probabilities: by default, those of the `Slate`s. Otherwise, for each row, the propensity of
            each position given the earlier ones, or that of the whole slate; or "uniform".
        n_actions: the number of fixed actions, as for `Log`.
        labels: the name of each fixed action.
        candidates: for each row, what `act` took as `actions=`.
        masks: rows × actions, True where the action was available; by default, the `Slate`s'.
        marginal_probabilities: for each row, the probability of each action at its position,
            whatever the other positions show. `Slate`s have them, and uniform slates imply them.
        position_masks: rows × positions × actions, True where the position may show the action.
        options: `clusters` and `weights`, as for `Log`.

    Attributes:
        actions: rows × positions; -1 where the log has no action.
        position_rewards: rows × positions; NaN where not seen; None if there are only totals.
        probabilities: rows × positions, each given the earlier positions; None if unknown.
        slate_probabilities: of each row's whole slate; None if a row is a single position.
        marginal_probabilities: rows × positions; None if unknown.
        is_uniform: whether every ordering of the available actions was equally probable.

    >>> log = Log(None, [["b", "a"], ["c", "b"]], [[0, 1], [1, None]], "uniform")
    >>> log.actions.tolist(), log.rewards.tolist(), log.probabilities[0].round(2).tolist()
    ([[1, 0], [2, 1]], [1.0, 1.0], [0.33, 0.5])
    """

    row_attributes = (
        "actions",
        "position_rewards",
        "probabilities",
        "slate_probabilities",
        "marginal_probabilities",
        "position_masks",
    )
    actions: IntArray
    position_rewards: FloatArray | None = None
    probabilities: FloatArray | None = None
    slate_probabilities: FloatArray | None = None
    marginal_probabilities: FloatArray | None = None
    position_masks: BoolArray | None = None
    is_uniform = False

    def __init__(
        self,
        contexts: ContextBatch | None,
        actions: Sequence[SlateItems] | Array,
        rewards: Sequence[SlateReward] | Array,
        probabilities: Sequence[Sequence[float] | float] | Array | str | None = None,
        n_actions: int | None = None,
        *,
        labels: Sequence[object] | None = None,
        candidates: Iterable[Candidates] | None = None,
        masks: ArrayLike | None = None,
        marginal_probabilities: Sequence[Sequence[float]] | Array | None = None,
        position_masks: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        slates = slate_parsing.list_slates(actions)
        offers = None if candidates is None else validate_logged_candidates(candidates)
        if offers is None:
            self.actions, labels = slate_parsing.parse_fixed_actions(slates, labels)
        else:
            self.actions = slate_parsing.parse_candidate_actions(slates, offers)
        masks = slate_parsing.collect_masks(slates, offers) if masks is None else masks
        if n_actions is None and labels is None and masks is None and candidates is None:
            n_actions = int(self.actions.max()) + 1
        totals, self.position_rewards = slate_parsing.parse_rewards(rewards, self.is_logged)
        options |= {"labels": labels, "candidates": offers, "masks": masks}
        self.rounds = Log(contexts, self.actions[:, 0], totals, None, n_actions, **options)
        if labels is None and candidates is None:
            slate_parsing.name_actions(self.rounds, slates)
        if position_masks is not None:
            self.position_masks = self._validate_position_masks(position_masks)
        self._check_actions()
        if probabilities is None:
            probabilities, carried_marginals = slate_parsing.collect_probabilities(slates)
            if marginal_probabilities is None:
                marginal_probabilities = carried_marginals
        self._set_probabilities(probabilities, marginal_probabilities)
        self.summary = f"{self.rounds.summary}\nslates of up to {self.slate_size}"

    @classmethod
    def from_positions(cls, items: Log, positions: IntArray) -> Self:
        """Return the log whose rows are single positions of different slates.

        Args:
            items: a row for each shown item, whose propensity is marginal.
            positions: of each row, from 0.
        """
        log = cls.__new__(cls)
        is_logged = positions[:, None] == np.arange(positions.max() + 1)
        log.rounds, log.actions = items, np.where(is_logged, items.actions[:, None], NO_ACTION)
        log.position_rewards = np.where(is_logged, items.rewards[:, None], np.nan)
        log.marginal_probabilities = np.where(is_logged, items.probabilities[:, None], 1.0)
        log.summary = f"{items.summary}\neach row is one of {log.slate_size} positions"
        return log

    @classmethod
    def from_slates(cls, items: Log, item_rows: IntArray, is_uniform: bool) -> Self:
        """Return the log of the slates into which the rows of `items` are grouped.

        Args:
            items: a row for each shown item, whose propensity is given the earlier positions.
            item_rows: slates × positions indices into `items`; -1 after the end of a slate.
            is_uniform: whether to replace the propensities with those of uniform slates.
        """
        log = cls.__new__(cls)
        is_logged = item_rows != NO_ACTION
        log.actions = np.where(is_logged, items.actions[item_rows], NO_ACTION)
        log.position_rewards = np.where(is_logged, items.rewards[item_rows], np.nan)
        totals = np.nansum(log.position_rewards, axis=1)
        log.rounds = items[item_rows[:, 0]].copy_with_decisions(log.actions[:, 0], totals)
        if is_uniform:
            log._set_probabilities("uniform", None)
        else:
            log._set_conditional_probabilities(
                np.where(is_logged, items.probabilities[item_rows], 1)
            )
        log.summary = f"{items.summary}\n{len(log):,} slates of up to {log.slate_size}"
        return log

    @staticmethod
    def accepts(actions: object, options: Mapping[str, object]) -> bool:
        """Return whether the `actions` and `options` of a call to `Log` describe slates."""
        if getattr(actions, "ndim", 1) == 2:  # one column is single actions
            return np.asarray(actions).shape[1] > 1
        if not isinstance(actions, list | tuple) and getattr(actions, "dtype", None) != np.object_:
            return False
        return any(
            isinstance(entry, Slate) or (slate_parsing.is_sequence(entry) and len(entry) > 1)
            for entry in actions  # type: ignore[attr-defined]
        )

    @property
    def slate_size(self) -> int:
        """The number of positions."""
        return self.actions.shape[1]

    @property
    def labels(self) -> list[str]:
        """The name of each fixed action."""
        return self.rounds.labels

    @property
    def candidates(self) -> Sequence[Candidates] | Array | None:
        """The candidates of each row, or None if the actions are fixed."""
        return self.rounds.candidates

    @property
    def is_logged(self) -> BoolArray:
        """Rows × positions, True where the log has an action."""
        return self.actions != NO_ACTION

    @property
    def is_filled(self) -> BoolArray:
        """Rows × positions, True where the slate had an action, although the log may omit it."""
        is_logged = self.is_logged
        return np.ones_like(is_logged) if self.slate_probabilities is None else is_logged

    def get_item_rewards(self) -> FloatArray:
        """Return `position_rewards`, or else each slate's total at all of its positions."""
        if self.position_rewards is not None:
            return self.position_rewards
        return np.where(self.is_logged, self.rewards[:, None], np.nan)

    def compute_shuffled_order(self) -> IntArray:
        """Return row indices in a random order that does not depend on the log's own order."""
        parts = () if self.position_rewards is None else self.position_rewards.T
        return self.rounds.compute_shuffled_order(0, *self.actions.T, *parts)

    def find_available(self, actions: IntArray) -> BoolArray:
        """Return which of rows × positions `actions` could be shown at their position."""
        rows, indices = np.arange(len(self))[:, None], actions.clip(0, self.rounds.n_actions - 1)
        is_available = actions == indices
        if self.rounds.masks is not None:
            is_available &= self.rounds.masks[rows, indices]
        if self.position_masks is not None:
            is_available &= self.position_masks[rows, np.arange(self.slate_size), indices]
        return is_available

    def _check_actions(self) -> None:
        """Reject a slate with an unavailable or a repeated action."""
        is_repeated = slate_parsing.find_repeated(self.actions)
        for row, position in np.argwhere(self.is_logged & ~self.find_available(self.actions))[:1]:
            raise ValueError(
                f"actions[{row}][{position}] is {self.actions[row, position]}, which is masked or "
                f"not below n_actions={self.rounds.n_actions}"
            )
        for row, position in np.argwhere(is_repeated)[:1]:
            raise ValueError(
                f"actions[{row}][{position}] repeats an earlier position; the actions of a slate "
                "must be distinct"
            )

    def _validate_position_masks(self, position_masks: ArrayLike) -> BoolArray:
        masks = validate_indices("position_masks", position_masks, 2, ndim=3).astype(bool)
        if masks.shape != (shape := (*self.actions.shape, self.rounds.n_actions)):
            raise ValueError(f"position_masks must have shape {shape}, not {masks.shape}")
        return masks

    def _set_probabilities(
        self,
        probabilities: Sequence[Sequence[float] | float] | Array | str,
        marginals: Sequence[Sequence[float]] | Array | None,
    ) -> None:
        if isinstance(probabilities, str):
            if probabilities != "uniform" or self.position_masks is not None:
                raise ValueError(
                    f"probabilities is {probabilities!r}; slates need the logged propensities, or "
                    '"uniform" if every ordering of the available actions was equally probable'
                )
            self._set_conditional_probabilities(self._compute_uniform_probabilities())
        else:
            values = slate_parsing.parse_probabilities(
                "probabilities", probabilities, self.is_logged
            )
            check_equal_lengths(actions=self.actions, probabilities=values)
            if values.ndim == 1:
                self.slate_probabilities = values
            else:
                self._set_conditional_probabilities(values)
        if marginals is not None:
            self.marginal_probabilities = slate_parsing.parse_position_probabilities(
                "marginal_probabilities", marginals, self.is_logged
            )

    def _set_conditional_probabilities(self, probabilities: FloatArray) -> None:
        self.probabilities, self.slate_probabilities = probabilities, probabilities.prod(axis=1)
        if self.position_masks is not None:
            if self.position_masks.sum(axis=1).max() == 1:  # no position can exclude another's
                self.marginal_probabilities = probabilities
        elif np.allclose(
            probabilities, self._compute_uniform_probabilities(), UNIFORM_TOLERANCE, 0
        ):
            self.is_uniform, counts = True, self.rounds.count_available_actions()[:, None]
            self.marginal_probabilities = np.where(self.is_logged, 1 / counts, 1.0)

    def _compute_uniform_probabilities(self) -> FloatArray:
        counts = self.rounds.count_available_actions()[:, None] - np.arange(self.slate_size)
        return 1 / np.where(self.is_logged, counts, 1)

    def __repr__(self) -> str:
        return f"Log of {len(self):,} slates of up to {self.slate_size} actions"
