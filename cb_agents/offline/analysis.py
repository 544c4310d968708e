"""The analysis behind `cbgym estimate`: standard policies, a learned one, and its explanation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cb_agents.logs.log import Log
from cb_agents.logs.streams import LogStream
from cb_agents.offline import insights
from cb_agents.offline.estimators import LOGGING_POLICY, Comparison, PolicyEvaluator, check_log
from cb_agents.offline.findings import LOGGING_POLICY_NAME, Findings, PolicyResult
from cb_agents.offline.learned_policies import LearnedPolicy
from cb_agents.offline.learning import PolicySearch, choose_actions
from cb_agents.offline.result import Estimate
from cb_agents.offline.target_policies import AnyPolicy, BatchPolicy
from cb_core.arrays import FloatArray
from cb_core.progress import show_progress

MAX_CONSTANT_POLICIES = 30
MIN_LEARNING_ROWS = 20
SEGMENTED_COLUMN_COUNT, MAX_TRIED_COLUMNS = 3, 30
MAX_SEGMENT_SHARE = 0.98  # a column that is almost constant gives no segments
LEARNED_POLICY_NAME = "the learned policy"
CONTEXT_FREE_NAME = "the best ranking that ignores the context"


class AnalysisOptions(NamedTuple):
    """As in `estimate` and `learn_policy`. `target` names the log's column of another policy."""

    method: str = "dr"
    baseline: str = LOGGING_POLICY
    anytime: bool = False
    reward_range: Sequence[float] | None = None
    policies: str | None = None
    target: str | None = None


def analyze_log(
    stream: LogStream, options: AnalysisOptions
) -> tuple[Findings, LearnedPolicy | None]:
    """Return the findings, and the learned policy unless the logging policy is shown to beat it."""
    method, baseline, anytime, reward_range = options[:4]
    check_log(stream.sample, method)
    if stream.sample.probabilities is None:
        stream = stream._replace(sample=stream.sample.copy_with_estimated_probabilities())
    log, is_streamed = stream.sample, stream.row_count > len(stream.sample)
    evaluator = PolicyEvaluator(log, method, None, anytime, reward_range, is_streamed)
    evaluator.start_comparison(LOGGING_POLICY, baseline)  # a wrong baseline fails before learning
    search = None
    if len(log) >= MIN_LEARNING_ROWS:
        search = PolicySearch(
            log,
            options.policies,
            method=method,
            anytime=anytime,
            reward_range=reward_range,
            is_streamed=is_streamed,
        )
        if is_streamed:
            search.start_comparisons([baseline])
    constants = _list_constant_policies(log, search)
    policies = {
        LOGGING_POLICY_NAME: LOGGING_POLICY,
        **_list_other_policies(log, options),
        **constants,
    }
    results = _evaluate_policies(policies, baseline, evaluator, search, stream)
    baseline_name = LOGGING_POLICY_NAME if baseline == LOGGING_POLICY else f"always {baseline}"
    findings = Findings(log.summary, stream.row_count, method, baseline_name, results)
    findings.constant_names, findings.left_out_columns = list(constants), log.left_out_columns
    if constants and len(np.unique(log.actions)) > len(constants):
        findings.notes.append(
            f"Only {len(constants)} of the {log.n_actions:,} actions are listed: the most "
            "frequent and the best."
        )
    if is_streamed:
        findings.notes.append(
            f"The estimates use every row. Models, the search for gaps in the support, and the "
            f"segments use a random sample of {len(log):,} rows."
        )
    if search is None:
        return findings, None
    policy = _add_learned_policy(findings, search, baseline)
    is_inferior = search.compare(search.select_policy().policy, LOGGING_POLICY).high < 0
    return findings, None if is_inferior else policy


def _evaluate_policies(
    policies: dict[str, AnyPolicy],
    baseline: str,
    evaluator: PolicyEvaluator,
    search: PolicySearch | None,
    stream: LogStream,
) -> dict[str, PolicyResult]:
    """Evaluate `policies` on every row, and give the rows outside the sample to `search` too."""
    estimates: list[Estimate] = []
    pending: list[Comparison] = []
    with show_progress(len(policies), "policies") as report_progress:
        for policy in policies.values():
            pending += [evaluator.start_comparison(policy, other) for other in (None, baseline)]
            if stream.row_count == len(stream.sample):  # sums for each row are too large to keep
                estimates += map(evaluator.finish_comparison, pending)
                pending.clear()
            report_progress(1)
    for chunk in stream.iterate_remaining():
        evaluator.add_rows(pending, chunk)
        if search is not None:
            search.add_rows(chunk)
    estimates += map(evaluator.finish_comparison, pending)
    return dict(zip(policies, map(PolicyResult, estimates[::2], estimates[1::2]), strict=True))


def _list_constant_policies(log: Log, search: PolicySearch | None) -> dict[str, AnyPolicy]:
    """Return the most frequent actions, and those that learning found best."""
    if log.candidates is not None:
        return {}
    counts = np.bincount(log.actions, minlength=log.n_actions)
    actions = set(np.argsort(-counts, kind="stable")[:MAX_CONSTANT_POLICIES].tolist())
    actions |= {_get_action(entry.policy) for entry in search.constants} if search else set()
    labels = [log.labels[action] for action in sorted(actions) if counts[action]]
    return {f"always {label}": {label: 1.0} for label in labels}


def _get_action(constant: LearnedPolicy) -> int:
    """Return the action of a constant policy, which reads no context."""
    return int(constant(None))


def _list_other_policies(log: Log, options: AnalysisOptions) -> dict[str, AnyPolicy]:
    def choose_uniformly(rows: Log) -> FloatArray:
        is_available = rows.get_availability(slice(None))
        return is_available / is_available.sum(axis=1, keepdims=True)

    def choose_targets(rows: Log) -> FloatArray:
        targets = rows.unused_columns[options.target].to_numpy()
        return 1.0 * (targets[:, None] == np.arange(rows.n_actions))

    if log.candidates is not None:
        return {"uniform": BatchPolicy(choose_uniformly)}
    return (
        {f"target column {options.target}": BatchPolicy(choose_targets)} if options.target else {}
    )


def _rank_estimate(estimate: Estimate) -> tuple[bool, float]:
    """Return a sort key: about one standard error below the estimate, if there is one."""
    return estimate.reliable, estimate.low + (estimate.value if estimate.reliable else 0)


def _add_learned_policy(findings: Findings, search: PolicySearch, baseline: str) -> LearnedPolicy:
    policy, constant = search.select_policy().policy, search.select_constant().policy
    result = PolicyResult(search.compare(policy), search.compare(policy, baseline))
    findings.holdout_count, findings.is_personalized = search.holdout_count, policy is not constant
    if search.personalized is not None:
        findings.personalization = search.compare(search.personalized.policy, constant)
    log, findings.best_constant_name = search.evaluator.shuffled_log, CONTEXT_FREE_NAME
    if log.candidates is None:
        findings.best_constant_name = name = f"always {log.labels[_get_action(constant)]}"
        if not findings.is_personalized:  # all rows select and evaluate a constant better
            if not result.lift.low > 0:
                name = max(
                    findings.constant_names, key=lambda n: _rank_estimate(findings.results[n].value)
                )
                policy = search.training.fit_constant(
                    log.labels.index(name.removeprefix("always "))
                ).policy
                findings.best_constant_name, findings.selection_count = name, log.n_actions
            result = findings.results[name]
    findings.results[LEARNED_POLICY_NAME] = result
    findings.learned_name, findings.description = LEARNED_POLICY_NAME, repr(policy)
    choices = insights.name_choices(log, choose_actions(policy, log))
    if choices is not None and findings.is_personalized:
        findings.rules, findings.rule_agreement = insights.extract_rules(policy, log, choices)
    findings.importances = insights.measure_importances(
        policy, search.training.create_greedy_policy(), log
    )
    columns, policies = (
        insights.list_columns(log.raw_contexts),
        (policy, baseline) if result.lift.reliable else None,
    )
    names = [entry.name for entry in findings.importances if entry.name != log.cluster_name]
    for name in names[:MAX_TRIED_COLUMNS]:
        if len(findings.segments) < SEGMENTED_COLUMN_COUNT:
            segments = insights.create_segments(columns[name], choices, search.evaluator, policies)
            if max(segment.share for segment in segments) < MAX_SEGMENT_SHARE:
                findings.segments[str(name)] = segments
    return policy
