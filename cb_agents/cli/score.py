"""Write a table with a saved policy's action for each row.

examples:
  cbgym score results/policy.npz customers.csv --out actions.csv
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from cb_agents.algorithms.loading import load
from cb_agents.offline.learned_policies import LearnedPolicy
from cb_core.inputs import Table

MAX_LISTED_NAMES = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", type=Path, help="a policy.npz, from cbgym estimate or policy.save")
    add("table", type=Path, help="a table with the columns that the policy reads")
    add("--out", type=Path, required=True, metavar="FILE", help="its suffix gives the format")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark, if it is ambiguous")
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1252 (default: detected)")


def run_command(args: Namespace) -> None:
    from cb_core import tables

    policy = load(args.policy)
    if not isinstance(policy, LearnedPolicy) or policy.n_actions is None:
        raise ValueError(
            f"{args.policy} is not a policy that was learned on fixed actions; for an agent or for "
            "candidates, load it in Python and call it on each row"
        )
    if args.out.exists() and any(map(args.out.samefile, (args.policy, args.table))):
        raise ValueError(f"--out is {args.out}, which would replace an input; name another file")
    table = tables.read_table(args.table, args.decimal, args.encoding)
    actions = policy(table).iloc[:, -1]
    output = tables.convert_numerals(table, args.out).assign(**{actions.name: actions})
    tables.write_table(output, args.out)
    counts = [f"{action} ({count:,})" for action, count in actions.value_counts().items()]
    print(*table.attrs["notes"], sep="\n", end="\n" * bool(table.attrs["notes"]))
    for line in _describe_unfamiliar_cells(policy, table):
        print(line)
    print(f"Wrote {len(table):,} rows to {args.out}")
    print(f"column {actions.name!r}: {tables.format_names(counts, MAX_LISTED_NAMES)}")


def _describe_unfamiliar_cells(policy: LearnedPolicy, table: Table) -> Iterator[str]:
    """Yield a line for each column with empty cells, or with categories that are new."""
    from cb_core import tables

    features = set() if policy.encoder is None else set(policy.encoder.feature_names)
    for name in dict.fromkeys(policy.required_names):
        if tables.has_column(table, name):
            cells = tables.convert_column(tables.get_column(table, name), "categorical").tolist()
            if empty_count := cells.count(None):
                yield f"column {name!r} is empty in {empty_count:,} rows"
            if any(feature.startswith(f"{name}=") for feature in features):
                others = sorted(
                    cell
                    for cell in set(map(str, filter(None, cells)))
                    if f"{name}={cell}" not in features
                )
                if others:
                    listed = tables.format_names(others, MAX_LISTED_NAMES)
                    yield f"column {name!r} has new or rare categories: {listed}"
