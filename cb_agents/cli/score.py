"""Write a table with a saved policy's action for each row.

examples:
  cbgym score results/policy.npz customers.csv --out actions.csv
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cb_agents.algorithms.loading import load
from cb_agents.offline.learned_policies import LearnedPolicy

MAX_LISTED_ACTIONS = 10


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
    print(f"Wrote {len(table):,} rows to {args.out}")
    print(f"column {actions.name!r}: {tables.format_names(counts, MAX_LISTED_ACTIONS)}")
