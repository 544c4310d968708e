"""Options and output that several commands share."""

import ast
import functools
import re
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cb_agents.algorithms.registry import Settings
from cb_agents.evaluation import Comparison
from cb_core.atomic import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEYWORD_VALUES = {"true": True, "false": False, "none": None}
FIGURE_DPI = 120
PDF_SETTINGS: Any = {"pdf.fonttype": 42}  # publishers refuse the default Type 3 fonts


def add_table_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--ignore", nargs="+", default=[], metavar="COLUMN", help="columns to exclude")
    add(
        "--keep",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="columns to use although they look like row numbers or ids",
    )
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark, if it is ambiguous")
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1252 (default: detected)")


def parse_settings(assignments: Iterable[str]) -> Settings:
    """Parse `name=value` strings. A value is a Python literal, or else a string."""
    settings = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise ValueError(f"a setting must have the form name=value, not {assignment!r}")
        try:
            settings[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            settings[name] = KEYWORD_VALUES.get(text.lower(), text)
    return settings


def parse_agent(text: str) -> tuple[str, Settings]:
    """Parse `name`, or `name:setting=value,setting=value`."""
    name, *assignments = re.split(r":|,(?=\w+=)", text)
    return name, parse_settings(assignments)


def write_figure(comparison: Comparison, path: Path, metric: str | None = None) -> None:
    save_figure(functools.partial(comparison.plot, metric=metric), path)


def save_figure(create_figure: Callable[[], "Figure"], *paths: Path) -> None:
    """Write one figure, drawn without a display, in the format of each path's suffix."""
    import matplotlib

    matplotlib.use("agg")
    figure = create_figure()
    for path in paths:
        with write_atomically(path) as temporary_path, matplotlib.rc_context(PDF_SETTINGS):
            figure.savefig(temporary_path, dpi=FIGURE_DPI, format=path.suffix[1:] or "png")
