"""Estimate from a log what other policies would have earned, and learn a policy.

examples:
  cbgym estimate log.csv --reward clicked --probability propensity --target proposed
  cbgym estimate experiment.xlsx --action variant --probability uniform --baseline control
  cbgym estimate decisions.db --anytime
"""

import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cb_agents.cli import options
from cb_agents.evaluation.formatting import format_table
from cb_agents.logs import Log, read_log, read_vw_log
from cb_agents.offline import Estimate, learn_policy
from cb_agents.offline.estimators import LOGGING_POLICY, METHODS, PolicyEvaluator
from cb_agents.offline.learned_policies import LearnedPolicy
from cb_agents.policies.named import POLICY_CLASS_NAMES
from cb_agents.serving import is_service_file, read_service_log
from cb_core.atomic import write_atomically

VW_SUFFIXES = {".vw", ".dat", ".ldf", ".dsjson"}
DSJSON_CANDIDATES_KEY = '"_multi"'
MAX_CONSTANT_POLICIES = 30
MIN_LEARNING_ROWS = 20
TEXT_WIDTH = 100


class PolicyResult(NamedTuple):
    value: Estimate
    lift: Estimate


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("log", help="a table, a Vowpal Wabbit file or a decision service's SQLite file")
    add(
        "--format",
        choices=["table", "vw"],
        help=f"default: vw for {', '.join(sorted(VW_SUFFIXES))} and DSJSON files, otherwise table",
    )
    for name in "action", "reward":
        add(f"--{name}", default=name, metavar="COLUMN", help=f"its column (default: {name})")
    add(
        "--probability",
        default="probability",
        metavar="COLUMN",
        help="the propensity column (default: probability), or 'uniform' or 'estimate'",
    )
    add("--target", metavar="COLUMN", help="also evaluate the actions in this column")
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
        help="the directory for lift.png and policy.npz (default: results)",
    )


def run_command(args: Namespace) -> None:
    log, policies = _read_input(args)
    print(f"Read {args.log}: {log.summary}\n", flush=True)
    policies = {"the logging policy": LOGGING_POLICY, **policies, **_create_fixed_policies(log)}
    results = _evaluate_policies(policies, log, args)
    learned_policy = None
    if len(log) >= MIN_LEARNING_ROWS:
        learned_policy = learn_policy(log, args.policies, method=args.method).policy
        holdout = log[~learned_policy.find_training_rows(log.row_digests)]
        results |= _evaluate_policies({"the learned policy": learned_policy}, holdout, args)
    baseline_name = f"always {args.baseline}"
    if args.baseline == LOGGING_POLICY:
        baseline_name = "the logging policy"
    print(_format_results(results))
    print(
        f"Values are mean rewards per round, by the {args.method} estimator. "
        f"Lifts are paired differences from {baseline_name}."
    )
    if log.candidates is None and len(np.unique(log.actions)) > MAX_CONSTANT_POLICIES:
        print(f"Only the {MAX_CONSTANT_POLICIES} most frequent actions are listed.")
    _write_outputs(results, baseline_name, learned_policy, args)


def _read_input(args: Namespace) -> tuple[Log, dict[str, Any]]:
    """Return the log, and the policy in the `--target` column by its name in the output."""
    from cb_core import tables

    is_vw_file = _is_vw_file(args) if args.format is None else args.format == "vw"
    if is_vw_file or is_service_file(args.log):
        if args.target or args.ignore or args.keep or args.probability != "probability":
            raise ValueError(
                f"--target, --ignore, --keep and --probability apply to tables, unlike {args.log}"
            )
        return (read_vw_log if is_vw_file else read_service_log)(args.log), {}
    text_columns = [args.action, args.reward, args.probability, args.target]
    frame = tables.read_table(args.log, args.decimal, args.encoding, text_columns=text_columns)
    policies, ignored = {}, list(args.ignore)
    if args.target is not None:
        column = tables.get_column(frame, args.target)
        targets = tables.parse_labels(column)
        tables.check_cells(column, targets.codes >= 0, "an action")
        policies[f"target column {args.target}"] = np.array(targets.names)[targets.codes]
        ignored.append(args.target)
    log = read_log(
        frame, args.action, args.reward, args.probability, ignore=ignored, keep=args.keep
    )
    return log, policies


def _is_vw_file(args: Namespace) -> bool:
    from cb_core.tables import open_text

    suffixes = Path(args.log.lower()).suffixes[-2:]
    if ".json" not in suffixes:
        return not VW_SUFFIXES.isdisjoint(suffixes)
    with open_text(args.log, args.encoding) as text:
        return DSJSON_CANDIDATES_KEY in text.readline()


def _create_fixed_policies(log: Log) -> dict[str, Any]:
    """Return the most frequent constant actions, or the uniform policy if there are candidates."""
    if log.candidates is not None:
        is_available = log.get_availability(slice(None))
        return {"uniform": is_available / is_available.sum(axis=1, keepdims=True)}
    counts = np.bincount(log.actions)
    actions = np.sort(np.argsort(-counts, kind="stable")[:MAX_CONSTANT_POLICIES])
    labels = [log.labels[action] for action in actions if counts[action]]
    return {f"always {label}": {label: 1.0} for label in labels}


def _evaluate_policies(
    policies: dict[str, Any], log: Log, args: Namespace
) -> dict[str, PolicyResult]:
    estimator = PolicyEvaluator(
        log, args.method, anytime=args.anytime, reward_range=args.reward_range
    )
    return {
        name: PolicyResult(estimator.evaluate(policy), estimator.evaluate(policy, args.baseline))
        for name, policy in policies.items()
    }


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
    results: dict[str, PolicyResult],
    baseline_name: str,
    learned_policy: LearnedPolicy | None,
    args: Namespace,
) -> None:
    from cb_agents.reports.lift_plot import plot_lifts

    args.out.mkdir(parents=True, exist_ok=True)
    paths = [args.out / "lift.png"]
    lifts = {name: result.lift for name, result in results.items() if name != baseline_name}
    with write_atomically(paths[0]) as temporary_path:
        figure = plot_lifts(lifts, baseline_name, Path(args.log).name)
        figure.savefig(temporary_path, dpi=options.FIGURE_DPI, format="png")
    if learned_policy is not None:
        print("\nThe learned policy, fitted on half of the rows and evaluated on the other half:")
        for line in repr(learned_policy).splitlines():
            print(textwrap.fill(line, TEXT_WIDTH, initial_indent="  ", subsequent_indent="    "))
        paths.append(args.out / "policy.npz")
        learned_policy.save(paths[1])
    print(f"\nWrote {' and '.join(map(str, paths))}")
