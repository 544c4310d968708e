"""Run the main agents on a stochastic bandit, an adversarial bandit and handwritten digits."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cb_agents.algorithms.env_adapter import resolve_env
from cb_agents.cli import options, policy_selection
from cb_agents.evaluation import Comparison, compare

SYNTHETIC_AGENTS = "uniform", "exp3", "exp4", "explore-then-erm", "linucb", "auto"
TABLE_AGENTS = "uniform", "exp4-linear", "cover", "explore-then-erm", "linucb", "auto"
PANELS = {
    "stochastic (cb/Tabular-v0)": ("cb/Tabular-v0", SYNTHETIC_AGENTS),
    "adversarial (cb/Trap-v0)": ("cb/Trap-v0", SYNTHETIC_AGENTS),
    "digits (cb/Classification-v0)": ("cb/Classification-v0", TABLE_AGENTS),
}
SEED_COUNT = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--figure", type=Path, default="regret.png", help="the output image (default: regret.png)"
    )


def run_command(args: Namespace) -> None:
    print("The first run takes longer, because it compiles the agents.\n", flush=True)
    results = []
    for label, (env_id, agent_names) in PANELS.items():
        env = resolve_env(env_id)
        class_names = policy_selection.get_class_names(env)
        agents = {name: options.parse_agent(name) for name in agent_names}
        agents = policy_selection.configure_agents(agents, env, None, class_names)
        comparison = compare(agents, {label: env}, seeds=SEED_COUNT, policies=class_names[0])
        print(comparison, end="\n\n", flush=True)
        results += comparison.results
    options.write_figure(Comparison(results, []), args.figure)
    print(f"Wrote {args.figure}")
