"""Coverage and width of the off-policy intervals of slates and of continuous actions."""

from collections.abc import Iterable

import numpy as np

from benchmarks import continuous_logs, slate_logs
from benchmarks.continuous_logs import ContinuousFamily
from benchmarks.measure import print_table
from benchmarks.slate_logs import SlateFamily
from cb_agents import estimate
from cb_agents.offline import Estimate

SLATE_CASES = {  # each is a family and a weighting
    "position-based": (SlateFamily(), None),
    "position-based, softmax logging": (SlateFamily(logger="softmax"), None),
    "position-based, 30 items, rare clicks": (SlateFamily(item_count=30, base_logit=-4), None),
    "position-based, totals only": (SlateFamily(has_totals=True), None),
    "cascade": (SlateFamily("cascade"), None),
    "cascade, softmax logging": (SlateFamily("cascade", logger="softmax"), None),
    "cascade, hidden variation": (SlateFamily("cascade", hidden_spread=0.5), None),
    "cascade, 4 items": (SlateFamily("cascade", 4, 6000), None),
    "cascade, totals only": (SlateFamily("cascade", has_totals=True), None),
    "half of the clicks end the visit": (SlateFamily("mixed"), None),
    "cascade, with position weights": (SlateFamily("cascade"), "position"),
}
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


def format_results(results: Iterable[Estimate], truth: float) -> str:
    """Return the coverage, the mean half-width, and the share of flagged logs if there are any."""
    values, lows, highs = np.array([result[:3] for result in results]).T
    coverage, flagged = np.mean((lows <= truth) & (truth <= highs)), np.isnan(values).mean()
    text = f"{coverage:.1%}, ±{np.mean(highs - lows) / 2:.3f}"
    return f"{text} ({flagged:.1%} flagged)" if flagged else text


def measure_slates(family: SlateFamily, weighting: str | None, seed_count: int) -> list[str]:
    truth = slate_logs.compute_true_value(family)
    logs = (slate_logs.simulate_log(family, seed) for seed in range(seed_count))
    results = (estimate(targets, log, weighting=weighting) for log, targets in logs)
    return [f"{truth:.3f}", format_results(results, truth)]


def measure_continuous(family: ContinuousFamily, seed_count: int) -> list[str]:
    truth = continuous_logs.compute_true_value(family)
    logs = (continuous_logs.simulate_log(family, seed) for seed in range(seed_count))
    rows = [[estimate(targets, log, method) for method in ("dr", "ips")] for log, targets in logs]
    return [f"{truth:.3f}", *(format_results(column, truth) for column in zip(*rows, strict=True))]


def main(seed_count: int = 200) -> None:
    print_table(
        ["continuous actions", "value", "dr", "ips"],
        ([name, *measure_continuous(f, seed_count)] for name, f in CONTINUOUS_FAMILIES.items()),
    )
    print_table(
        ["slates", "value", "dr"],
        ([name, *measure_slates(*case, seed_count)] for name, case in SLATE_CASES.items()),
    )
