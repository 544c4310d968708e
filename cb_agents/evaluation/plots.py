"""Plots of regret and reward."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from cb_agents.evaluation.intervals import compute_half_width
from cb_core.arrays import FloatArray, IntArray

COLORS = plt.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
BOUND_STYLES = {"upper bound": ":", "proven bound": "--"}
AXIS_LABELS = {
    "regret": "regret",
    "pseudo_regret": "pseudo-regret",
    "reward": "mean reward per round so far",
}
MAX_PANEL_COLUMNS = 3
MIN_PLOTTED_FRACTION = 0.01  # of the horizon; the mean reward of fewer rounds is mostly noise
MIN_FINAL_REGRET_RATIO = 0.5  # to the peak regret; below it, the agent outperforms the comparator


class Curves(Protocol):
    """The attributes of `Result` that a plot reads."""

    @property
    def metadata(self) -> Any: ...

    agent: str
    env: str
    exact: bool
    horizon: int
    why_no_regret: str | None
    rounds: IntArray
    reward_curve: FloatArray
    regret_curve: Any
    upper_regret_curve: Any
    pseudo_regret_curve: Any
    bound_curve: Any
    bound: float | None


@dataclass(frozen=True)
class PlotOptions:
    """The keyword arguments of `Result.plot`."""

    metric: str | None = None
    bound: bool | None = None
    log: bool = False

    def __post_init__(self) -> None:
        if self.metric not in (None, *AXIS_LABELS):
            raise ValueError(f"metric must be one of {list(AXIS_LABELS)}, not {self.metric!r}")


class ResultLine(Line2D):
    """A result's mean curve. It keeps the result, so that a later call can change its metric."""

    def __init__(self, result: Curves, label: str, color: Any, options: PlotOptions) -> None:
        super().__init__([], [], color=color, label=label)
        self.result, self.options = result, options
        self.metric: str | None = None
        self._annotations: list[Artist] = []  # the confidence band and the bounds

    def show_metric(self, ax: Axes, metric: str) -> None:
        if metric == self.metric:
            return
        self.metric = metric
        for artist in self._annotations:
            artist.remove()
        rounds, curves = _select_curves(self.result, metric)
        mean, half_width = curves.mean(axis=0), compute_half_width(curves)
        self.set_data(rounds, mean)
        edges = np.array([mean - half_width, mean + half_width])
        if metric == "reward" and self.result.metadata.reward_range is not None:
            edges = edges.clip(*self.result.metadata.reward_range)
        band = ax.fill_between(rounds, edges[0], edges[1], color=self.get_color(), alpha=0.2, lw=0)
        self._annotations = [band]
        if metric == "regret" and self.options.bound is not False:
            self._add_bounds(ax)

    def _add_bounds(self, ax: Axes) -> None:
        result, bounds = self.result, {}
        if result.upper_regret_curve is not None:
            bounds["upper bound"] = result.upper_regret_curve.mean(axis=0)
        if result.bound is not None and (self.options.bound or result.bound <= result.horizon):
            bounds["proven bound"] = result.bound_curve
        for kind, curve in bounds.items():
            line = Line2D(result.rounds, curve, lw=1, ls=BOUND_STYLES[kind], color=self.get_color())
            line.set(gid=kind, label=f"{self.get_label()}, {kind}")
            self._annotations.append(ax.add_artist(line))

    def get_limit_points(self) -> FloatArray:
        """Return the points that the axis limits must include."""
        points = [self.get_xydata()]
        band, *bounds = self._annotations
        points += [path.vertices for path in band.get_paths()]  # type: ignore[attr-defined]
        if self.options.bound or self.options.log:
            points += [line.get_xydata() for line in bounds]  # type: ignore[attr-defined]
        return np.concatenate(points)


def plot_result(result: Curves, ax: Axes | None, label: str, options: PlotOptions) -> Axes:
    lines = [] if ax is None else _get_result_lines(ax)
    if options.metric is None and lines:
        options = replace(options, metric=lines[-1].options.metric)
    metric = _select_metric([*(line.result for line in lines), result], options)
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    ax.add_artist(ResultLine(result, label, f"C{_count_curves(ax)}", options))
    _update_axes(ax, metric, options)
    return ax


def plot_panels(panels: Sequence[Sequence[Curves]], axes: Any, options: PlotOptions) -> Figure:
    """Plot each list of results in one panel. An agent has the same color in all panels."""
    metrics = [_select_metric(results, options) for results in panels]
    axes = _create_axes(len(panels)) if axes is None else np.ravel(axes)
    if len(axes) < len(panels):
        raise ValueError(f"axes has {len(axes)} elements; expected {len(panels)}, one per env")
    agents = list(dict.fromkeys(result.agent for results in panels for result in results))
    for ax, results, metric in zip(axes, panels, metrics, strict=False):
        for result in results:
            color = COLORS[agents.index(result.agent) % len(COLORS)]
            ax.add_artist(ResultLine(result, result.agent, color, options))
        _update_axes(ax, metric, options)
    return axes[0].figure


def _create_axes(panel_count: int) -> Any:
    column_count = min(panel_count, MAX_PANEL_COLUMNS)
    row_count = math.ceil(panel_count / column_count)
    size = max(5 * column_count, 7), 4.4 * row_count
    _, grid = plt.subplots(
        row_count, column_count, figsize=size, squeeze=False, layout="constrained"
    )
    for unused_ax in grid.ravel()[panel_count:]:
        unused_ax.remove()
    return grid.ravel()[:panel_count]


def _get_result_lines(ax: Axes) -> list[ResultLine]:
    return [line for line in ax.get_lines() if isinstance(line, ResultLine)]


def _count_curves(ax: Axes) -> int:
    return sum(line.get_gid() not in BOUND_STYLES for line in ax.get_lines())


def _select_metric(results: Sequence[Curves], options: PlotOptions) -> str:
    reasons = {}  # by unavailable metric
    for result in results:
        if result.regret_curve is None:
            reasons["regret"] = f"on {result.env}, because {result.why_no_regret}"
        if result.pseudo_regret_curve is None:
            reasons["pseudo_regret"] = f"on {result.env}, which has no mean rewards"
    if options.metric in reasons:
        raise ValueError(
            f"metric={options.metric!r} is unknown {reasons[options.metric]}; use metric='reward'"
        )
    if options.metric is not None:
        return options.metric
    if "regret" not in reasons and (
        options.bound or not any(map(_outperforms_comparator, results))
    ):
        return "regret"
    return "reward" if "pseudo_regret" in reasons else "pseudo_regret"


def _outperforms_comparator(result: Curves) -> bool:
    regret = result.regret_curve.mean(axis=0)
    return bool(regret[-1] < MIN_FINAL_REGRET_RATIO * regret.max())


def _select_curves(result: Curves, metric: str) -> tuple[IntArray, FloatArray]:
    if metric != "reward":
        return result.rounds, getattr(result, f"{metric}_curve")
    is_plotted = result.rounds >= MIN_PLOTTED_FRACTION * result.horizon
    return result.rounds[is_plotted], (result.reward_curve / result.rounds)[:, is_plotted]


def _update_axes(ax: Axes, metric: str, options: PlotOptions) -> None:
    lines = _get_result_lines(ax)
    for line in lines:
        line.show_metric(ax, metric)
    if options.log:
        ax.set_xscale("log")
    if options.log and metric != "reward":
        ax.set_yscale("log", nonpositive="mask")
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    _update_limits(ax)
    is_lower_bound = metric == "regret" and not all(line.result.exact for line in lines)
    suffix = " (lower bound)" if is_lower_bound else ""
    ax.set(xlabel="round", ylabel=AXIS_LABELS[metric] + suffix)
    ax.set_title(lines[-1].result.env, parse_math=False)
    _add_legend(ax, "best" if metric == "reward" else "upper left")


def _update_limits(ax: Axes) -> None:
    """Scale the axes to the curves and the user's own lines. A bound may be clipped."""
    bounds = [line for line in ax.get_lines() if line.get_gid() in BOUND_STYLES]
    bounds = [line for line in bounds if line.get_visible()]
    plt.setp(bounds, visible=False)
    ax.relim(visible_only=True)
    plt.setp(bounds, visible=True)
    for line in _get_result_lines(ax):
        ax.update_datalim(line.get_limit_points())
    ax.autoscale_view()


def _add_legend(ax: Axes, location: Any) -> None:
    """List each curve, and each kind of bound once.

    Labels are set afterwards as literal text, because Matplotlib hides "_a" and typesets "$a$".
    """
    lines = [line for line in ax.get_lines() if not str(line.get_label()).startswith("_child")]
    bound_kinds = {line.get_gid() for line in lines}
    handles = [line for line in lines if line.get_gid() not in BOUND_STYLES] + [
        Line2D([], [], color="gray", lw=1, ls=style, label=kind)
        for kind, style in BOUND_STYLES.items()
        if kind in bound_kinds
    ]
    legend = ax.legend(
        handles, [""] * len(handles), fontsize="small", edgecolor="none", loc=location
    )
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=str(handle.get_label()), parse_math=False)
