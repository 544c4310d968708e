"""The action that `act` returns."""

import functools
from typing import Any, Self

import numpy as np

from cb_core.arrays import BoolArray, FloatArray
from cb_core.features import Candidate
from cb_core.inputs import ActionId

create_int = int.__new__  # builds an `Action` without running its Python constructor


class Action(int):
    """An action's index, with everything that `observe` needs to know about the decision.

    It survives pickling, so a reward can be observed later or in another process.

    Args:
        index: of the fixed action or of the candidate.
        probability: the probability with which it was sampled (its propensity).
        id: the id of the chosen candidate, or the action's label; otherwise its index.
        candidate: the chosen candidate's features, if the actions were candidates.
        mask: the mask under which it was sampled, if there was one.
        sampling_state: what else the agent's update needs, such as the whole distribution.

    >>> action = Action(1, probability=0.25)
    >>> isinstance(action, int), action.probability
    (True, 0.25)
    """

    probability: float
    candidate: Candidate | None = None
    mask: BoolArray | None = None
    sampling_state: FloatArray | None = None

    def __new__(
        cls,
        index: int,
        probability: float | None = None,
        *,
        id: ActionId | None = None,
        candidate: Candidate | None = None,
        mask: BoolArray | None = None,
        sampling_state: FloatArray | None = None,
    ) -> Self:
        action = super().__new__(cls, index)
        if probability is not None:
            action.probability = probability
        if id is not None:
            action.id = id
        if candidate is not None:
            action.candidate = candidate
        if mask is not None:
            action.mask = mask
        if sampling_state is not None:
            action.sampling_state = sampling_state
        return action

    @functools.cached_property
    def id(self) -> Any:
        return int(self)

    def __reduce__(self) -> tuple[object, ...]:
        return Action, (int(self),), vars(self)


class ActionIndices(np.ndarray):
    """An array of indices of candidates, which `observe_batch` does not mistake for integer ids.

    Slices, copies and pickles keep the type; the results of arithmetic are plain arrays.
    """

    def __array_wrap__(
        self, array: Any, context: object = None, return_scalar: bool = False
    ) -> Any:
        return np.asarray(array)[()]
