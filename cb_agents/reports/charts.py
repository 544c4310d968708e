"""The geometry of the inline SVG charts that `templates/charts.html` draws."""

import math
from collections.abc import Iterable
from typing import NamedTuple

MARGIN = 0.04  # of the range, on each side of an axis


class Axis(NamedTuple):
    low: float
    high: float

    def get_position(self, value: float) -> float:
        """Return the position of `value` in percent, clipped to the axis."""
        share = (value - self.low) / (self.high - self.low)
        return round(100 * min(max(share, 0), 1), 2)


def create_axis(values: Iterable[float], margin: float = MARGIN) -> Axis:
    """Return an axis that contains the finite ones among `values`."""
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    padding = margin * (high - low) if high > low else abs(high) or 1.0
    return Axis(low - padding, high + padding)
