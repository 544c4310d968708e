"""Excess mistakes of `Auto` on tables of mixed columns, with fixed actions and with ids.

The directory has CSV files whose last column is the label, and `peer-losses.csv`. That has a row
for each table, with the error rates of tuned peers and, in `batch`, of a classifier that sees every
label. Excess mistakes are those above `batch`, summed over the tables.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import cb_agents
from benchmarks.datasets import PEER_FILE_NAME, find_tables
from benchmarks.measure import print_table

MAX_ROW_COUNT = 8000
PEERS = ["vw", "linucb", "trees", "neural"]


def count_mistakes(table: pd.DataFrame, has_ids: bool) -> int:
    """Make one pass in file order, with each row as a dict."""
    codes, classes = pd.factorize(table.iloc[:, -1], sort=True)
    ids = list(map(str, classes)) if has_ids else None
    agent, mistake_count = cb_agents.Auto(None if has_ids else len(classes), seed=0), 0
    for record, code in zip(table.iloc[:, :-1].to_dict("records"), codes, strict=True):
        action = agent.act(record, actions=ids)
        agent.observe(record, action, float(action == code))
        mistake_count += int(action != code)
    return mistake_count


def main(directory: str) -> None:
    peers = pd.read_csv(Path(directory) / PEER_FILE_NAME, index_col="data")
    rows, excess = [], np.zeros(3)
    for name, path in find_tables(directory).items():
        table, batch = pd.read_csv(path, nrows=MAX_ROW_COUNT), peers.loc[name, "batch"]
        rates = [count_mistakes(table, has_ids) / len(table) for has_ids in (False, True)]
        rates.append(peers.loc[name, PEERS].min())
        excess += len(table) * (np.array(rates) - batch)
        rows.append([name, *(f"{rate:.3f}" for rate in (*rates, batch))])
    rows.append(
        ["excess mistakes, relative", *(f"{ratio:.2f}" for ratio in excess / excess[-1]), "0"]
    )
    print_table(["Error rate", "fixed actions", "ids", "best peer", "batch"], rows)
