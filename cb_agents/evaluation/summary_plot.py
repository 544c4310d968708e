"""The figure of a summary across environments."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

CELL_INCHES = 0.36  # of one agent's row, and of a cell of the matrix
RANK_SPREAD = 0.25  # in rows: the vertical spread that keeps equal ranks apart
DARK_CELL_FRACTION = 0.6  # of the largest count, from which a cell's text is white


def plot_summary(
    agents: Sequence[str], ranks: Mapping[str, Sequence[float]], wins: Mapping[tuple[str, str], int]
) -> Figure:
    """Plot one row per agent: its ranks, and its significant wins minus losses by opponent."""
    count = len(agents)
    matrix_width = max(CELL_INCHES * count, 2.4)
    figure, (rank_axes, matrix_axes) = plt.subplots(
        ncols=2,
        sharey=True,
        figsize=(4.4 + matrix_width, 1.6 + CELL_INCHES * count),
        width_ratios=(3, matrix_width),
        layout="constrained",
    )
    for row, agent in enumerate(agents):
        offsets = np.linspace(-RANK_SPREAD, RANK_SPREAD, len(ranks[agent]) + 2)[1:-1]
        rank_axes.plot(ranks[agent], row + offsets, ".", color="0.65", markersize=4)
        rank_axes.plot(np.mean(ranks[agent]), row, "D", color="C0")
    rank_axes.set_title("Rank on each environment, and mean", fontsize="medium")
    rank_axes.set_xlabel("rank (1 is best)")
    rank_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    rank_axes.set_yticks(range(count), agents, parse_math=False)
    rank_axes.spines[["top", "right"]].set_visible(False)

    counts = np.array([[wins.get((agent, other), 0) for other in agents] for agent in agents])
    net_wins = counts - counts.T
    limit = max(net_wins.max(), 1)
    matrix_axes.imshow(net_wins, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    for (row, column), value in np.ndenumerate(net_wins):
        if (agents[row], agents[column]) in wins:
            color = "white" if abs(value) > DARK_CELL_FRACTION * limit else "black"
            text = f"{value:+d}".replace("-", "−") if value else "0"
            matrix_axes.text(column, row, text, ha="center", va="center", color=color, size="small")
    matrix_axes.set_title("Significant wins − losses", fontsize="medium")
    matrix_axes.set_xticks(range(count), agents, rotation=45, ha="right", parse_math=False)
    matrix_axes.tick_params(length=0)
    matrix_axes.spines[:].set_visible(False)
    return figure
