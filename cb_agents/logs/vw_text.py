"""Vowpal Wabbit's text format: `action:cost:probability 'tag |namespace:scale name:value`."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cb_agents.logs.vw_examples import (
    Example,
    FeatureCollector,
    Features,
    Outcome,
    create_outcome,
    join_key,
    locate_errors,
)
from cb_core.validation import format_value

WORD = re.compile(r"[^ \t]+")  # other Unicode spaces are part of a name
NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?$)", re.I | re.A)
ACTION_NUMBER = re.compile(r"\d{1,10}", re.A)
SHARED_LABEL = "shared"


class Label(NamedTuple):
    is_shared: bool = False
    action: str = ""
    outcome: Outcome | None = None
    other_actions: tuple[str, ...] = ()  # listed without a cost


class Line(NamedTuple):
    number: int
    label: Label
    features: Features


Block = list[Line]  # consecutive non-blank lines


def parse_blocks(numbered_lines: Iterable[tuple[int, str]]) -> list[Block]:
    groups = itertools.groupby(numbered_lines, key=lambda line: not line[1].strip())
    return [[_parse_line(*line) for line in lines] for is_blank, lines in groups if not is_blank]


def detect_format(blocks: list[Block]) -> str:
    """Return "cb_adf" if a block is one example, or "cb" if a line is one."""
    labels = [line.label for block in blocks for line in block]
    actions = {label.action for label in labels if label.outcome}
    if actions == {"0"} or any(label.is_shared for label in labels):
        return "cb_adf"
    if len(blocks) == 1:
        return "cb"
    line_counts = {"cb": 0, "cb_adf": 0}  # of the blocks that suggest each format
    for block in blocks:
        label_count = sum(line.label.outcome is not None for line in block)
        if label_count and len(block) > 1:
            line_counts["cb_adf" if label_count == 1 else "cb"] += len(block)
    return "cb_adf" if line_counts["cb_adf"] >= max(1, line_counts["cb"]) else "cb"


def iterate_cb_examples(blocks: list[Block]) -> Iterator[Example | None]:
    """Yield an example for each line, or None if it is unlabeled."""
    for line_number, label, features in itertools.chain.from_iterable(blocks):
        with locate_errors(line_number):
            if label.is_shared:
                raise ValueError('a shared line needs format="cb_adf"')
            if label.outcome is None:
                yield None
                continue
            action = _parse_action(label.action)
            others = [_parse_action(other) for other in label.other_actions]
        available = (action, *others) if others else ()
        yield Example(line_number, features, action, label.outcome, available_actions=available)


def iterate_adf_examples(blocks: list[Block]) -> Iterator[Example | None]:
    """Yield an example for each block, or None if it is unlabeled."""
    for block in blocks:
        has_shared_line = block[0].label.is_shared
        context = block[0].features if has_shared_line else {}
        lines = block[1:] if has_shared_line else block
        if not lines:
            raise ValueError(f"line {block[0].number}: no action line follows the shared line")
        candidates = [line.features for line in lines]
        example = None
        for index, (line_number, label, _) in enumerate(lines):
            if label.is_shared or (label.outcome and example):
                found = "a shared line" if label.is_shared else "a second label"
                raise ValueError(
                    f"line {line_number}: {found} inside the example that starts at line "
                    f"{block[0].number}; separate --cb_adf examples with a blank line, or pass "
                    'format="cb" for one example per line'
                )
            if label.outcome:
                example = Example(line_number, context, index, label.outcome, candidates)
        yield example


def _parse_line(line_number: int, text: str) -> Line:
    with locate_errors(line_number):
        header, *namespaces = text.rstrip("\n").split("|")
        if not namespaces:
            raise ValueError(f"expected 'label | features', not {format_value(header)}")
        label, collector = _parse_label(header), FeatureCollector()
        for namespace in namespaces:
            _parse_namespace(namespace, collector)
        return Line(line_number, label, collector.build_features())


def _parse_label(header: str) -> Label:
    """Parse the text before the first `|`. Its last word is a tag if it touches the `|`."""
    words = WORD.findall(header)
    if words and (words[-1].startswith("'") or header.endswith(words[-1])):
        tag = words.pop()
        looks_like_label = tag == SHARED_LABEL or (tag.count(":") == 2 and tag[0] != "'")
        if looks_like_label and not words:
            raise ValueError(
                f"{format_value(tag)} touches the '|', which makes it a tag; add a space after a "
                "label, or an apostrophe before a tag"
            )
    if words == [SHARED_LABEL]:
        return Label(is_shared=True)
    other_actions = tuple(word for word in words if ACTION_NUMBER.fullmatch(word))
    outcomes = [word.split(":") for word in words if not ACTION_NUMBER.fullmatch(word)]
    if not outcomes:
        return Label()
    if len(outcomes) > 1 or len(outcomes[0]) != 3:
        raise ValueError(
            f"expected one label 'action:cost:probability', not {format_value(header.strip())}"
        )
    action, cost, probability = outcomes[0]
    outcome = create_outcome(
        _parse_number("the cost", cost), _parse_number("the probability", probability)
    )
    return Label(False, action, outcome, other_actions)


def _parse_namespace(text: str, collector: FeatureCollector) -> None:
    """Parse the text after one `|`. Its first word is the namespace if it touches the `|`."""
    words = WORD.findall(text)
    namespace, scale = "", 1.0
    if words and text.startswith(words[0]):
        namespace, colon, scale_text = words.pop(0).partition(":")
        if colon:
            scale = _parse_number(f"the scale of namespace {namespace!r}", scale_text)
    anonymous_indices = itertools.count()
    for word in words:
        name, colon, value = word.partition(":")
        if not colon and scale != 1:
            collector.add_number(join_key(namespace, name), scale)
        elif not colon:
            name, _, value = word.partition("=")
            if name and value:
                collector.add_category(join_key(namespace, name), value)
            else:
                collector.add_token(namespace, word)
        else:
            key = join_key(namespace, name) if name else f"{namespace}[{next(anonymous_indices)}]"
            if not value or NUMBER.match(value):
                collector.add_number(key, scale * _parse_number(f"feature {key!r}", value))
            elif value.lower() != "nan":  # NaN is a missing value
                collector.add_category(key, value)


def _parse_number(name: str, text: str) -> float:
    if not NUMBER.fullmatch(text):
        raise ValueError(f"{name} must be a number, not {format_value(text)}")
    return float(text)


def _parse_action(text: str) -> int:
    if not ACTION_NUMBER.fullmatch(text):
        raise ValueError(f"the action must be a non-negative integer, not {format_value(text)}")
    return int(text)
