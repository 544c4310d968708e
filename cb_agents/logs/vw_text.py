"""Vowpal Wabbit's text format: lines of `label | features`, grouped by blank lines."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cb_agents.logs.vw_examples import (
    Choice,
    Example,
    Features,
    NumberedLine,
    check_slot,
    locate_errors,
)
from cb_agents.logs.vw_features import parse_features
from cb_agents.logs.vw_labels import Label, parse_action, parse_label
from cb_core.validation import format_value

CCB_ROLES = "shared", "action", "slot"  # in the order of an example's lines


class Line(NamedTuple):
    number: int
    label: Label
    features: Features


Block = list[Line]  # consecutive non-blank lines


def parse_blocks(numbered_lines: Iterable[NumberedLine]) -> list[Block]:
    groups = itertools.groupby(numbered_lines, key=lambda line: not line[1].strip())
    return [[_parse_line(*line) for line in lines] for is_blank, lines in groups if not is_blank]


def _parse_line(line_number: int, text: str) -> Line:
    with locate_errors(line_number):
        header, *namespaces = text.rstrip("\n").split("|")
        if not namespaces:
            raise ValueError(f"expected 'label | features', not {format_value(header)}")
        return Line(line_number, parse_label(header), parse_features(namespaces))


def detect_format(blocks: list[Block]) -> str:
    """Return the format that a label names; else "cb_adf" if a block is one example, or "cb"."""
    lines = list(itertools.chain.from_iterable(blocks))
    for line in lines:
        if line.label.label_type:
            return line.label.label_type
    labeled = [line for line in lines if line.label.choice]
    if labeled and all(line.label.resembles_eval for line in labeled):
        raise ValueError(
            f'line {labeled[0].number}: each label starts with a second action; pass format="eval" '
            'if that is the action of an --eval policy, or format="cb" if it is the only other '
            "available action"
        )
    if {line.label.action_text for line in labeled} == {"0"}:
        return "cb_adf"
    if len(blocks) == 1:
        return "cb"
    line_counts = {"cb": 0, "cb_adf": 0}  # of the blocks that suggest each format
    for block in blocks:
        label_count = sum(line.label.choice is not None for line in block)
        if label_count and len(block) > 1:
            line_counts["cb_adf" if label_count == 1 else "cb"] += len(block)
    return "cb_adf" if line_counts["cb_adf"] >= max(1, line_counts["cb"]) else "cb"


def iterate_examples(blocks: list[Block], format: str) -> Iterator[Example | None]:
    """Yield each example, or None if it is unlabeled."""
    for block in blocks:
        for line in block:
            _check_label_type(line, format)
        if format == "ccb":
            yield _create_ccb_example(block)
        elif format == "cb_adf":
            yield _create_adf_example(block)
        else:
            yield from (_create_single_line_example(line, format) for line in block)


def _check_label_type(line: Line, format: str) -> None:
    label_type = line.label.label_type
    if label_type not in (None, format):
        raise ValueError(
            f'line {line.number}: the label needs format="{label_type}", but the file is read as '
            f'"{format}"'
        )
    if label_type is None and (format == "ccb" or (format == "cats" and line.label.choice)):
        prefix = "ccb" if format == "ccb" else "ca"
        raise ValueError(f'line {line.number}: a label of format="{format}" starts with {prefix!r}')


def _create_single_line_example(line: Line, format: str) -> Example | None:
    choice = line.label.choice
    if choice is None:
        return None
    if format == "cats":
        return Example(line.number, "cats", line.features, [choice])
    with locate_errors(line.number):
        action = parse_action(line.label.action_text)
    other_actions = choice.available_actions[1 if format == "eval" else 0 :]
    available_actions = (action, *other_actions) if other_actions else ()
    choice = choice._replace(action=action, available_actions=available_actions)
    return Example(line.number, "cb", line.features, [choice])


def _create_adf_example(block: Block) -> Example | None:
    has_shared_line = block[0].label.role == "shared"
    context = block[0].features if has_shared_line else {}
    lines = block[1:] if has_shared_line else block
    if not lines:
        raise ValueError(f"line {block[0].number}: no action line follows the shared line")
    candidates = [line.features for line in lines]
    example = None
    for index, (line_number, label, _) in enumerate(lines):
        if label.role == "shared" or (label.choice and example):
            found = "a shared line" if label.role == "shared" else "a second label"
            raise ValueError(
                f"line {line_number}: {found} inside the example that starts at line "
                f"{block[0].number}; separate --cb_adf examples with a blank line, or pass "
                'format="cb" for one example per line'
            )
        if label.choice:
            choice = label.choice._replace(action=index, available_actions=())
            example = Example(line_number, "cb_adf", context, [choice], candidates)
    return example


def _create_ccb_example(block: Block) -> Example | None:
    """Return None unless every slot is labeled, since later propensities depend on its action."""
    for previous, line in itertools.pairwise(block):
        if CCB_ROLES.index(line.label.role) < max(1, CCB_ROLES.index(previous.label.role)):
            raise ValueError(
                f"line {line.number}: 'ccb {line.label.role}' follows 'ccb {previous.label.role}'; "
                "separate examples with a blank line"
            )
    context = block[0].features if block[0].label.role == "shared" else {}
    candidates = [line.features for line in block if line.label.role == "action"]
    slots = [line for line in block if line.label.role == "slot"]
    if not candidates or not slots:
        missing_role = "slot" if candidates else "action"
        raise ValueError(f"line {block[0].number}: the example has no 'ccb {missing_role}' line")
    choices: list[Choice] = []
    for line_number, label, _ in slots:
        if label.choice is None:
            return None
        with locate_errors(line_number):
            check_slot(label.choice, choices, len(candidates))
        choices.append(label.choice)
    return Example(block[0].number, "ccb", context, choices, candidates)
