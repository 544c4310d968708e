"""Estimate from a log what other policies would earn, learn one, and write a report.

examples:
  cbgym estimate log.csv --reward clicked --probability propensity --target proposed
  cbgym estimate experiment.xlsx --action variant --probability uniform --baseline control
  cbgym estimate decisions.db --anytime
"""

import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from cb_agents.cli import options
from cb_agents.evaluation.formatting import format_table
from cb_agents.logs import Log, read_log, read_vw_log
from cb_agents.logs.clusters import DETECT_CLUSTERS
from cb_agents.logs.streams import LogStream, open_reader_stream, open_table_stream
from cb_agents.logs.table_schema import DEFAULT_PROBABILITY_COLUMN, ColumnRoles
from cb_agents.logs.vw_log import is_vw_file
from cb_agents.offline.analysis import AnalysisOptions, analyze_log
from cb_agents.offline.estimators import LOGGING_POLICY, METHODS
from cb_agents.offline.findings import Findings, PolicyResult
from cb_agents.offline.structured import StructuredLog
from cb_agents.offline.structured_analysis import analyze_structured_log
from cb_agents.policies.named import POLICY_CLASS_NAMES
from cb_core.atomic import FilePath, write_atomically

TEXT_WIDTH = 100
MIN_EXACT_AGREEMENT = 0.9995  # from which rules are the policy itself
STRUCTURE_OPTIONS = "position", "slate", "density"
TABLE_OPTIONS = "target", "ignore", "keep", *STRUCTURE_OPTIONS


class SavedPolicy(Protocol):
    def save(self, path: FilePath) -> None: ...


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("log", help="a table, a Vowpal Wabbit file or a decision service's store")
    add(
        "--format",
        choices=["table", "vw"],
        help="default: detected from the suffix and the first lines",
    )
    for name in "action", "reward":
        add(f"--{name}", default=name, metavar="COLUMN", help=f"its column (default: {name})")
    add(
        "--probability",
        default=DEFAULT_PROBABILITY_COLUMN,
        metavar="COLUMN",
        help="the propensity column (default: probability), or 'uniform' or 'estimate'",
    )
    add("--target", metavar="COLUMN", help="also evaluate the actions in this column")
    add(
        "--cluster",
        default=DETECT_CLUSTERS,
        metavar="COLUMN",
        help="the id of rows that are not independent (default: a repeating id of users)",
    )
    add(
        "--no-cluster",
        action="store_const",
        const=None,
        dest="cluster",
        help="treat all rows as independent",
    )
    add("--position", metavar="COLUMN", help="each item's position, in a log of slates")
    add("--slate", metavar="COLUMN", help="the id that groups those rows into slates")
    add("--density", metavar="COLUMN", help="the densities of continuous actions, or 'uniform'")
    add("--name", default="default", help="the service's name in its store (default: default)")
    options.add_table_arguments(parser)
    add("--method", choices=METHODS, default="dr", help="the estimator (default: dr)")
    add(
        "--baseline",
        default=LOGGING_POLICY,
        metavar="ACTION",
        help="measure lifts over always taking this action (default: the logging policy)",
    )
    add("--anytime", action="store_true", help="give intervals that stay valid as the log grows")
    add(
        "--reward-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the possible rewards (default: 0 to 1, or else the logged range)",
    )
    add(
        "--policies",
        choices=POLICY_CLASS_NAMES,
        help="the class to learn a policy in (default: selected by validation)",
    )
    add(
        "--out",
        type=Path,
        default="results",
        metavar="DIRECTORY",
        help="the directory for report.html, lift.png and policy.npz (default: results)",
    )


def run_command(args: Namespace) -> None:
    from cb_agents.reports.log_report import format_headline

    with _open_log(args) as (location, log):
        summary = log.sample.summary if isinstance(log, LogStream) else log.summary
        print(f"Read {location}: {summary}\n", flush=True)
        findings, policy = _analyze_log(log, args)
    print(_format_results(findings.results))
    print(
        f"Values are mean rewards per {findings.unit}, by the {findings.method} estimator. "
        f"Lifts are paired differences from {findings.baseline_name}."
    )
    for note in findings.notes:
        print(textwrap.fill(note, TEXT_WIDTH))
    if findings.description:
        print(_format_policy(findings))
    print(f"\n{textwrap.fill(format_headline(findings, args.reward), TEXT_WIDTH)}")
    _write_outputs(findings, policy, location.rpartition("/")[2], args)


@contextmanager
def _open_log(args: Namespace) -> Iterator[tuple[str, LogStream | StructuredLog]]:
    """Yield the input's location, without any password, and its log."""
    from cb_agents.serving import format_store, is_service_file, open_service_log

    is_store = is_service_file(args.log)
    if (
        is_store
        or args.format == "vw"
        or (args.format is None and is_vw_file(args.log, args.encoding))
    ):
        location = format_store(args.log) if is_store else args.log
        _refuse_options(args, TABLE_OPTIONS, f"a table, unlike {location}")
        if args.probability != DEFAULT_PROBABILITY_COLUMN or args.cluster != DETECT_CLUSTERS:
            raise ValueError(
                f"--probability and the cluster options need a table, unlike {location}"
            )
        if is_store:
            with open_service_log(args.log, args.name) as reader:
                yield location, open_reader_stream(reader)
            return
        log = read_vw_log(args.log, encoding=args.encoding)
        yield location, LogStream.wrap(log) if isinstance(log, Log) else log
        return
    names = "action", "reward", "probability", "ignore", "keep", "cluster"
    roles = {name: getattr(args, name) for name in names}
    structure = {name: getattr(args, name) for name in STRUCTURE_OPTIONS}
    if any(structure.values()):
        yield (
            args.log,
            read_log(args.log, decimal=args.decimal, encoding=args.encoding, **roles, **structure),
        )
    else:
        all_roles = ColumnRoles(**roles, target=args.target)
        yield args.log, open_table_stream(args.log, all_roles, args.decimal, args.encoding)


def _refuse_options(args: Namespace, names: tuple[str, ...], requirement: str) -> None:
    for name in names:
        if getattr(args, name):
            raise ValueError(f"--{name} needs {requirement}")


def _analyze_log(
    log: LogStream | StructuredLog, args: Namespace
) -> tuple[Findings, SavedPolicy | None]:
    if isinstance(log, LogStream):
        return analyze_log(
            log, AnalysisOptions._make(getattr(args, name) for name in AnalysisOptions._fields)
        )
    _refuse_options(args, ("target", "anytime", "policies"), "a log of single actions")
    return analyze_structured_log(log, args.method, args.baseline, args.reward_range)


def _format_policy(findings: Findings) -> str:
    """Return the learned policy's description, or its summary as rules if that is long."""
    title, lines = "The learned policy", findings.description.splitlines()
    if len(findings.rules) > 1 and findings.rule_agreement < MIN_EXACT_AGREEMENT:
        title += f", as rules that match {findings.rule_agreement:.0%} of its decisions"
        lines = [f"{rule.action!r} if {' and '.join(rule.conditions)}" for rule in findings.rules]
    lines = [
        textwrap.fill(line, TEXT_WIDTH, initial_indent="  ", subsequent_indent="    ")
        for line in lines
    ]
    return "\n".join([f"\n{title}:", *lines])


def _format_results(results: dict[str, PolicyResult]) -> str:
    """Return a table whose last column refers to the numbered notes below it."""
    values, lifts = zip(*results.values(), strict=True)
    notes = [value.note or lift.note for value, lift in results.values()]
    note_numbers = {note: index for index, note in enumerate(dict.fromkeys(filter(None, notes)), 1)}
    columns = {
        "policy": list(results),
        "value": [f"{value.value:#.4g}" if value.reliable else "unknown" for value in values],
        "95% interval": [f"{value.low:#.4g} to {value.high:#.4g}" for value in values],
        "lift": [f"{lift.value:+#.3g}" if lift.reliable else "unknown" for lift in lifts],
        "95% interval of lift": [f"{lift.low:+#.3g} to {lift.high:+#.3g}" for lift in lifts],
        "effective rows": [f"{value.effective_sample_size:,.0f}" for value in values],
        "note": [f"[{note_numbers[note]}]" if note else "" for note in notes],
    }
    footnotes = [
        textwrap.fill(f"[{number}] {note}", TEXT_WIDTH, subsequent_indent="    ")
        for note, number in note_numbers.items()
    ]
    return "\n".join([format_table(columns, left_aligned=("policy", "note")), "", *footnotes])


def _write_outputs(
    findings: Findings, policy: SavedPolicy | None, title: str, args: Namespace
) -> None:
    from cb_agents.reports.lift_plot import plot_lifts
    from cb_agents.reports.log_report import render_report

    args.out.mkdir(parents=True, exist_ok=True)
    report_path, figure_path, policy_path = paths = [
        args.out / name for name in ("report.html", "lift.png", "policy.npz")
    ]
    with write_atomically(report_path) as path:
        path.write_text(render_report(findings, title, args.reward), "utf-8", "replace")
    baseline_name = findings.baseline_name
    lifts = {name: lift for name, (_, lift) in findings.results.items() if name != baseline_name}
    with write_atomically(figure_path) as path:
        plot_lifts(lifts, baseline_name, title).savefig(path, dpi=options.FIGURE_DPI, format="png")
    if policy is not None:
        policy.save(policy_path)
    else:
        paths.pop()
    print(f"\nWrote {', '.join(map(str, paths))}")
    if policy is None and findings.learned_name:
        print("The learned policy is not saved, since the logging policy earns more.")
    if policy is None and policy_path.exists():
        print(f"{policy_path} is from an earlier run.")
