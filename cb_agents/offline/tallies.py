"""What the estimators need to know about a log, as sums to which further chunks can be added."""

import operator
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from cb_agents.offline.confidence_sequences import Histogram
from cb_agents.offline.intervals import WeightMoments
from cb_core.arrays import FloatArray


class Additive:
    """A dataclass whose fields add up over the chunks of a log."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass
class MassSums(Additive):
    """Of the part of a policy that needs support. The arrays have a sum for each group."""

    weights: FloatArray
    totals: FloatArray  # the expected weights
    squared_weight_sum: float


@dataclass
class PolicySums(Additive):
    """Of one policy with importance weights w. The arrays have a sum for each group."""

    weights: FloatArray
    weighted_rewards: FloatArray
    direct: FloatArray  # the model's prediction of the policy's reward
    weighted_residuals: FloatArray
    shrunk_residuals: FloatArray  # with the weights of "dr-shrinkage"
    squared_weight_sum: float
    unavailable_mass: float  # on actions that the rows do not have
    mass: MassSums


class Tally(NamedTuple):
    """The sums for a policy, or for a policy and its baseline."""

    sizes: FloatArray  # of each group
    rewards: FloatArray
    policies: list[PolicySums]
    moments: WeightMoments  # of the policy's weights minus the baseline's
    outcomes: list[tuple[Histogram, FloatArray]]  # for a confidence sequence; also by group

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            self.sizes + other.sizes,
            self.rewards + other.rewards,
            list(map(operator.add, self.policies, other.policies)),
            self.moments.merge(other.moments),
            [
                (first[0].merge(second[0]), np.add(first[1], second[1]))
                for first, second in zip(self.outcomes, other.outcomes, strict=True)
            ],
        )
