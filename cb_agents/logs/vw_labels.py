"""The labels of Vowpal Wabbit's text format, which precede a line's first `|`."""

import re
from typing import Literal, NamedTuple

from cb_agents.logs.vw_examples import Choice, LabelType, create_choice, create_continuous_choice
from cb_agents.logs.vw_features import WORD, parse_number
from cb_core.validation import format_value

ACTION_NUMBER = re.compile(r"\d{1,10}", re.A)
SLATES_ERROR = "--slates examples are not supported; convert them to --ccb_explore_adf slots"


class Label(NamedTuple):
    """A parsed label.

    Attributes:
        label_type: None if the label fits both `--cb` and `--cb_adf`, or is empty.
        choice: None if the line is unlabeled.
        action_text: the action as written. `--cb_adf` ignores it, so it need not be a number.
        resembles_eval: whether it is `action action:cost:probability`, as for `--eval`.
    """

    label_type: LabelType | None = None
    role: Literal["shared", "action", "slot"] = "action"
    choice: Choice | None = None
    action_text: str = ""
    resembles_eval: bool = False


def parse_label(header: str) -> Label:
    match _split_label(header):
        case ["shared"]:
            return Label("cb_adf", "shared")
        case ["ccb", "shared"]:
            return Label("ccb", "shared")
        case ["ccb", "action"]:
            return Label("ccb")
        case ["ccb", "slot", *words]:
            return Label("ccb", "slot", _parse_slot(words))
        case ["ca"]:
            return Label("cats")
        case ["ca", word]:
            action, cost, density = _parse_outcome(word, "density")
            value = parse_number("the action", action)
            return Label("cats", choice=create_continuous_choice(value, cost, density))
        case ["slates", *_]:
            raise ValueError(SLATES_ERROR)
        case words:
            return _parse_cb_label(words)


def parse_action(text: str) -> int:
    if not ACTION_NUMBER.fullmatch(text):
        raise ValueError(f"the action must be a non-negative integer, not {format_value(text)}")
    return int(text)


def _split_label(header: str) -> list[str]:
    """Return the words after the first tab, without a tag: a last word that touches the `|`."""
    prefix, tab, remainder = header.partition("\t")
    words = WORD.findall(remainder if tab else header)
    if words and (words[-1].startswith("'") or header.endswith(words[-1])):
        tag = words.pop()
        if _resembles_label(tag) and not any(map(_resembles_label, words)):
            raise ValueError(
                f"{format_value(tag)} touches the '|', which makes it a tag; add a space after a "
                "label, or an apostrophe before a tag"
            )
    if tab and not any(map(_resembles_label, words)):
        for word in filter(_resembles_label, WORD.findall(prefix)):
            raise ValueError(
                f"a tab follows {format_value(word)}, and Vowpal Wabbit ignores the text before a "
                "tab; replace it with a space"
            )
    return words


def _resembles_label(word: str) -> bool:
    return word == "shared" or (word.count(":") >= 2 and word[0] != "'")


def _parse_outcome(word: str, last_field: str = "probability") -> tuple[str, float, float]:
    fields = word.split(":")
    if len(fields) != 3:
        raise ValueError(f"expected one label 'action:cost:{last_field}', not {format_value(word)}")
    action, cost, probability = fields
    return action, parse_number("the cost", cost), parse_number(f"the {last_field}", probability)


def _parse_cb_label(words: list[str]) -> Label:
    """Parse `action:cost:probability`, among the numbers of any other available actions."""
    other_actions = tuple(int(word) for word in words if ACTION_NUMBER.fullmatch(word))
    if len(other_actions) == len(words):
        return Label()
    outcome = " ".join(word for word in words if not ACTION_NUMBER.fullmatch(word))
    action_text, cost, probability = _parse_outcome(outcome)
    return Label(
        choice=create_choice(0, cost, probability, other_actions),
        action_text=action_text,
        resembles_eval=words[1:] == [outcome],
    )


def _parse_slot(words: list[str]) -> Choice | None:
    """Parse `action:cost:probability,action:probability,... action,action,...`.

    Both words are optional. The second lists the actions that the slot includes.
    """
    outcomes = [word for word in words if ":" in word]
    action_lists = [word.split(",") for word in words if ":" not in word]
    if len(outcomes) > 1 or len(action_lists) > 1:
        raise ValueError(
            "expected one label 'ccb slot action:cost:probability included,actions', not "
            f"{format_value(' '.join(words))}"
        )
    if not outcomes:
        return None
    action, cost, probability = _parse_outcome(outcomes[0].partition(",")[0])
    included = tuple(map(parse_action, action_lists[0])) if action_lists else ()
    return create_choice(parse_action(action), cost, probability, included)
