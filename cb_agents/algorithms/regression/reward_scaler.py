"""The affine map from rewards to the unit scale on which models and exploration rules work."""

from cb_agents.backend import State, kernel, stored, variable
from cb_agents.interface.feedback import RewardRange

TAIL_FACTOR = 2.0  # the span is at most this many size-biased means, whatever the extreme rewards
ZERO_MARGIN = 0.25  # a positive minimum within this fraction of the range is extended to 0
ROUNDING_TOLERANCE = 1e-7  # rewards with a smaller relative range count as equal
REVISION_GROWTH = 1.5  # without a new extreme, the map is revised when the count has grown by this


class RewardScaler(State):
    """Maps a reward r to (r - `origin`) / `span`, which is 0 at the lowest and 1 at the highest.

    A heavy tail would squeeze all other rewards together, so it is left outside [0, 1]. Rewards
    with two values never count as heavy-tailed, however rare one of them is.

    Args:
        fixed_range: if given, the rewards that always map to 0 and 1.
        keeps_zero: whether 0 must map to 0, as a model without an intercept requires.
    """

    origin: float = stored("origin")
    span: float = stored("span")
    count: float = stored("count")
    mean: float = stored("mean")
    squared_deviation_sum: float = stored("squared_deviation_sum")
    minimum: float = stored("minimum")
    maximum: float = stored("maximum")
    next_revision_count: float = stored("next_revision_count")
    # The last change of the map took each scaled reward y to slope·y + offset.
    slope: float = variable()
    offset: float = variable()

    def __init__(self, fixed_range: RewardRange | None, keeps_zero: bool) -> None:
        self.is_adaptive, self.keeps_zero = fixed_range is None, keeps_zero
        low, high = fixed_range or (0.0, 1.0)
        self.origin, self.span = low, high - low
        self.slope, self.offset = 1.0, 0.0
        self.count = self.mean = self.squared_deviation_sum = 0.0
        self.minimum = self.maximum = self.next_revision_count = 0.0

    @kernel
    def scale_reward(self, reward: float) -> float:
        return (reward - self.origin) / self.span

    @kernel
    def add_reward(self, reward: float) -> bool:
        """Update the statistics and the map. Return whether the model must be rescaled."""
        if not self.is_adaptive:
            return False
        if self.count == 0:
            self.minimum = self.maximum = reward
        if reward != 0 and (self.count == 0 or self.minimum == self.maximum == 0):
            self.span = abs(reward)  # the rewards so far were all 0, which has no unit
        is_first, was_constant = self.count == 0, self.minimum == self.maximum
        previous_minimum = self.minimum
        self.count += 1
        deviation = reward - self.mean
        self.mean += deviation / self.count
        self.squared_deviation_sum += deviation * (reward - self.mean)
        if self.minimum <= reward <= self.maximum and self.count < self.next_revision_count:
            return False
        low = self.minimum = min(self.minimum, reward)
        high = self.maximum = max(self.maximum, reward)
        self.next_revision_count = REVISION_GROWTH * self.count
        if low < self.mean < high:
            variance = self.squared_deviation_sum / self.count
            below, above = self.mean - low, high - self.mean
            high = min(high, self.minimum + TAIL_FACTOR * (below + variance / below))
            low = max(low, self.maximum - TAIL_FACTOR * (above + variance / above))
        if high - low <= ROUNDING_TOLERANCE * abs(high) or 0 < low < ZERO_MARGIN * (high - low):
            low, high = min(low, 0.0), max(high, 0.0)
        origin, span = 0.0 if self.keeps_zero else low, high - low
        if span == 0 or (origin == self.origin and span == self.span):
            return False
        self.slope, self.offset = self.span / span, (self.origin - origin) / span
        previous_value = self.scale_reward(previous_minimum)
        self.origin, self.span = origin, span
        # If no learned reward has a new scaled value, rescaling would only distort the prior.
        keeps_values = was_constant and self.scale_reward(previous_minimum) == previous_value
        return not (is_first or keeps_values)
