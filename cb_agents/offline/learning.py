"""Learning a policy from a log."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.logs.digests import Digests, mix_bits
from cb_agents.logs.folds import assign_folds, can_split_by_cluster
from cb_agents.logs.log import Log
from cb_agents.offline.estimators import LOGGING_POLICY, Comparison, PolicyEvaluator, check_log
from cb_agents.offline.intervals import Z_SCORE
from cb_agents.offline.learned_policies import LearnedPolicy
from cb_agents.offline.learners import (
    PESSIMISM,
    FittedLearner,
    Learner,
    TrainingSet,
    compute_pessimistic_values,
    list_default_learners,
)
from cb_agents.offline.result import Estimate, join_notes, validate_reward_range
from cb_agents.offline.target_policies import AnyPolicy, adapt_policy
from cb_agents.policies.base import PolicyClass, adapt_policy_class
from cb_core.arrays import BoolArray, IntArray
from cb_core.progress import show_progress
from cb_core.validation import format_value, validate_integer, validate_number_in_range

SPLIT_SEED_OFFSET = 1  # keeps the holdout split independent of the cross-fitting folds
MAX_SELECTION_ROWS = 45_000  # on which the default learner is selected
SELECTION_FOLD_COUNT = 3
MIN_VALIDATION_ROWS = 6000  # folds are validated until they have this many rows
SELECTION_TOLERANCE = 0.5  # standard errors by which a simpler learner may trail the best one
CONSTANT_CHECK_ROWS = 5000  # on which a policy is checked for taking one action only
FALLBACK_NOTE = "the class's best policy was not shown to beat the best constant action"
INFERIOR_NOTE = "the logging policy earns more than this policy; keep it"


class LearnedResult(NamedTuple):
    """What `learn_policy` returns."""

    policy: LearnedPolicy
    estimate: Estimate  # on the holdout rows
    policies: PolicyClass | None  # None if the policy is greedy on a reward model


def learn_policy(
    log: Log,
    policies: PolicyClass | str | None = None,
    holdout: float = 0.5,
    method: str = "dr",
    seed: int = 0,
) -> LearnedResult:
    """Fit a policy on a random part of a log, and evaluate it on the rest.

    The best constant action is returned unless the holdout rows show that the fitted policy is
    better. A class that you built is exempt, since it may not contain that action.

    Args:
        log: the past decisions.
        policies: a policy class over `log.contexts`, or the name of a built-in one; its oracle
            receives doubly robust rewards. By default, a pessimistic cross-validated estimate
            selects among rules, linear policies, a forest and the greedy policy of a regression.
        holdout: the share of the rows that is kept for the estimate. A cluster is not split.
        method: the estimator of the holdout estimate.
        seed: determines the split.

    Returns:
        The policy, its holdout estimate and its class.

    >>> log = Log([0, 0, 1, 1] * 50, [0, 1] * 100, [1, 0, 0, 1] * 50, [0.5] * 200, n_actions=2)
    >>> learn_policy(log).policy
    actions [0 1] by context
    """
    search = PolicySearch(log, policies, holdout, method, seed)
    policy, policy_class = search.select_policy()
    result = search.compare(policy)
    notes = [result.note]
    if isinstance(policies, str) and search.personalized and policy is not search.personalized[0]:
        notes.append(FALLBACK_NOTE)
    if search.compare(policy, LOGGING_POLICY).high < 0:
        notes.append(INFERIOR_NOTE)
    return LearnedResult(policy, result._replace(note=join_notes(notes)), policy_class)


class PolicySearch:
    """Fits a constant and a personalized policy, and compares them on held-out rows.

    Args:
        log, policies, holdout, method, seed: as in `learn_policy`.
        anytime, reward_range, is_streamed: as in `PolicyEvaluator`.

    Attributes:
        constants: the contenders for the best policy that ignores the context.
        personalized: None if no learner found a use for the contexts.
    """

    def __init__(
        self,
        log: Log,
        policies: PolicyClass | str | None = None,
        holdout: float = 0.5,
        method: str = "dr",
        seed: int = 0,
        anytime: bool = False,
        reward_range: ArrayLike | None = None,
        is_streamed: bool = False,
    ) -> None:
        check_log(log, method)
        if log.candidates is not None and policies is not None:
            raise ValueError(
                f"policies must be None for a log with candidates, not {format_value(policies)}"
            )
        if log.probabilities is None:
            log = log.copy_with_estimated_probabilities()
        self._seed = validate_integer("seed", seed) + SPLIT_SEED_OFFSET
        training_log, self.holdout_log = self._split_log(log, holdout)
        self.holdout_count = len(self.holdout_log)
        self.training = TrainingSet(training_log)
        self._is_exempt = not (policies is None or isinstance(policies, str))
        self.personalized = self._fit_personalized(policies)
        self.constants = self._fit_constants()
        if np.ptp(log.rewards) > 0 and not is_streamed:  # the holdout's range may be narrower
            reward_range = validate_reward_range(reward_range, log.rewards, anytime)
        self.evaluator = PolicyEvaluator(
            self.holdout_log, method, None, anytime, reward_range, is_streamed
        )
        self._comparisons: dict[tuple[int, int], Comparison] = {}  # by the policies' addresses

    def _split_log(self, log: Log, holdout: float) -> tuple[Log, Log]:
        """Return the shuffled training rows and the holdout rows."""
        count = round(validate_number_in_range("holdout", holdout, 0, 1) * len(log))
        order, is_held_out = log.compute_shuffled_order(self._seed), np.arange(len(log)) < count
        self._max_holdout_key = None
        if log.clusters is not None and can_split_by_cluster(log.clusters) and count:
            keys = self._hash_clusters(log)
            self._max_holdout_key = min(np.sort(keys)[count - 1], np.unique(keys)[-3])
            is_held_out = self._find_holdout_rows(log)[order]
        if not 0 < count < len(log) - 1:
            raise ValueError(
                f"holdout={holdout} of {len(log):,} rows must leave at least 1 row for the "
                "estimate and 2 for training"
            )
        return log[order[~is_held_out]], log[order[is_held_out]]

    def _hash_clusters(self, log: Log) -> Digests:
        assert log.clusters is not None
        return mix_bits(log.clusters ^ mix_bits(np.array([self._seed])))

    def _find_holdout_rows(self, log: Log) -> BoolArray:
        if self._max_holdout_key is None or log.clusters is None:
            return np.ones(len(log), bool)
        return self._hash_clusters(log) <= self._max_holdout_key

    def _fit_personalized(self, policies: PolicyClass | str | None) -> FittedLearner | None:
        log = self.training.log
        if isinstance(policies, str):
            return self.training.fit_named_class(policies) if policies != "constant" else None
        if policies is not None:
            policies = adapt_policy_class("policies", policies)
            if policies.n_actions != log.n_actions:
                raise ValueError(
                    f"policies has {policies.n_actions} actions, but the log has {log.n_actions}"
                )
            return self.training.fit_class(policies)
        for learner in _rank_learners(
            list_default_learners(log), log[:MAX_SELECTION_ROWS], self.training.has_bins
        ):
            fitted = learner(self.training)
            if log.candidates is not None or np.ptp(
                choose_actions(fitted.policy, log[:CONSTANT_CHECK_ROWS])
            ):
                return fitted
        return None

    def _fit_constants(self) -> list[FittedLearner]:
        """Return the best constant on the training rows and, if it differs, on the holdout rows."""
        constants, log = [self.training.fit_constant()], self.holdout_log
        if (values := constants[0].policy.action_values) is not None:
            model = self.training.model
            holdout_values = compute_pessimistic_values(
                log, lambda rows: model.predict_log(log[rows])
            )
            if holdout_values.argmax() != values.argmax():
                constants.append(self.training.fit_constant(int(holdout_values.argmax())))
        return constants

    def _get_comparison(self, policy: AnyPolicy, baseline: AnyPolicy | None) -> Comparison:
        if (key := (id(policy), id(baseline))) not in self._comparisons:
            self._comparisons[key] = self.evaluator.start_comparison(policy, baseline)
        return self._comparisons[key]

    def compare(self, policy: AnyPolicy, baseline: AnyPolicy | None = None) -> Estimate:
        """Return the holdout estimate of `policy`, minus that of `baseline` if there is one."""
        return self.evaluator.finish_comparison(self._get_comparison(policy, baseline))

    def start_comparisons(self, baselines: Sequence[AnyPolicy]) -> None:
        """Prepare for `add_rows` every comparison that may be needed, also with `baselines`."""
        fitted = self.constants + ([self.personalized] if self.personalized else [])
        policies = [entry.policy for entry in fitted]
        for index, policy in enumerate(policies):
            for baseline in None, LOGGING_POLICY, *baselines, *policies[:index]:
                self._get_comparison(policy, baseline)

    def add_rows(self, log: Log) -> None:
        """Add rows that are not in the sample to the holdout, except for training clusters."""
        if (is_held_out := self._find_holdout_rows(log)).any():
            self.holdout_count += int(is_held_out.sum())
            self.evaluator.add_rows(list(self._comparisons.values()), log[is_held_out])

    def select_constant(self) -> FittedLearner:
        """Return the training rows' best constant, unless the holdout shows a better one."""
        first, last = self.constants[0], self.constants[-1]
        if first is last:
            return first
        lift = self.compare(last.policy, first.policy)
        return last if is_positive_among(lift, self.holdout_log.n_actions - 1) else first

    def select_policy(self) -> FittedLearner:
        """Return the personalized policy if the holdout shows it to be better than the constant.

        If the constant is unsupported or below the logging policy, the higher lower bound decides.
        """
        constant = self.select_constant()
        if self.personalized is None:
            return constant
        policy = self.personalized.policy
        if self._is_exempt or self.compare(policy, constant.policy).low > 0:
            return self.personalized
        constant_lift = self.compare(constant.policy, LOGGING_POLICY)
        if constant_lift.reliable and constant_lift.high >= 0:
            return constant
        is_better = self.compare(policy, LOGGING_POLICY).low > constant_lift.low
        return self.personalized if is_better else constant


def is_positive_among(lift: Estimate, count: int) -> bool:
    """Return whether the best of `count` lifts is above 0, with the Bonferroni correction."""
    quantile = NormalDist().inv_cdf(1 - NormalDist().cdf(-Z_SCORE) / max(count, 1))
    return lift.value > quantile / Z_SCORE * (lift.value - lift.low)


def choose_actions(policy: LearnedPolicy, log: Log) -> IntArray:
    """Return the policy's most probable action in each row."""
    target = adapt_policy("policy", policy, log)
    return np.concatenate([target(log[chunk]).argmax(axis=1) for chunk in log.iterate_chunks()])


def _rank_learners(learners: list[Learner], sample: Log, has_bins: bool) -> list[Learner]:
    """Order learners by a pessimistic cross-validated estimate, favoring the earlier ones."""
    folds = assign_folds(sample.clusters, len(sample), SELECTION_FOLD_COUNT)
    if len(learners) == 1 or len(np.unique(folds)) < SELECTION_FOLD_COUNT:
        return learners
    choices = np.zeros((len(learners), len(sample)), np.int64)
    ends = np.bincount(folds).cumsum()
    fold_count = min(int(ends.searchsorted(MIN_VALIDATION_ROWS)) + 1, SELECTION_FOLD_COUNT)
    with show_progress(fold_count * len(learners), "fits") as report_progress:
        for fold in range(fold_count):
            training, validation = (
                TrainingSet(sample[folds != fold], has_bins),
                sample[folds == fold],
            )
            for actions, learner in zip(choices, learners, strict=True):
                actions[folds == fold] = choose_actions(learner(training).policy, validation)
                report_progress(1)
    is_validated = folds < fold_count
    evaluator = PolicyEvaluator(sample[is_validated])
    targets = [np.array(sample.labels, object)[actions[is_validated]] for actions in choices]
    results = list(map(evaluator.evaluate, targets))
    errors = np.array([(result.value - result.low) / Z_SCORE for result in results])
    scores = np.array([result.value for result in results]) - PESSIMISM * errors
    # Without support, only the lower bound is known.
    scores = np.where(np.isnan(scores), [result.low for result in results], scores)
    tolerance = SELECTION_TOLERANCE * np.nan_to_num(errors[scores.argmax()])
    order = np.argsort(-np.minimum(scores, scores.max() - tolerance), kind="stable")
    return [learners[index] for index in order]
