"""Vowpal Wabbit's DSJSON format: one JSON object per decision, with the candidates in `_multi`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from cb_agents.logs.vw_examples import (
    Example,
    FeatureCollector,
    Features,
    create_outcome,
    join_key,
    locate_errors,
)
from cb_core.validation import format_value, validate_index

MAX_NESTING_DEPTH = 32
UNSUPPORTED_LABELS = {"_outcomes": "--ccb_explore_adf or --slates", "_label_ca": "--cats"}


def iterate_dsjson_examples(numbered_lines: Iterable[tuple[int, str]]) -> Iterator[Example | None]:
    """Yield an example for each non-blank line, or None if it is unlabeled."""
    for line_number, text in numbered_lines:
        if text.strip():
            with locate_errors(line_number):
                example = _parse_event(line_number, _parse_json_object(text))
            yield example


def _parse_json_object(text: str) -> dict[str, Any]:
    try:
        event = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON at column {error.pos + 1} ({error.msg})") from None
    except RecursionError:
        raise ValueError(f"the JSON has more than {MAX_NESTING_DEPTH} nesting levels") from None
    if not isinstance(event, dict):
        raise ValueError(f"expected a JSON object, not {format_value(event)}")
    return event


def _parse_event(line_number: int, event: dict[str, Any]) -> Example | None:
    for key, option in UNSUPPORTED_LABELS.items():
        if key in event:
            raise ValueError(f"{key!r} is a label for {option}; only --cb_adf events can be read")
    if "c" not in event and "RewardValue" in event:  # a reward that was joined to no decision
        return None
    shared = event.get("c")
    candidates = shared.get("_multi") if isinstance(shared, dict) else None
    if not isinstance(candidates, list) or not candidates:
        raise ValueError('expected the candidates as a non-empty list in "c": {"_multi": [...]}')
    if "_label_cost" not in event or event.get("_skipLearn") or event.get("_labelIndex") == -1:
        return None
    return Example(
        line_number,
        _flatten_features(shared),
        validate_index("_labelIndex", event.get("_labelIndex"), len(candidates)),
        create_outcome(event["_label_cost"], event.get("_label_probability")),
        [_flatten_features(candidate) for candidate in candidates],
    )


def _flatten_features(value: Any) -> Features:
    if not isinstance(value, dict):
        raise ValueError(f"each candidate must be a JSON object, not {format_value(value)}")
    collector = FeatureCollector()
    _collect_value("", value, collector, depth=0)
    return collector.build_features()


def _collect_value(key: str, value: Any, collector: FeatureCollector, depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"the JSON has more than {MAX_NESTING_DEPTH} nesting levels")
    if isinstance(value, dict):
        for name, member in value.items():
            if name == "_text" and isinstance(member, str):
                for word in member.split():
                    collector.add_token(key, word)
            elif not name.startswith("_"):  # the other names with an underscore are metadata
                _collect_value(join_key(key, name), member, collector, depth + 1)
    elif isinstance(value, list):
        for index, element in enumerate(value):
            element_key = key if isinstance(element, dict | str) else f"{key}[{index}]"
            _collect_value(element_key, element, collector, depth + 1)
    elif isinstance(value, str):
        collector.add_category(key, value)
    elif value is not None and value == value:  # null and NaN are missing values
        collector.add_number(key, value)
