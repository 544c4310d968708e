"""Coverage and width of the off-policy intervals of slates and of continuous actions."""

from collections.abc import Iterable

import numpy as np

from benchmarks import continuous_logs, slate_logs
from benchmarks.continuous_logs import ContinuousFamily
from benchmarks.measure import print_table
from benchmarks.slate_logs import SlateFamily
from cb_agents import estimate
from cb_agents.offline import Estimate

SLATE_FAMILIES = {
    "position-based": SlateFamily(),
    "position-based, softmax logging": SlateFamily(logger="softmax"),
    "position-based, 30 items, rare clicks": SlateFamily(item_count=30, base_logit=-4),
    "position-based, hidden variation": SlateFamily(hidden_spread=0.5),
    "cascade": SlateFamily("cascade"),
    "cascade, softmax logging": SlateFamily("cascade", logger="softmax"),
    "cascade, 30 items": SlateFamily("cascade", item_count=30),
    "cascade, hidden variation": SlateFamily("cascade", hidden_spread=0.5),
    "cascade, 4 items": SlateFamily("cascade", item_count=4, row_count=6000),
    "half of the clicks end the visit": SlateFamily("mixed"),
    "position-based, totals only": SlateFamily(has_totals=True),
    "cascade, totals only": SlateFamily("cascade", has_totals=True),
    "cascade, totals only, 4 items": SlateFamily("cascade", 4, 6000, has_totals=True),
}
SLATE_OPTIONS = [{}, {"weighting": "cascade"}, {"weighting": "position"}]
CONTINUOUS_FAMILIES = {
    "parabola, at the optimum": ContinuousFamily(),
    "parabola, constant action": ContinuousFamily(offset=None),
    "parabola, 500 rows": ContinuousFamily(row_count=500),
    "parabola, normal logging": ContinuousFamily(logger="normal"),
    "parabola, local logging": ContinuousFamily(logger="local", offset=0.05),
    "narrow peak, at the optimum": ContinuousFamily("peak"),
    "dose, at the kink": ContinuousFamily("dose"),
    "dose, at the kink, little noise": ContinuousFamily("dose", noise=0.02),
    "price, varying valuations": ContinuousFamily("price", -0.1, noise=0, hidden_spread=0.1),
    "price, 0.02 below the cliff": ContinuousFamily("price", -0.02, noise=0),
    "price, at the cliff": ContinuousFamily("price", noise=0),
}
CONTINUOUS_OPTIONS = [{}, {"method": "ips"}]


def format_results(results: Iterable[Estimate], truth: float) -> str:
    """Return the coverage, the mean half-width, and the share of flagged logs if there are any."""
    values, lows, highs = np.array([result[:3] for result in results]).T
    coverage, flagged = np.mean((lows <= truth) & (truth <= highs)), np.isnan(values).mean()
    text = f"{coverage:.1%}, ±{np.mean(highs - lows) / 2:.3f}"
    return f"{text} ({flagged:.0%} flagged)" if flagged else text


def measure_family(family: SlateFamily | ContinuousFamily, seed_count: int) -> list[str]:
    module = slate_logs if isinstance(family, SlateFamily) else continuous_logs
    option_sets = SLATE_OPTIONS if module is slate_logs else CONTINUOUS_OPTIONS
    if getattr(family, "has_totals", False):
        option_sets = option_sets[:1]
    truth, rows = module.compute_true_value(family), []
    for seed in range(seed_count):
        log, targets = module.simulate_log(family, seed)
        rows.append([estimate(targets, log, **options) for options in option_sets])
    return [f"{truth:.3f}", *(format_results(column, truth) for column in zip(*rows, strict=True))]


def main(seed_count: int = 200) -> None:
    for header, families in [
        (["slates", "value", "default", "cascade", "position"], SLATE_FAMILIES),
        (["continuous", "value", "dr", "ips"], CONTINUOUS_FAMILIES),
    ]:
        rows = ([name, *measure_family(family, seed_count)] for name, family in families.items())
        print_table(header, (row + [""] * (len(header) - len(row)) for row in rows))
