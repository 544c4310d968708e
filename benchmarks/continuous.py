"""Reward and time a round of continuous actions, against grids and Vowpal Wabbit's CATS.

The directory has regression/NAME.csv.gz for each task, whose first 8,000 rows are played once in
file order, as dicts. The action 1 is the last column's 99th percentile. The grid and CATS get their
best setting in hindsight. CATS's time excludes the formatting of its lines.
"""

import itertools
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from vowpalwabbit import Workspace

import cb_agents
from benchmarks.candidates import Outcome
from benchmarks.measure import print_table

Record = dict[str, object]
Payoff = Callable[[float, float], float]

ROW_COUNT = 8000
PAYOFFS: dict[str, Payoff] = {
    "dose": lambda action, target: 1 - abs(action - target),
    "price": lambda action, target: action * (action <= target),
}
TASKS = {"warfarin": "dose", "bike_sharing": "dose", "diamonds_price": "price"}
GRID_SIZES, TIMED_GRID_SIZE = (8, 16, 32), 16
CATS_TREES = (4, 0.125), (8, 0.0625), (16, 0.125), (32, 0.03125)  # leaves and bandwidth
CATS_LEARNING_RATES = 0.1, 0.5, 2


def main(directory: str, seeds: int = 3) -> None:
    header = ["Task", "Best constant", "CATS", "Best grid", "ContinuousAgent", "Worst seed"]
    header += ["µs", f"Auto({TIMED_GRID_SIZE}) µs", "CATS µs"]
    print_table(header, (_compare_learners(directory, task, seeds) for task in TASKS))


def _compare_learners(directory: str, task: str, seed_count: int) -> list[object]:
    rounds, payoff = load_rounds(directory, task), PAYOFFS[TASKS[task]]
    targets = np.array([target for _, target in rounds])
    constant = max(np.mean(payoff(action, targets)) for action in np.linspace(0, 1, 201))
    settings = itertools.product(CATS_TREES, CATS_LEARNING_RATES)
    cats = max(play_cats(*tree, rate, rounds, payoff) for tree, rate in settings)
    play_grid(TIMED_GRID_SIZE, rounds[:100], payoff), play_agent(0, rounds[:100], payoff)  # warm-up
    grids = {size: play_grid(size, rounds, payoff) for size in GRID_SIZES}
    own_rewards, own_times = np.array([play_agent(s, rounds, payoff) for s in range(seed_count)]).T
    rewards = constant, cats[0], max(grids.values())[0], own_rewards.mean(), own_rewards.min()
    times = own_times.mean(), grids[TIMED_GRID_SIZE][1], cats[1]
    return [task, *(f"{reward:.3f}" for reward in rewards), *times]


def load_rounds(directory: str, task: str) -> list[tuple[Record, float]]:
    table = pd.read_csv(Path(directory, "regression", f"{task}.csv.gz")).head(ROW_COUNT)
    labels = table.pop(table.columns[-1])
    records = [
        {name: value for name, value in row.items() if pd.notna(value)}
        for row in table.to_dict("records")
    ]
    return list(zip(records, (labels / labels.quantile(0.99)).clip(upper=1), strict=True))


def play_agent(seed: int, rounds: list[tuple[Record, float]], payoff: Payoff) -> Outcome:
    return _play(cb_agents.ContinuousAgent(0, 1, seed=seed), float, rounds, payoff)


def play_grid(size: int, rounds: list[tuple[Record, float]], payoff: Payoff) -> Outcome:
    return _play(cb_agents.Auto(size, seed=0), lambda index: (index + 0.5) / size, rounds, payoff)


def _play(
    agent: cb_agents.Auto | cb_agents.ContinuousAgent,
    get_value: Callable[[float], float],
    rounds: list[tuple[Record, float]],
    payoff: Payoff,
) -> Outcome:
    total_reward, start = 0.0, time.process_time()
    for context, target in rounds:
        action = agent.act(context)
        agent.observe(context, action, reward := payoff(get_value(action), target))
        total_reward += reward
    return Outcome(total_reward / len(rounds), 1e6 * (time.process_time() - start) / len(rounds))


def play_cats(
    leaf_count: int,
    bandwidth: float,
    learning_rate: float,
    rounds: list[tuple[Record, float]],
    payoff: Payoff,
) -> Outcome:
    workspace = Workspace(
        f"--cats {leaf_count} --bandwidth {bandwidth} --min_value 0 --max_value 1 "
        f"-l {learning_rate} --quiet"
    )
    lines = [f"| {_format_record(record)}" for record, _ in rounds]
    total_reward, start = 0.0, time.process_time()
    for line, (_, target) in zip(lines, rounds, strict=True):
        action, density = workspace.predict(line)
        total_reward += (reward := payoff(action, target))
        workspace.learn(f"ca {action}:{1 - reward}:{density} {line}")
    seconds = time.process_time() - start
    workspace.finish()
    return Outcome(total_reward / len(rounds), 1e6 * seconds / len(rounds))


def _format_record(record: Record) -> str:
    return " ".join(
        re.sub(r"[\s:|]", "_", f"{name}={value}")
        if isinstance(value, str)
        else re.sub(r"[\s:|]", "_", name) + f"_:{value:g}"
        for name, value in record.items()
    )
