"""Coverage and width of off-policy intervals, beside the Cressie-Read interval of vw-estimators.

Each family is a seeded simulation whose true value is known. Cressie-Read runs with its defaults,
and with the largest possible importance weight given, which can only narrow it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from estimators.bandits import cressieread
from scipy.special import expit, softmax

from benchmarks.measure import print_table
from cb_agents import LinUCB, Log, estimate, learn_policy
from cb_agents.offline import Estimate
from cb_agents.offline.progressive import replay_log
from cb_core.arrays import BoolArray, FloatArray

FEATURE_COUNT = 8
TRUTH_ROW_COUNT = 400_000
REGION_REWARD = 0.5  # of action 0, in the region where the logging policy withholds it


def select_no_rows(contexts: FloatArray) -> BoolArray:
    return np.zeros(len(contexts), bool)


class Family(NamedTuple):
    logger: str = "uniform"
    action_count: int = 10
    row_count: int = 5000
    base_rate: float = 0.05
    signal: float = 0.0  # the standard deviation of the rewards' logits
    select_region: Callable[[FloatArray], BoolArray] = select_no_rows
    region_propensity: float = 0.0
    is_target_constant: bool = True  # action 0; otherwise action 0 or 1, by the last feature


SUPPORTED_FAMILIES = {
    "uniform, 2 actions, rate 0.5": Family(action_count=2, row_count=1000, base_rate=0.5),
    "uniform, 10 actions, rate 0.05": Family(),
    "uniform, 10 actions, rate 0.3": Family(base_rate=0.3, is_target_constant=False),
    "uniform, 4 actions, predictable": Family(action_count=4, base_rate=0.5, signal=1.5),
    "ε-greedy, 4 actions": Family("ε-greedy", 4, base_rate=0.3, signal=0.5),
    "softmax, 4 actions": Family("softmax", 4, base_rate=0.3, signal=0.5),
    "softmax, 4 actions, rate 0.05": Family("softmax", 4, is_target_constant=False),
}
UNSUPPORTED_FAMILIES = {
    "never offered in 8%: one feature": Family(select_region=lambda x: x[:, 0] > 1.405),
    "propensity 0.001 in 5%": Family(
        select_region=lambda x: x[:, 0] > 1.645, region_propensity=0.001
    ),
    "never offered in 8%: a box": Family(select_region=lambda x: (x[:, :2] > 0.57).all(axis=1)),
    "never offered in 8%: a half-space": Family(select_region=lambda x: x.sum(axis=1) > 3.97),
    "never offered in 8%: a ball": Family(
        select_region=lambda x: (x[:, :3] ** 2).sum(axis=1) < 0.5
    ),
    "the same feature, contextual target": Family(
        select_region=lambda x: x[:, 0] > 1.405, is_target_constant=False
    ),
    "the same feature, softmax logger": Family("softmax", select_region=lambda x: x[:, 0] > 1.405),
    "the half-space, softmax logger": Family(
        "softmax", select_region=lambda x: x.sum(axis=1) > 3.97
    ),
    "the same feature, ε-greedy logger": Family(
        "ε-greedy", select_region=lambda x: x[:, 0] > 1.405
    ),
}


def compute_mean_rewards(family: Family, contexts: FloatArray) -> FloatArray:
    directions = np.random.default_rng(0).normal(size=(FEATURE_COUNT, family.action_count))
    logits = family.signal * contexts @ directions / FEATURE_COUNT**0.5
    means = expit(np.log(family.base_rate / (1 - family.base_rate)) + logits)
    means[family.select_region(contexts), 0] = REGION_REWARD
    return means


def compute_propensities(
    family: Family, contexts: FloatArray, rng: np.random.Generator
) -> FloatArray:
    count = family.action_count
    scores = contexts @ rng.normal(size=(FEATURE_COUNT, count)) / FEATURE_COUNT**0.5
    propensities = {
        "uniform": np.full(scores.shape, 1 / count),
        "softmax": softmax(0.7 * scores, axis=1),
        "ε-greedy": 0.2 / count + 0.8 * np.eye(count)[scores.argmax(axis=1)],
    }[family.logger]
    in_region = family.select_region(contexts)
    others = propensities[in_region, 1:]
    others *= (1 - family.region_propensity) / others.sum(axis=1, keepdims=True)
    propensities[in_region, 0], propensities[in_region, 1:] = family.region_propensity, others
    return propensities


def choose_targets(family: Family, contexts: FloatArray) -> np.ndarray:
    return (contexts[:, -1] > 0) * (not family.is_target_constant) * 1


def simulate_log(family: Family, seed: int) -> tuple[Log, float]:
    """Return a log, and the largest importance weight that its contexts allow."""
    rng = np.random.default_rng([seed, 1])
    contexts = rng.normal(size=(family.row_count, FEATURE_COUNT))
    propensities = compute_propensities(family, contexts, rng)
    actions = (propensities / rng.standard_exponential(propensities.shape)).argmax(axis=1)
    logged = np.arange(len(actions)), actions
    rewards = rng.random(len(actions)) < compute_mean_rewards(family, contexts)[logged]
    smallest = propensities[logged[0], choose_targets(family, contexts)].min()
    log = Log(contexts, actions, rewards, propensities[logged], family.action_count)
    return log, 1 / smallest if smallest else np.inf


def compute_true_value(family: Family) -> float:
    contexts = np.random.default_rng(0).normal(size=(TRUTH_ROW_COUNT, FEATURE_COUNT))
    targets = choose_targets(family, contexts)
    return compute_mean_rewards(family, contexts)[np.arange(len(targets)), targets].mean()


def compute_cressie_read(log: Log, targets: np.ndarray, max_weight: float) -> list[float]:
    interval = cressieread.Interval(wmax=max_weight)
    columns = log.probabilities, log.rewards, 1.0 * (log.actions == targets)
    for row in zip(*(column.tolist() for column in columns), strict=True):
        interval.add_example(*row)
    return interval.get()


def measure_family(family: Family, seed_count: int) -> list[str]:
    truth, bounds, flags = compute_true_value(family), [], []
    for seed in range(seed_count):
        log, max_weight = simulate_log(family, seed)
        targets = choose_targets(family, log.contexts)
        result = estimate(targets, log)
        peers = [compute_cressie_read(log, targets, weight) for weight in (np.inf, max_weight)]
        bounds.append([(result.low, result.high), *peers])
        flags.append(not result.reliable)
    lows, highs = np.transpose(bounds, (2, 1, 0))
    covers = (lows <= truth) & (truth <= highs)
    shares = np.mean(covers[0] | flags), np.mean(flags), *covers[1:].mean(axis=1)
    widths = (highs - lows).mean(axis=1)
    return [*(f"{share:.1%}" for share in shares), *(f"{r:.2f}" for r in widths[0] / widths[1:])]


Trial = tuple[Estimate, float]  # an estimate and the true value


def run_user_trial(
    rng: np.random.Generator, user_count: int = 100, skew: float = 0.0, per_user: bool = False
) -> Trial:
    """2,000 rows. Each user's rate for each of 2 actions is 0.1 or 0.5, so the lift is 0."""
    shares = np.arange(1, user_count + 1) ** -skew
    users = rng.choice(user_count, 2000, p=shares / shares.sum())
    actions = rng.integers(2, size=user_count)[users] if per_user else rng.integers(2, size=2000)
    rewards = rng.random(2000) < rng.choice([0.1, 0.5], (user_count, 2))[users, actions]
    log = Log([{"user_id": f"u{user}"} for user in users], actions, rewards, "uniform")
    return estimate(1, log, baseline=0), 0.0


def run_lognormal_trial(rng: np.random.Generator, sigma: float, is_lift: bool = False) -> Trial:
    rewards = rng.lognormal(0, sigma, 2000)
    log = Log(rng.normal(size=(2000, 1)), rng.integers(3, size=2000), rewards, "uniform")
    if is_lift:
        return estimate(1, log, baseline=0), 0.0
    return estimate(1, log), float(np.exp(sigma**2 / 2))


def run_subsampled_trial(rng: np.random.Generator) -> Trial:
    """Of 10,000 rows, those without a click are kept with probability 0.1."""
    actions = rng.integers(2, size=10_000)
    clicks = rng.random(10_000) < 0.05 + 0.05 * actions
    rows = clicks | (rng.random(10_000) < 0.1)
    log = Log(None, actions[rows], clicks[rows], "uniform", weights=np.where(clicks, 1, 10)[rows])
    return estimate(1, log), 0.1


def run_progressive_trial(rng: np.random.Generator) -> Trial:
    contexts, actions = rng.normal(size=(500, 1)), rng.integers(2, size=500)
    means = expit(contexts * [1, -1])
    log = Log(contexts, actions, rng.random(500) < means[np.arange(500), actions], "uniform")
    truth = (replay_log(LinUCB(2), log) * means).sum(axis=1).mean()
    return estimate(LinUCB(2), log, learn=True), truth


def run_learning_trial(rng: np.random.Generator) -> Trial:
    """Integer contexts, in which personalization gains about what the holdout can detect."""
    contexts, actions = rng.integers(4, size=2000), rng.integers(2, size=2000)
    means = np.array([[0.3, 0.45], [0.45, 0.3]] * 2)
    log = Log(contexts, actions, rng.random(2000) < means[contexts, actions], "uniform")
    policy, result, _ = learn_policy(log)
    return result, (policy.probabilities_batch(np.arange(4)) * means).sum(axis=1).mean()


TRIALS: dict[str, Callable[[np.random.Generator], Trial]] = {
    "100 users": run_user_trial,
    "25 users": partial(run_user_trial, user_count=25),
    "100 users with Zipf's activity": partial(run_user_trial, skew=1.0),
    "100 users, each with one action": partial(run_user_trial, per_user=True),
    "lognormal, σ = 1": partial(run_lognormal_trial, sigma=1.0),
    "lognormal, σ = 2": partial(run_lognormal_trial, sigma=2.0),
    "lognormal, σ = 2, lift": partial(run_lognormal_trial, sigma=2.0, is_lift=True),
    "subsampled": run_subsampled_trial,
    "learn=True": run_progressive_trial,
    "learn_policy": run_learning_trial,
}


def measure_trials(run_trial: Callable[[np.random.Generator], Trial], seed_count: int) -> list[str]:
    trials = [run_trial(np.random.default_rng([seed, 2])) for seed in range(seed_count)]
    covers = np.mean([result.low <= truth <= result.high for result, truth in trials])
    return [f"{covers:.1%}", f"{np.mean([not result.reliable for result, _ in trials]):.1%}"]


def main(seed_count: int = 200) -> None:
    rows = ([name, *measure_trials(run_trial, seed_count)] for name, run_trial in TRIALS.items())
    print_table(["log", "covers", "flagged"], rows)
    header = ["covers or is flagged", "flagged", "CR covers", "CR with wmax covers"]
    header += ["width ÷ CR", "width ÷ CR with wmax"]
    for title, families in ("supported", SUPPORTED_FAMILIES), ("unsupported", UNSUPPORTED_FAMILIES):
        rows = ([name, *measure_family(family, seed_count)] for name, family in families.items())
        print_table([title, *header], rows)
