"""The features of a line of Vowpal Wabbit's text format: `|namespace:scale name:value word`."""

import itertools
import re
import sys
from collections.abc import Iterable

from cb_agents.logs.vw_examples import Features
from cb_core.validation import format_value, validate_number

WORD = re.compile(r"[^ \t]+")  # other Unicode spaces are part of a name
NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?$)", re.I | re.A)


def parse_features(namespaces: Iterable[str]) -> Features:
    """Return the features of the texts that follow each `|`, under the keys `namespace.name`."""
    collector = _FeatureCollector()
    for namespace in namespaces:
        _parse_namespace(namespace, collector)
    return collector.build_features()


def parse_number(name: str, text: str) -> float:
    if not NUMBER.fullmatch(text):
        raise ValueError(f"{name} must be a number, not {format_value(text)}")
    return float(text)


class _FeatureCollector:
    """Collects the features of one context or candidate.

    Features without a value are a list under the key `|namespace`. Keys and categories are
    interned, because a log repeats them in every example.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, float] = {}
        self._categories: dict[str, list[str]] = {}
        self._tokens: dict[str, list[str]] = {}

    def add_number(self, key: str, value: float) -> None:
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


def _join_key(namespace: str, name: str) -> str:
    """Return the name that the feature encoder gives to `{namespace: {name: value}}`."""
    return f"{namespace}.{name}" if namespace else name


def _parse_namespace(text: str, collector: _FeatureCollector) -> None:
    """Parse the text after one `|`. Its first word is the namespace if it touches the `|`."""
    words = WORD.findall(text)
    namespace, scale = "", 1.0
    if words and text.startswith(words[0]):
        namespace, colon, scale_text = words.pop(0).partition(":")
        if colon:
            scale = parse_number(f"the scale of namespace {namespace!r}", scale_text)
    anonymous_indices = itertools.count()
    for word in words:
        name, colon, value = word.partition(":")
        if not colon and scale != 1:
            collector.add_number(_join_key(namespace, name), scale)
        elif not colon:
            name, _, value = word.partition("=")
            if name and value:
                collector.add_category(_join_key(namespace, name), value)
            else:
                collector.add_token(namespace, word)
        else:
            key = _join_key(namespace, name) if name else f"{namespace}[{next(anonymous_indices)}]"
            if not value or NUMBER.match(value):
                collector.add_number(key, scale * parse_number(f"feature {key!r}", value))
            elif value.lower() != "nan":  # NaN is a missing value
                collector.add_category(key, value)
