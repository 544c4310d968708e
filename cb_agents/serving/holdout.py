"""The holdout group: who is in it, and the agent's lift over it.

Subjects are hashed into buckets. The buckets are independent although one subject's decisions are
not, so their totals give the variance (Deng, Knoblich and Lu, 2018, "Applying the Delta Method in
Metric Analytics"). The interval is the asymptotic confidence sequence of Waudby-Smith, Arbour,
Sinha, Kennedy and Ramdas (2024), "Time-uniform central limit theory and asymptotic confidence
sequences".
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from cb_core.arrays import FloatArray

BUCKET_COUNT = 1024
ERROR_PROBABILITY = 0.05  # that the interval excludes the true lift at any reading
MIN_BUCKET_COUNT = 30  # in each group, for the normal approximation
MIXTURE_PRECISION = 100  # the interval is tightest at about 8 times as many decisions in a group


class Lift(NamedTuple):
    """The mean rewards of the two groups, and the interval of their difference."""

    agent_mean: float
    holdout_mean: float
    low: float
    high: float

    @property
    def value(self) -> float:
        return self.agent_mean - self.holdout_mean


def assign_group(service_name: str, unit_id: str, holdout: float) -> tuple[bool, int]:
    """Return whether a subject or event is in the holdout group, and its bucket."""
    digest = hashlib.blake2b(f"{service_name}\0{unit_id}".encode(), digest_size=8).digest()
    fraction, bucket = divmod(int.from_bytes(digest), BUCKET_COUNT)
    return fraction < holdout * (2**64 // BUCKET_COUNT), bucket


def estimate_lift(agent_totals: FloatArray, holdout_totals: FloatArray) -> Lift | None:
    """Return the lift, or None while a group is empty. Its bounds are infinite on little data.

    Args:
        agent_totals, holdout_totals: a row for each bucket, with its decisions and reward sum.
    """
    if not (len(agent_totals) and len(holdout_totals)):
        return None
    groups = agent_totals, holdout_totals
    counts = np.array([totals[:, 0].sum() for totals in groups])
    means = np.array([totals[:, 1].sum() for totals in groups]) / counts
    radius = math.inf
    if min(map(len, groups)) >= MIN_BUCKET_COUNT:
        variances = np.array(list(map(_estimate_decision_variance, groups)))
        # A group that has yet to see a rare reward would understate its own variance.
        variances = np.maximum(variances, variances @ counts / counts.sum())
        time = counts.min() / MIXTURE_PRECISION
        boundary = math.sqrt((1 + 1 / time) * math.log((time + 1) / ERROR_PROBABILITY**2))
        radius = boundary * math.sqrt((variances / counts).sum()) or math.inf
    agent_mean, holdout_mean = means.tolist()
    difference = agent_mean - holdout_mean
    return Lift(agent_mean, holdout_mean, difference - radius, difference + radius)


def _estimate_decision_variance(totals: FloatArray) -> float:
    """Return the variance of a group's mean reward, times its number of decisions."""
    counts, sums = totals.T
    shares = counts / counts.sum()
    residuals = sums - shares * sums.sum()
    return float((residuals**2 / (1 - shares) ** 2).sum() / counts.sum())  # as the jackknife
