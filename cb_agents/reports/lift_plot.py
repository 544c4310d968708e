"""The plot of policies' lifts over a baseline."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from cb_agents.offline.result import Estimate

FIGURE_WIDTH, ROW_HEIGHT, FRAME_HEIGHT = 8.0, 0.32, 1.5  # inches
MAX_LABEL_LENGTH = 40
GAIN_COLOR, LOSS_COLOR, INCONCLUSIVE_COLOR = "tab:blue", "tab:red", "dimgray"


def plot_lifts(lifts: Mapping[str, Estimate], baseline_name: str, title: str) -> Figure:
    """Draw each lift with its interval, the highest first, in color if it excludes 0."""
    names = sorted(
        lifts, key=lambda name: -lifts[name].value if lifts[name].reliable else float("inf")
    )
    figure = Figure((FIGURE_WIDTH, FRAME_HEIGHT + ROW_HEIGHT * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for row, name in enumerate(names):
        lift = lifts[name]
        if lift.reliable:
            color = LOSS_COLOR if lift.high < 0 else INCONCLUSIVE_COLOR
            color = GAIN_COLOR if lift.low > 0 else color
            axes.plot([lift.low, lift.high], [row, row], color=color, linewidth=2)
            axes.plot(lift.value, row, "o", color=color)
        else:
            transform = axes.get_yaxis_transform()
            text = "no estimate: insufficient support"
            style = {"va": "center", "color": INCONCLUSIVE_COLOR, "backgroundcolor": "white"}
            axes.text(0.02, row, text, style, transform=transform)
    axes.set_yticks(range(len(names)), list(map(_shorten_label, names)), parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)
    label = f"lift in mean reward over {_shorten_label(baseline_name)}, with 95% interval"
    axes.set_xlabel(label, parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _shorten_label(label: str) -> str:
    """Cut out the middle of a long label, since labels often differ only at their ends."""
    half = MAX_LABEL_LENGTH // 2
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:half]}…{label[-half:]}"
