"""What the parsers of Vowpal Wabbit's formats share: examples, features and line errors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cb_core.validation import validate_number, validate_positive_number

Features = dict[str, Any]  # a context or a candidate, as agents take it


class Outcome(NamedTuple):
    reward: float
    probability: float


class Example(NamedTuple):
    """One logged decision.

    Attributes:
        action: the index into `candidates` or, without candidates, the action's number in the file.
        available_actions: the numbers of the actions that a `--cb` label restricts the choice to.
    """

    line_number: int
    context: Features
    action: int
    outcome: Outcome
    candidates: list[Features] | None = None
    available_actions: tuple[int, ...] = ()


def create_outcome(cost: Any, probability: Any) -> Outcome:
    reward = 0.0 - validate_number("the cost", cost)  # unlike negation, this never gives -0.0
    return Outcome(reward, validate_positive_number("the probability", probability, maximum=1))


@contextmanager
def locate_errors(line_number: int) -> Iterator[None]:
    """Re-raise a validation error as a `ValueError` that starts with the line number."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"line {line_number}: {error}") from None


class FeatureCollector:
    """Collects the features of one context or candidate under the keys `namespace.name`.

    Features without a value are a list under the key `|namespace`. Keys and categories are
    interned, because a log repeats them in every example.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, float] = {}
        self._categories: dict[str, list[str]] = {}
        self._tokens: dict[str, list[str]] = {}

    def add_number(self, key: str, value: Any) -> None:
        """Add a numeric feature. The values of a repeated key are summed."""
        total = self._numbers.get(key, 0.0) + validate_number(f"feature {key!r}", value)
        self._numbers[sys.intern(key)] = validate_number(f"feature {key!r}", total)

    def add_category(self, key: str, value: str) -> None:
        self._categories.setdefault(sys.intern(key), []).append(sys.intern(value))

    def add_token(self, namespace: str, token: str) -> None:
        self._tokens.setdefault(sys.intern(f"|{namespace}"), []).append(sys.intern(token))

    def build_features(self) -> Features:
        features: Features = dict(self._numbers)
        for key, values in self._categories.items():
            if key in features:  # the key has a number too, and cannot hold both
                features[f"{key}="] = values
            else:
                features[key] = values[0] if len(values) == 1 else values
        return features | self._tokens


def join_key(namespace: str, name: str) -> str:
    """Return the name that the feature encoder gives to `{namespace: {name: value}}`."""
    return f"{namespace}.{name}" if namespace else name
