"""Reward and time a round of slates, against Vowpal Wabbit's conditional contextual bandit.

The directory has multilabel/yeast.csv.gz and multilabel/bibtex.svm.gz, which are played once in
file order. `SlateAgent`'s time includes encoding. Vowpal Wabbit's is that of its `predict` and
`learn`, and excludes the formatting of contexts and candidates.
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MultiLabelBinarizer
from vowpalwabbit import Workspace

import cb_agents
from benchmarks.candidates import Outcome, VwSetting
from benchmarks.measure import print_table
from cb_core.inputs import Context

SLATE_SIZE = 3
ENV_ROUND_COUNT = 10_000
TASKS = "yeast", "bibtex", "position", "cascade"
VW_EXPLORERS = "--epsilon 0.02", "--squarecb --gamma_scale 1000"
VW_LEARNING_RATES = 0.02, 0.1, 0.5
VW_COST_OFFSETS = 0, 1  # the cost is this minus the reward


class SlateRound(NamedTuple):
    context: Context
    candidates: np.ndarray | None  # None if the actions are fixed
    rewards: np.ndarray  # of each item, if it is examined
    is_examined: np.ndarray | None  # by position; None for the cascade model

    def get_rewards(self, slate: list[int]) -> list[float]:
        rewards = self.rewards[slate]
        is_examined = rewards.cumsum() == 1 if self.is_examined is None else self.is_examined
        return (rewards * is_examined).tolist()


def main(directory: str, tasks: tuple[str, ...] = TASKS) -> None:
    header = [
        "Task",
        "Uniform",
        "SlateAgent",
        "VW tuned",
        "Lift ratio",
        "µs",
        "VW µs",
        "VW setting",
    ]
    print_table(header, (_compare_learners(directory, task) for task in tasks))
    print_table(["Candidates", "Auto µs", "Slate of 5 µs", "Ratio"], compare_with_single_choice())


def _compare_learners(directory: str, task: str) -> list[object]:
    rounds, rng = load_rounds(directory, task), np.random.default_rng(0)
    uniform = np.mean(
        [sum(r.get_rewards(rng.permutation(len(r.rewards))[:SLATE_SIZE])) for r in rounds]
    )
    grid = itertools.product(VW_EXPLORERS, VW_LEARNING_RATES, VW_COST_OFFSETS)
    settings = [VwSetting(f"{explorer} -l {rate}", offset) for explorer, rate, offset in grid]
    peer, setting = max((play_vw(setting, rounds), setting) for setting in settings)
    own = play_agent(rounds)
    rewards = [f"{value:.3f}" for value in (uniform, own.mean_reward, peer.mean_reward)]
    ratio = (own.mean_reward - uniform) / (peer.mean_reward - uniform)
    return [task, *rewards, ratio, own.microseconds_per_round, peer.microseconds_per_round, setting]


def load_rounds(directory: str, task: str, seed: int = 0) -> list[SlateRound]:
    """Return the rounds of a multi-label data set, or of `cb/Slate-v0` with a click model."""
    if task in ("position", "cascade"):
        env = gym.make("cb/Slate-v0", click_model=task).unwrapped
        env.reset(seed=seed)
        block = env.rounds(ENV_ROUND_COUNT)
        draws = np.random.default_rng(seed).random((ENV_ROUND_COUNT, SLATE_SIZE))
        examined = draws < env.position_effects if task == "position" else [None] * len(draws)
        return list(map(SlateRound, block.contexts, block.action_features, block.rewards, examined))
    path = next(Path(directory, "multilabel").glob(f"{task}.*"))
    if ".svm" in path.suffixes:
        contexts, label_sets = load_svmlight_file(str(path), multilabel=True)
        rewards = MultiLabelBinarizer().fit_transform(label_sets).astype(float)
    else:
        table = pd.read_csv(path)
        labels = table.filter(like="label_")
        contexts, rewards = (
            table.drop(columns=labels.columns).to_numpy(float),
            labels.to_numpy(float),
        )
    return [
        SlateRound(contexts[t], None, row, np.ones(SLATE_SIZE)) for t, row in enumerate(rewards)
    ]


def play_agent(rounds: list[SlateRound], seed: int = 0) -> Outcome:
    action_count = len(rounds[0].rewards) if rounds[0].candidates is None else None
    for played in rounds[:3], rounds:  # the first pass loads the compiled code
        agent = cb_agents.SlateAgent(SLATE_SIZE, action_count, seed=seed)
        total_reward, start = 0.0, time.process_time()
        for each in played:
            slate = agent.act(each.context, each.candidates)
            agent.observe(each.context, slate, rewards := each.get_rewards(list(slate)))
            total_reward += sum(rewards)
    return Outcome(total_reward / len(rounds), 1e6 * (time.process_time() - start) / len(rounds))


def play_vw(setting: VwSetting, rounds: list[SlateRound]) -> Outcome:
    workspace = Workspace(f"--ccb_explore_adf -q ua -b 22 --quiet {setting.arguments}")
    total_reward = seconds = 0.0
    for each in rounds:
        lines = _format_vw_lines(each)
        start = time.process_time()
        slots = workspace.predict([*lines, *["ccb slot |s"] * SLATE_SIZE])
        rewards = each.get_rewards([slot[0][0] for slot in slots])
        labels = [
            f"ccb slot {slot[0][0]}:{setting.cost_offset - reward}:{slot[0][1]} |s"
            for slot, reward in zip(slots, rewards, strict=True)
        ]
        workspace.learn([*lines, *labels])
        total_reward, seconds = total_reward + sum(rewards), seconds + time.process_time() - start
    workspace.finish()
    return Outcome(total_reward / len(rounds), 1e6 * seconds / len(rounds))


def _format_vw_lines(each: SlateRound) -> list[str]:
    """The context has a constant feature, so that -q ua includes the candidates' own terms."""
    if each.candidates is None:
        items = [f"item{index}" for index in range(len(each.rewards))]
    else:
        items = list(map(_format_vector, each.candidates))
    context = each.context if isinstance(each.context, np.ndarray) else each.context.toarray()[0]
    return [f"ccb shared |u one {_format_vector(context)}", *(f"ccb action |a {x}" for x in items)]


def _format_vector(vector: np.ndarray) -> str:
    return " ".join(f"f{index}_:{vector[index]:g}" for index in np.flatnonzero(vector).tolist())


def compare_with_single_choice(round_count: int = 1000) -> Iterator[list[object]]:
    """Time rounds with 200 candidates, interleaved so that a change in load affects both alike."""
    env = gym.make("cb/Recommendation-v0", n_candidates=200).unwrapped
    env.reset(seed=0)
    contexts, rewards, _, features, _ = env.rounds(round_count)
    for form in "array", "dicts":
        single, slates = cb_agents.Auto(seed=0), cb_agents.SlateAgent(5, seed=0)
        seconds = np.zeros((round_count, 2))
        for t, (context, candidates) in enumerate(zip(contexts, features, strict=True)):
            if form == "dicts":
                candidates = [dict(zip("abcde", row, strict=True)) for row in candidates.tolist()]
            start = time.process_time()
            action = single.act(context, candidates)
            single.observe(context, action, rewards[t, action])
            middle = time.process_time()
            slate = slates.act(context, candidates)
            slates.observe(context, slate, [rewards[t, action] for action in slate])
            seconds[t] = middle - start, time.process_time() - middle
        single_time, slate_time = 1e6 * seconds[round_count // 10 :].mean(axis=0)
        yield [form, single_time, slate_time, slate_time / single_time]
