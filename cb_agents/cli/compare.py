"""Rank agents on a labeled table or an environment.

examples:
  cbgym compare data.csv --label species --agents linucb exp4 --seeds 5 --out results/
  cbgym compare searches.csv --query search_id --label relevance
  cbgym compare houses.csv --label price --objective price
  cbgym compare articles.csv --label tags --slate-size 3
  cbgym compare cb/Linear-v0 --set n_actions=10 --agents auto linucb:alpha=0.3,ridge=5
"""

import re
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cb_agents.algorithms import env_adapter, registry
from cb_agents.algorithms.env_adapter import Env
from cb_agents.cli import options, policy_selection
from cb_agents.evaluation import compare
from cb_agents.policies.named import POLICY_CLASS_NAMES

TABLE_OPTIONS = "label", "query", "ignore", "keep", "decimal", "encoding", "objective", "slate_size"
TABLE_ENV_IDS = {
    "query": "cb/Ranking-v0",
    "objective": "cb/Regression-v0",
    "slate_size": "cb/MultiLabel-v0",
}  # by the option that selects it
ENV_ID_PATTERN = re.compile(r"cb/.*|.*-v\d+")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help="a table (CSV, Parquet, JSON Lines or xlsx) or an environment id")
    add("--label", metavar="COLUMN", help="the column of class labels (default: the last)")
    add("--query", metavar="COLUMN", help="rank: rows with one value here are a round's candidates")
    add("--objective", choices=("dose", "price"), help="the label is a number: choose a number")
    add("--slate-size", type=int, metavar="N", help="a row has several labels: choose N of them")
    options.add_table_arguments(parser)
    add("--set", nargs="+", default=[], metavar="NAME=VALUE", help="the environment's arguments")
    add(
        "--agents",
        nargs="+",
        metavar="NAME[:SETTING=VALUE,...]",
        help="see cbgym list (default: up to six that suit the data)",
    )
    add("--seeds", type=int, default=5, help="runs per agent (default: 5)")
    add("--horizon", type=int, help="rounds per run (default: one pass, or 10,000)")
    add(
        "--policies",
        choices=POLICY_CLASS_NAMES,
        help="the policy class of the class-based agents (default for a table: the first of "
        f"{', '.join(policy_selection.TABLE_CLASS_NAMES)} that the agent supports)",
    )
    add("--against", choices=POLICY_CLASS_NAMES, help="the comparator class (default: --policies)")
    add(
        "--metric",
        choices=("regret", "pseudo_regret", "reward"),
        help="the metric to plot (default: regret, unless an agent outperforms the comparator)",
    )
    add("--jobs", type=int, default=1, help="worker processes, or -1 for all cores (default: 1)")
    add("--store", metavar="DIRECTORY", help="cache finished runs there, and resume from them")
    add(
        "--out",
        type=Path,
        default="results",
        metavar="DIRECTORY",
        help="the directory for runs.csv and regret.png (default: results)",
    )


def run_command(args: Namespace) -> None:
    from cb_core.tables import write_table

    table_path, figure_path = args.out / "runs.csv", args.out / "regret.png"
    if table_path.resolve() == Path(args.source).resolve():
        raise ValueError(f"the results would overwrite {args.source}; choose another --out")
    agents = {text: options.parse_agent(text) for text in args.agents or ()}
    for name, _ in agents.values():
        registry.get_constructor(name)  # reject an unknown name before a large file is read
    env_label, env = _create_env(args)
    agents = agents or {name: (name, {}) for name in _get_default_agents(env)}
    class_names = (args.policies,) if args.policies else policy_selection.get_class_names(env)
    agents = policy_selection.configure_agents(agents, env, args.horizon, class_names)
    uses_class = any(map(policy_selection.is_class_based, agents.values()))
    args.out.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\S+ runs? failed")  # the ranking lists the failures
        comparison = compare(
            agents,
            {env_label: env},
            args.horizon,
            args.seeds,
            policies=class_names[0] if uses_class else args.policies,  # a linear oracle is costly
            against=args.against,
            n_jobs=args.jobs,
            store=args.store,
        )
    print(comparison)
    write_table(comparison.to_frame(), table_path)
    options.write_figure(comparison, figure_path, args.metric)
    print(f"\nWrote {table_path} and {figure_path}")
    if comparison.failures:
        raise ValueError(f"not every run finished; {comparison.failures[0]}")


def _get_default_agents(env: Env) -> tuple[str, ...]:
    if env_adapter.has_raw_contexts(env):  # a ridge model's cost is quadratic in the features
        return "auto", "squarecb", "uniform"
    regression_agents = "auto", "linucb", "lints", "squarecb"
    if env_adapter.has_candidates(env) or not env_adapter.has_discrete_actions(env):
        return *regression_agents, "uniform"
    return *regression_agents, "exp4", "uniform"


def _create_env(args: Namespace) -> tuple[str, Env]:
    """Return the label and the environment that `args.source` names."""
    settings = {
        name: getattr(args, name) for name in TABLE_OPTIONS if getattr(args, name) not in (None, [])
    }
    settings |= options.parse_settings(args.set)
    path = Path(args.source)
    if path.exists() or not ENV_ID_PATTERN.fullmatch(args.source):
        label, settings["data"] = path.name, path
        env_ids = [env_id for name, env_id in TABLE_ENV_IDS.items() if name in settings]
        if len(env_ids) > 1:
            raise ValueError("pass at most one of --query, --objective and --slate-size")
        env_id = env_ids[0] if env_ids else "cb/Classification-v0"
    else:
        label = env_id = args.source
    env = env_adapter.resolve_env(env_id, args.horizon, **settings)
    if "data" in settings and (summary := getattr(env.unwrapped, "summary", None)):
        print(f"Read {settings['data']}: {summary}\n", flush=True)
    return label, env
