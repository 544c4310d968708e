"""Detection of two kinds of change: rewards that fall, and an abandoned action that improves."""

import math

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored
from cb_agents.backend.arithmetic import compute_max
from cb_core.arrays import BoolArray, FloatArray, IntArray

AVERAGING_WINDOW = 1000  # rounds

# Page's cumulative sums, in standard deviations of the residual. With normal residuals, a false
# alarm takes about exp(2·CUSUM_SLACK·CUSUM_THRESHOLD) rounds.
CUSUM_SLACK, CUSUM_THRESHOLD, MAX_RESIDUAL = 0.25, 40.0, 2.0
MIN_RESIDUAL_SCALE = 0.1  # smaller residuals do not indicate a change, however persistent
WARMUP_ROUNDS = 250.0  # in which a new model's optimism is not a change
RUN_FACTOR = 2.5  # exceeds the largest step of the sum
RUN_DECAY = 0.01  # a round, of the length of the longest run

PROBE_RATE, PROBE_ONSET_ROUNDS = 2.0, 2000  # all actions share about PROBE_RATE/√t of the rounds
MAX_PROBE_PROBABILITY = 0.7  # of all probes together
HEADROOM_FACTOR = 4.0  # probes become rarer within 1/HEADROOM_FACTOR of the highest reward
IMPROVEMENT_FACTOR = 1.25  # the alternative hypothesis, relative to the best predicted mean
MIN_MEAN_RATIO = 0.1  # of the null hypothesis to the alternative; bounds the evidence of one round
MAX_LIKELIHOOD_RATIO = 1e4


class DropDetector(State):
    """A one-sided CUSUM test for rewards that stay below the model's predictions.

    A timeout or a batch job delivers the failures of stationary data in runs. So the threshold is
    above what the longest recent run of low rewards could reach, and there is no alarm until a
    first run has ended.
    """

    round_count: float = stored("round_count")
    warmup_end: float = stored("warmup_end")
    mean_reward: float = stored("mean_reward")
    residual_variance: float = stored("residual_variance")
    cumulative_sum: float = stored("cumulative_sum")
    run_length: float = stored("run_length")  # of consecutive rewards below the mean
    max_run_length: float = stored("max_run_length")

    def __init__(self) -> None:
        self.round_count = self.mean_reward = self.residual_variance = 0.0
        self.cumulative_sum = self.run_length = self.max_run_length = 0.0
        self.warmup_end = WARMUP_ROUNDS

    @kernel
    def add_reward(self, reward: float, prediction: float) -> bool:
        """Return whether the rewards have dropped."""
        if reward < self.mean_reward:
            self.run_length += 1
        else:
            faded_length = max(self.max_run_length - RUN_DECAY, min(self.max_run_length, 1.0))
            self.max_run_length, self.run_length = max(faded_length, self.run_length), 0.0
        self.round_count += 1
        self.mean_reward += (reward - self.mean_reward) / self.round_count
        rate, residual = 1 / min(self.round_count, AVERAGING_WINDOW), reward - prediction
        self.residual_variance += rate * (residual * residual - self.residual_variance)
        if self.round_count <= self.warmup_end or self.max_run_length == 0:
            return False
        score = residual / max(math.sqrt(self.residual_variance), MIN_RESIDUAL_SCALE)
        score = min(max(score, -MAX_RESIDUAL), MAX_RESIDUAL)
        self.cumulative_sum = max(self.cumulative_sum - score - CUSUM_SLACK, 0.0)
        if self.cumulative_sum < max(CUSUM_THRESHOLD, RUN_FACTOR * self.max_run_length):
            return False
        self.warmup_end, self.cumulative_sum = self.round_count + WARMUP_ROUNDS, 0.0
        return True


class ActionProber(State):
    """Keeps playing the actions that the exploration rule has abandoned, at a rate of order 1/√t.

    That rate is multiplied by the likelihood ratio that the action has become the best. A success
    counts by *which* action earned it, given their probabilities, so it is no more evidence for
    arriving before the failures.
    """

    round_count: float = stored("round_count")
    rule_shares: FloatArray = stored("rule_shares")  # the rule's mean probability of each action
    likelihood_ratios: FloatArray = stored("likelihood_ratios")
    is_played: BoolArray = stored("is_played")
    last_rewards: FloatArray = stored("last_rewards")  # by action
    has_varied: bool = stored("has_varied")  # whether any action has had two different rewards

    def __init__(self, action_count: int) -> None:
        self.round_count, self.has_varied = 0.0, False
        self.rule_shares = np.full(action_count, 1 / action_count)
        self.likelihood_ratios = np.ones(action_count)
        self.last_rewards = np.zeros(action_count)
        self.is_played = np.zeros(action_count, np.bool_)

    @noinline_kernel
    def add_probes(self, actions: IntArray, best_mean: float, probabilities: FloatArray) -> None:
        """Mix the probes into the rule's `probabilities`, which are indexed by action."""
        count = self.round_count
        rate = PROBE_RATE * math.sqrt(count) / (count + PROBE_ONSET_ROUNDS) / len(probabilities)
        if self.has_varied:  # only then is the highest reward so far likely to be the maximum
            rate *= min(max(HEADROOM_FACTOR * (1 - best_mean), 0.0), 1.0)
        total = 0.0
        for action in actions:
            total += self.compute_probe_probability(action, rate)
        scale = MAX_PROBE_PROBABILITY / max(total, MAX_PROBE_PROBABILITY)
        for action in actions:
            probabilities[action] *= 1 - scale * total
            probabilities[action] += scale * self.compute_probe_probability(action, rate)

    @kernel
    def compute_probe_probability(self, action: int, rate: float) -> float:
        target = min(rate * self.likelihood_ratios[action], MAX_PROBE_PROBABILITY)
        return max(target - self.rule_shares[action], 0.0)

    @kernel
    def add_round(
        self, actions: IntArray, probabilities: FloatArray, played: int, reward: float
    ) -> None:
        """Record a round, with the probabilities as the exploration rule gave them."""
        self.round_count += 1
        self.has_varied |= self.is_played[played] and reward != self.last_rewards[played]
        self.is_played[played], self.last_rewards[played] = True, reward
        for action in actions:
            self.rule_shares[action] += (
                probabilities[action] - self.rule_shares[action]
            ) / AVERAGING_WINDOW

    @noinline_kernel
    def add_evidence(
        self,
        actions: IntArray,
        means: FloatArray,
        probabilities: FloatArray,
        played: int,
        reward: float,
        importance: float,
    ) -> None:
        """Update the likelihood ratios.

        Args:
            means: of each of `actions`.
            probabilities: by action, including the probes.
            importance: below 1 if another policy played `played` more often than they say.
        """
        success, value = min(max(reward, 0.0), 1.0), 0.0
        improved_mean = min(IMPROVEMENT_FACTOR * compute_max(means), 1.0)
        for i in range(len(actions)):
            value += probabilities[actions[i]] * max(means[i], MIN_MEAN_RATIO * improved_mean)
        for i in range(len(actions) if success > 0 and improved_mean > 0 else 0):
            action, mean = (
                actions[i],
                min(max(means[i], MIN_MEAN_RATIO * improved_mean), improved_mean),
            )
            evidence = -math.log1p(probabilities[action] * (improved_mean - mean) / value)
            if action == played:
                evidence += importance * math.log(improved_mean / mean)
            ratio = self.likelihood_ratios[action] * math.exp(success * evidence)
            self.likelihood_ratios[action] = min(max(ratio, 1.0), MAX_LIKELIHOOD_RATIO)
