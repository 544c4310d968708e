"""Reading Vowpal Wabbit's contextual-bandit data as a log."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cb_agents.logs import vw_json, vw_text
from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.log import Log
from cb_agents.logs.slate_log import SlateLog
from cb_agents.logs.vw_examples import Example
from cb_core.arrays import BoolArray, FloatArray
from cb_core.atomic import FilePath
from cb_core.validation import check_array_size, format_value, validate_positive_integer

JSON_FORMATS = "dsjson", "json"
FORMATS = "cb", "cb_adf", "ccb", "cats", "eval", *JSON_FORMATS
OPTION_NAMES = {"ccb": "ccb_explore_adf"}  # where they differ from the format's name
MAX_ACTION_COUNT = 1_000_000  # of a --cb file
SUFFIXES = frozenset({".vw", ".dat", ".ldf", ".acpx", ".dsjson"})
SNIFFED_SUFFIXES = frozenset({".json", ".jsonl", ".txt"})  # which tables have too
SNIFFED_LINE_COUNT = 20
SIGNATURE = re.compile(
    r'"_(multi|label_ca|label_cost|label)"\s*:'
    r"|^\s*(shared|ccb shared|ccb action|(ca )?[-\d.]+:[-\d.e]+:[-\d.e]+) +\|",
    re.IGNORECASE,
)


def read_vw_log(
    path: FilePath,
    format: str | None = None,
    n_actions: int | None = None,
    encoding: str | None = None,
) -> Log | SlateLog | ContinuousLog:
    """Read a Vowpal Wabbit data file, which may be compressed. The reward is minus the cost.

    Contexts and candidates become dicts, and candidates keep the file's order. Unlabeled examples
    are skipped and counted in `log.summary`.

    Args:
        path: the file.
        format: "cb", "cb_adf", "ccb", "cats" or "eval" for text, and "dsjson" or "json"; by default
            detected from the content.
        n_actions: the K of `--cb K`; by default the highest action in the file.
        encoding: as in `read_log`.

    Returns:
        A `SlateLog` of CCB examples, a `ContinuousLog` of CATS examples, and otherwise a `Log`.

    Raises:
        ValueError: if a line is malformed. The message has its number.
    """
    from cb_core.tables import open_text

    if format is not None and format not in FORMATS:
        raise ValueError(f"format must be None or one of {FORMATS}, not {format_value(format)}")
    if n_actions is not None:
        n_actions = validate_positive_integer("n_actions", n_actions)
    with open_text(path, encoding) as lines:
        try:
            return _parse_log(lines, format, n_actions)
        except ValueError as error:
            raise ValueError(f"cannot read {path}: {error}") from None


def is_vw_file(path: FilePath, encoding: str | None = None) -> bool:
    """Return whether a file's suffix, or else its first lines, are Vowpal Wabbit's."""
    from cb_core.tables import open_text

    suffixes = [suffix.lower() for suffix in Path(path).suffixes[-2:]]
    if SNIFFED_SUFFIXES.isdisjoint(suffixes):
        return not SUFFIXES.isdisjoint(suffixes)
    with open_text(path, encoding) as lines:
        return any(map(SIGNATURE.search, itertools.islice(lines, SNIFFED_LINE_COUNT)))


def _parse_log(
    lines: Iterable[str], format: str | None, n_actions: int | None
) -> Log | SlateLog | ContinuousLog:
    is_json, parsed = _parse_examples(lines, format)
    examples = [example for example in parsed if example is not None]
    unlabeled_count = len(parsed) - len(examples)
    if not examples:
        raise ValueError(f"it has no labeled example ({unlabeled_count:,} unlabeled)")
    label_type = examples[0].label_type
    for example in examples:
        if example.label_type != label_type:
            raise ValueError(
                f"line {example.line_number}: a {example.label_type} example follows {label_type} "
                "examples; put each kind in its own file"
            )
    if n_actions is not None and label_type != "cb":
        raise ValueError(
            f'n_actions={n_actions} applies to format "cb", not "{label_type}"; omit it'
        )
    weights = np.array([example.weight for example in examples])
    log = _create_log(examples, n_actions, weights if weights.max() > 1 else None)
    option = OPTION_NAMES.get(label_type, label_type) + (" as JSON" if is_json else "")
    log.summary += f"\nVowpal Wabbit --{option}; unlabeled examples skipped: {unlabeled_count:,}"
    if weights.max() > 1:
        log.summary += f"\n{np.count_nonzero(weights > 1):,} rows are weighted by 1 / (1 - pdrop)"
    return log


def _parse_examples(lines: Iterable[str], format: str | None) -> tuple[bool, list[Example | None]]:
    """Return whether the lines are JSON, and their examples."""
    numbered_lines, first_lines, is_json = enumerate(lines, 1), [], False
    for line_number, text in numbered_lines:
        first_lines.append((line_number, text))
        is_json = vw_json.is_json_line(text)
        if is_json or "|" in text:
            break
    if not any(text.strip() for _, text in first_lines):
        raise ValueError("it is empty")
    all_lines = itertools.chain(first_lines, numbered_lines)
    if format in JSON_FORMATS or (format is None and is_json):
        return True, list(vw_json.iterate_examples(all_lines))
    blocks = vw_text.parse_blocks(all_lines)
    return False, list(vw_text.iterate_examples(blocks, format or vw_text.detect_format(blocks)))


def _create_log(
    examples: list[Example], n_actions: int | None, weights: FloatArray | None
) -> Log | SlateLog | ContinuousLog:
    label_type = examples[0].label_type
    contexts = [example.context for example in examples]
    candidates = [example.candidates or [] for example in examples]
    if label_type == "ccb":
        return SlateLog(
            contexts,
            [[int(choice.action) for choice in example.choices] for example in examples],
            [[choice.reward for choice in example.choices] for example in examples],
            [[choice.probability for choice in example.choices] for example in examples],
            candidates=candidates,
            position_masks=_create_masks(examples, range(max(map(len, candidates)))),
            weights=weights,
        )
    actions, rewards, probabilities = np.array([example.choices[0][:3] for example in examples]).T
    if label_type == "cats":
        return ContinuousLog(contexts, actions, rewards, probabilities, weights=weights)
    if label_type == "cb_adf":
        indices = actions.astype(np.int64)
        return Log(
            contexts, indices, rewards, probabilities, candidates=candidates, weights=weights
        )
    numbers = _list_action_numbers(examples, n_actions)
    masks = _create_masks(examples, numbers)
    return Log(
        contexts,
        actions.astype(np.int64) - numbers.start,
        rewards,
        probabilities,
        labels=[str(number) for number in numbers],
        masks=None if masks is None else masks[:, 0],
    )


def _list_action_numbers(examples: list[Example], n_actions: int | None) -> range:
    """Return the numbers of a `--cb` file's actions: from 1, or from 0 if the file uses 0."""
    first_lines: dict[int, int] = {}  # by action number
    for example in examples:
        (choice,) = example.choices
        for number in (int(choice.action), *choice.available_actions):
            first_lines.setdefault(number, example.line_number)
    first, highest = min(1, *first_lines), max(first_lines)
    limit = min(n_actions or MAX_ACTION_COUNT, MAX_ACTION_COUNT)
    if n_actions is not None and n_actions > limit:
        raise ValueError(f"n_actions must be at most {limit:,}, not {n_actions:,}")
    if highest >= first + limit:
        raise ValueError(
            f"line {first_lines[highest]}: the action must be from {first} to "
            f"{first + limit - 1}, not {highest}"
        )
    return range(first, highest + 1 if n_actions is None else first + n_actions)


def _create_masks(examples: list[Example], numbers: range) -> BoolArray | None:
    """Return examples × choices × actions, or None if no choice was restricted."""
    if not any(choice.available_actions for example in examples for choice in example.choices):
        return None
    shape = len(examples), max(len(example.choices) for example in examples), len(numbers)
    check_array_size("the action masks", *shape)
    masks = np.zeros(shape, bool)
    for example_masks, example in zip(masks, examples, strict=True):
        for mask, choice in zip(example_masks, example.choices, strict=False):
            mask[np.array(choice.available_actions or numbers) - numbers.start] = True
    return masks
