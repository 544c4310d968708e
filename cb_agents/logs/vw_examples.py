"""What the parsers of Vowpal Wabbit's formats share: examples, choices and line errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from cb_core.validation import validate_index, validate_number, validate_positive_number

Features = dict[str, object]  # a context or a candidate, as agents take it
NumberedLine = tuple[int, str]
LabelType = Literal["cb", "cb_adf", "ccb", "cats"]


class Choice(NamedTuple):
    """One logged action and its outcome.

    Attributes:
        action: an index into the candidates, the number of a `--cb` action, or a continuous value.
        probability: the propensity; of a continuous action, its density.
        available_actions: the actions to which the choice was restricted; empty if it was not.
    """

    action: float
    reward: float
    probability: float
    available_actions: tuple[int, ...] = ()


class Example(NamedTuple):
    """One logged decision.

    Attributes:
        choices: one for each slot of a CCB example, and otherwise one.
        weight: the number of decisions that it represents in a subsampled log.
    """

    line_number: int
    label_type: LabelType
    context: Features
    choices: list[Choice]
    candidates: list[Features] | None = None
    weight: float = 1.0


def create_choice(
    action: int, cost: object, probability: object, available_actions: tuple[int, ...] = ()
) -> Choice:
    propensity = validate_positive_number("the probability", probability, maximum=1)
    return Choice(action, _convert_to_reward(cost), propensity, available_actions)


def create_continuous_choice(action: object, cost: object, density: object) -> Choice:
    return Choice(
        validate_number("the action", action),
        _convert_to_reward(cost),
        validate_positive_number("the density", density),
    )


def _convert_to_reward(cost: object) -> float:
    return 0.0 - validate_number("the cost", cost)  # unlike negation, this never gives -0.0


def check_slot(slot: Choice, earlier_slots: Sequence[Choice], candidate_count: int) -> None:
    """Reject a CCB slot whose action is unknown, repeated or not among those that it includes."""
    for action in (slot.action, *slot.available_actions):
        validate_index("each action of a slot", action, candidate_count)
    if any(slot.action == earlier.action for earlier in earlier_slots):
        raise ValueError(f"action {slot.action} is also the action of an earlier slot")
    if slot.available_actions and slot.action not in slot.available_actions:
        raise ValueError(
            f"action {slot.action} is not among the slot's actions, {list(slot.available_actions)}"
        )


@contextmanager
def locate_errors(line_number: int) -> Iterator[None]:
    """Re-raise a validation error as a `ValueError` that starts with the line number."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"line {line_number}: {error}") from None
