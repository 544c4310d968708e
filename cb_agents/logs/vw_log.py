"""Reading Vowpal Wabbit's contextual-bandit data as a `Log`."""

import itertools
from collections.abc import Iterable

import numpy as np

from cb_agents.logs import vw_text
from cb_agents.logs.log import Log
from cb_agents.logs.vw_dsjson import iterate_dsjson_examples
from cb_agents.logs.vw_examples import Example
from cb_core.atomic import FilePath
from cb_core.validation import check_array_size, format_value, validate_positive_integer

FORMATS = "cb", "cb_adf", "dsjson"
MAX_ACTION_COUNT = 1_000_000  # of a --cb file


def read_vw_log(
    path: FilePath,
    format: str | None = None,
    n_actions: int | None = None,
    encoding: str | None = None,
) -> Log:
    """Read a Vowpal Wabbit data file, which may be compressed. The reward is minus the cost.

    Contexts and candidates become dicts, and candidates keep the file's order. Unlabeled examples
    are skipped and counted in `log.summary`.

    Args:
        format: "cb", "cb_adf" or "dsjson"; by default detected from the content.
        n_actions: the K of `--cb K`; by default the highest action in the file.
        encoding: as in `read_log`.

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


def _parse_log(lines: Iterable[str], format: str | None, n_actions: int | None) -> Log:
    format, parsed = _parse_examples(lines, format)
    examples = [example for example in parsed if example is not None]
    unlabeled_count = len(parsed) - len(examples)
    if not examples:
        raise ValueError(f"it has no labeled example ({unlabeled_count:,} unlabeled)")
    contexts = [example.context for example in examples]
    actions = np.array([example.action for example in examples])
    rewards, probabilities = np.array([example.outcome for example in examples]).T
    if format == "cb":
        numbers = _list_action_numbers(examples, n_actions)
        labels, masks = [str(number) for number in numbers], _create_masks(examples, numbers)
        indices = actions - numbers.start
        log = Log(contexts, indices, rewards, probabilities, labels=labels, masks=masks)
    elif n_actions is None:
        candidates = [example.candidates for example in examples]
        log = Log(contexts, actions, rewards, probabilities, candidates=candidates)
    else:
        raise ValueError(f'n_actions={n_actions} applies to format "cb", not "{format}"; omit it')
    log.summary += f"\nVowpal Wabbit --{format}; unlabeled examples skipped: {unlabeled_count:,}"
    return log


def _parse_examples(lines: Iterable[str], format: str | None) -> tuple[str, list[Example | None]]:
    numbered_lines = itertools.dropwhile(lambda line: not line[1].strip(), enumerate(lines, 1))
    first_line = next(numbered_lines, None)
    if first_line is None:
        raise ValueError("it is empty")
    all_lines = itertools.chain([first_line], numbered_lines)
    if format == "dsjson" or (format is None and first_line[1].lstrip().startswith("{")):
        return "dsjson", list(iterate_dsjson_examples(all_lines))
    blocks = vw_text.parse_blocks(all_lines)
    format = format or vw_text.detect_format(blocks)
    iterate = vw_text.iterate_cb_examples if format == "cb" else vw_text.iterate_adf_examples
    return format, list(iterate(blocks))


def _list_action_numbers(examples: list[Example], n_actions: int | None) -> range:
    """Return the numbers of a `--cb` file's actions: from 1, or from 0 if the file uses 0."""
    first_lines: dict[int, int] = {}  # by action number
    for example in examples:
        for number in (example.action, *example.available_actions):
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


def _create_masks(examples: list[Example], numbers: range) -> np.ndarray | None:
    if not any(example.available_actions for example in examples):
        return None
    check_array_size("the action masks", len(examples), len(numbers))
    masks = np.ones((len(examples), len(numbers)), bool)
    for mask, example in zip(masks, examples, strict=True):
        if example.available_actions:
            mask[:] = False
            mask[np.array(example.available_actions) - numbers.start] = True
    return masks
