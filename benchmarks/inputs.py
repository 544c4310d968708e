"""Microseconds per round for each form of context and of candidates, by interface."""

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy import sparse

import cb_agents
from benchmarks.measure import measure_best_seconds, print_table
from cb_core.features import FeatureEncoder, split_rows

ROUND_COUNT, BATCH_SIZE = 5000, 500
ACTION_COUNT, CANDIDATE_COUNT, ITEM_COUNT = 4, 20, 1000
AGENT_NAMES = "SquareCB", "Auto"


class Workload(NamedTuple):
    contexts: Any  # in the form that a batch call takes
    candidates: Any = None


def main() -> None:
    interfaces = "single calls", "batches", "`evaluate`"
    columns = [f"`{name}`, {each}" for name in AGENT_NAMES for each in interfaces]
    print_table(["Input", *columns], _measure_workloads())
    print_table(["Encoding that dict, µs", "A dense round, µs", "Ratio"], [_measure_encoding()])


def _create_workloads(rng: np.random.Generator) -> dict[str, Workload]:
    vectors = rng.normal(size=(ROUND_COUNT, 10))
    table = pd.DataFrame(vectors[:, :5]).add_prefix("number")
    for column in range(5):
        table[f"category{column}"] = rng.choice(list("abcdefgh"), ROUND_COUNT)
    words = rng.zipf(1.3, (ROUND_COUNT, 12)) % 5000
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    columns = np.sort(rng.integers(10**6, size=(ROUND_COUNT, 50)), axis=1)
    offsets = np.arange(0, columns.size + 1, 50)
    sparse_rows = sparse.csr_array((np.ones(columns.size), columns.ravel(), offsets))
    articles = [
        {
            f"a{item}": {"topic": f"t{item % 10}", "author": f"p{item % 70}", "age": rng.random()}
            for item in rng.choice(ITEM_COUNT, CANDIDATE_COUNT, replace=False)
        }
        for _ in range(ROUND_COUNT)
    ]
    candidate_vectors = rng.normal(size=(ROUND_COUNT, CANDIDATE_COUNT, 10))
    return {
        "A vector of 10 numbers": Workload(vectors),
        "A dict of 5 numbers and 5 categories": Workload(table),
        "A string of 12 words": Workload(texts),
        "A sparse row with 50 of 10^6 columns": Workload(sparse_rows),
        "That vector, and 20 candidates as a matrix": Workload(vectors, candidate_vectors),
        "That dict, and 20 candidates as dicts by id": Workload(table, articles),
    }


def _measure_workloads() -> Iterator[list[Any]]:
    rng = np.random.default_rng(0)
    labels = rng.integers(ACTION_COUNT, size=ROUND_COUNT)
    for title, workload in _create_workloads(rng).items():
        row: list[Any] = [title]
        contexts, has_candidates = split_rows(workload.contexts), workload.candidates is not None
        env = _create_env(workload, labels)
        for name in AGENT_NAMES:
            agent = getattr(cb_agents, name)(None if has_candidates else ACTION_COUNT, seed=0)
            jobs = [
                functools.partial(_play_single_calls, agent, contexts, workload, labels.tolist()),
                functools.partial(_play_batches, agent, workload, labels),
            ]
            jobs += [functools.partial(cb_agents.evaluate, agent, env, ROUND_COUNT)] if env else []
            seconds = measure_best_seconds(*jobs, repeats=2)
            row += [1e6 * value / ROUND_COUNT for value in seconds] + [""] * (env is None)
        yield row


def _measure_encoding() -> list[float]:
    """Time the encoding of a dict of 10 fields against `act` and `observe` of `SquareCB`."""
    dense, named, *_ = _create_workloads(np.random.default_rng(0)).values()
    encoder, records = FeatureEncoder(), split_rows(named.contexts)
    encoder.fit(named.contexts)
    rounds = split_rows(dense.contexts), dense, [0] * ROUND_COUNT
    encoding, playing = measure_best_seconds(
        lambda: collections.deque(map(encoder.encode_row, records), maxlen=0),
        functools.partial(_play_single_calls, cb_agents.SquareCB(ACTION_COUNT), *rounds),
    )
    return [1e6 * encoding / ROUND_COUNT, 1e6 * playing / ROUND_COUNT, encoding / playing]


def _create_env(workload: Workload, labels: np.ndarray) -> Any:
    """Return an environment with this form of input, or None if there is none."""
    if workload.candidates is None:
        return gym.make("cb/Classification-v0", data=(workload.contexts, labels))
    if isinstance(workload.candidates, np.ndarray):
        return gym.make("cb/Recommendation-v0", n_candidates=CANDIDATE_COUNT, n_features=10)
    return None


def _play_single_calls(agent: Any, contexts: Any, workload: Workload, labels: list[int]) -> None:
    agent = agent.copy_with_seed(0)
    offers = itertools.repeat(None) if workload.candidates is None else workload.candidates
    for context, candidates, label in zip(contexts, offers, labels, strict=False):
        action = agent.act(context, candidates)
        agent.observe(context, action, action == label)


def _play_batches(agent: Any, workload: Workload, labels: np.ndarray) -> None:
    agent = agent.copy_with_seed(0)
    for start in range(0, ROUND_COUNT, BATCH_SIZE):
        rows = slice(start, start + BATCH_SIZE)
        contexts, candidates = (None if each is None else each[rows] for each in workload)
        actions, probabilities = agent.act_batch(contexts, candidates)
        rewards = actions == labels[rows]
        agent.observe_batch(contexts, actions, rewards, probabilities, candidates=candidates)
