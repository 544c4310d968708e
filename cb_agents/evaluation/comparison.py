"""The results of a sweep, and their ranking."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cb_agents.evaluation.formatting import format_table
from cb_agents.evaluation.intervals import compute_half_width, format_interval
from cb_agents.evaluation.result import Result
from cb_core.arrays import FloatArray
from cb_core.inputs import Array

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PRINTED_FAILURES = 10


class Failure(NamedTuple):
    """A run that raised an exception."""

    agent: str
    env: str
    seed: int
    error: str

    def __str__(self) -> str:
        return f"{self.agent} on {self.env} with seed {self.seed}: {self.error}"


class Comparison:
    """The results of `compare`. Printing it ranks the agents on each environment.

    `comparison[agent_label, env_label]` is one `Result`.

    Args:
        results: one per agent and environment.
        failures: the runs that raised an exception, which no result includes.
    """

    def __init__(self, results: list[Result], failures: list[Failure]) -> None:
        self.results, self.failures = results, failures

    def __getitem__(self, labels: tuple[str, str]) -> Result:
        return {(result.agent, result.env): result for result in self.results}[labels]

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per run. An unknown regret is NaN."""
        import pandas as pd

        return pd.DataFrame(
            {
                "agent": result.agent,
                "env": result.env,
                "seed": seed,
                "regret": _get_or_nan(result.regret, row),
                "total_reward": result.total_reward[row],
                "pseudo_regret": _get_or_nan(result.pseudo_regret, row),
                "rounds": result.horizon,
                "exact": result.exact,
            }
            for result in self.results
            for row, seed in enumerate(result.seeds)
        )

    def plot(
        self,
        axes: "Axes | Sequence[Axes] | Array | None" = None,
        *,
        metric: str | None = None,
        bound: bool | None = None,
        log: bool = False,
    ) -> "Figure":
        """Plot one panel per environment, and return the figure.

        Args:
            axes: existing axes, one for each environment.
            metric, bound, log: as in `Result.plot`; the defaults apply to each panel.
        """
        from cb_agents.evaluation.plots import PlotOptions, plot_panels

        return plot_panels(self._group_by_env(), axes, PlotOptions(metric, bound, log))

    def format_failures(self) -> str:
        if not self.failures:
            return ""
        count = "1 run" if len(self.failures) == 1 else f"{len(self.failures):,} runs"
        lines = [f"  {failure}" for failure in self.failures[:MAX_PRINTED_FAILURES]]
        if len(self.failures) > MAX_PRINTED_FAILURES:
            lines.append("  (the rest are in .failures)")
        return "\n".join([f"{count} failed:", *lines])

    def _group_by_env(self) -> list[list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.env, []).append(result)
        return list(groups.values())

    def __repr__(self) -> str:
        sections = [*map(_format_ranking, self._group_by_env()), self.format_failures()]
        return "\n\n".join(filter(None, sections))


def _get_or_nan(values: FloatArray | None, index: int) -> float:
    return np.nan if values is None else values[index]


def _compute_scores(result: Result) -> FloatArray:
    """Return what ranks an agent, by seed: the mean reward per round, or minus the regret if an
    adaptive adversary generated different rewards for each agent."""
    if result.metadata.is_adaptive and result.regret is not None:
        return -result.regret
    return result.total_reward / result.horizon


def _format_ranking(results: list[Result]) -> str:
    ranked = sorted(results, key=lambda result: -_compute_scores(result).mean())
    best = ranked[0]
    rows = [_format_row(rank, result, best.exact) for rank, result in enumerate(ranked, 1)]
    columns = {title: [row[title] for row in rows] for title in rows[0]}
    if best.regret is None:
        note = f"Regret is unknown, because {best.why_no_regret}."
    else:
        note = f"Regret is {best.format_comparator()}."
    table = format_table(columns, left_aligned=("agent",))
    lines = f"{best.env}: {best.format_size()}", table, note, _format_significance(ranked)
    return "\n".join(filter(None, lines))


def _format_row(rank: int, result: Result, is_exact: bool) -> dict[str, str]:
    regrets = {
        "regret" if is_exact else "regret, at least": result.regret,
        "at most": result.upper_regret,
        "pseudo-regret": result.pseudo_regret,
    }
    return {
        "rank": str(rank),
        "agent": result.agent,
        "reward per round": format_interval(result.total_reward / result.horizon, digits=3),
        **{
            title: "" if values is None else format_interval(values)
            for title, values in regrets.items()
        },
        "regret bound": _format_bound(result),
    }


def _format_bound(result: Result) -> str:
    if result.bound is None:
        return ""
    return "vacuous" if result.bound > result.horizon else f"{result.bound:,.0f}"


def _format_significance(ranked: list[Result]) -> str:
    best, *others = ranked
    if not others:
        return ""
    if len(best.seeds) < 2:
        return "A significance test requires at least 2 seeds."
    tied = [other.agent for other in others if not _is_significantly_better(best, other)]
    if not tied:
        return f"{best.agent} wins (paired t-test, 5% level)."
    agents = f"{', '.join([best.agent, *tied[:-1]])} and {tied[-1]}"
    return f"{agents} cannot be told apart (paired t-test, 5% level); use more seeds."


def _is_significantly_better(result: Result, other: Result) -> bool:
    """Apply a paired t-test over the common seeds, whose runs have the same rounds."""
    _, rows, other_rows = np.intersect1d(
        np.array(result.seeds), np.array(other.seeds), return_indices=True
    )
    differences = _compute_scores(result)[rows] - _compute_scores(other)[other_rows]
    return len(differences) > 1 and bool(differences.mean() > compute_half_width(differences))
