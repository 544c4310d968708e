"""The slate that a `SlateAgent` returns."""

import math
from collections.abc import Iterable
from typing import Self

from cb_agents.interface.action import Action
from cb_core.inputs import ActionId


class Slate(tuple[Action, ...]):
    """Distinct actions, first position first.

    It survives pickling, so its rewards can be observed later or in another process.

    Args:
        actions: each one's `probability` is conditional on the actions at the earlier positions.
        marginal_probabilities: of each action at its position, whatever the other positions show.
        sampling_state: for each position, the numbers with which `observe` weights its reward.

    >>> slate = Slate([Action(2, probability=0.5), Action(0, probability=0.25, id="a52")])
    >>> slate.ids, slate.probability
    ([2, 'a52'], 0.125)
    """

    marginal_probabilities: list[float] | None
    sampling_state: list[list[float]] | None

    def __new__(
        cls,
        actions: Iterable[Action],
        marginal_probabilities: list[float] | None = None,
        sampling_state: list[list[float]] | None = None,
    ) -> Self:
        slate = super().__new__(cls, actions)
        slate.marginal_probabilities, slate.sampling_state = marginal_probabilities, sampling_state
        return slate

    @property
    def ids(self) -> list[ActionId]:
        """The id of each action."""
        return [action.id for action in self]

    @property
    def probability(self) -> float:
        """The probability of the whole slate, in this order."""
        return math.prod(action.probability for action in self)
