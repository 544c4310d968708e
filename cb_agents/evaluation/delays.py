"""Delayed feedback: when the reward of each round reaches the agent."""

import copy
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from cb_core.validation import validate_integer

Delay = int | Callable[..., float]
ObservedRound = tuple[object, object, object]  # the arguments of `observe`


def validate_delay(delay: Delay) -> Delay:
    """Accept a number of rounds, or a function of `(reward)` or `(reward, round_index)`."""
    if not callable(delay):
        return validate_integer("delay", delay)
    if _count_required_arguments(delay) > 2 or not inspect.signature(delay).parameters:
        raise TypeError(
            "delay must take (reward) or (reward, round_index), "
            f"but its signature is {inspect.signature(delay)}"
        )
    return delay


class FeedbackQueue:
    """Holds the feedback of each round until the round after which it is due."""

    def __init__(self, delay: Delay, horizon: int) -> None:
        self._delay = copy.deepcopy(delay)  # a callable object may keep state, which is per run
        self._takes_round_index = callable(delay) and _count_required_arguments(delay) == 2
        self._horizon = horizon
        self._pending: defaultdict[float, list[ObservedRound]] = defaultdict(list)

    def advance_round(
        self, round_index: int, reward: float, feedback: ObservedRound
    ) -> Sequence[ObservedRound]:
        """Add the feedback of this round, and return all that is now due, oldest first."""
        due_index = round_index + self._compute_delay(reward, round_index)
        if due_index < self._horizon:
            self._pending[due_index].append(feedback)
        return self._pending.pop(round_index, ())

    def _compute_delay(self, reward: float, round_index: int) -> float:
        if not callable(self._delay):
            return self._delay
        delay = self._delay(reward, round_index) if self._takes_round_index else self._delay(reward)
        if (type(delay) is int and delay >= 0) or delay == math.inf:
            return delay
        return validate_integer(f"delay for reward={reward:g}", delay)


def _count_required_arguments(function: Callable[..., float]) -> int:
    return sum(
        parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
        for parameter in inspect.signature(function).parameters.values()
    )
