"""What `cbgym estimate` finds in a log of slates or of continuous actions."""

import numpy as np

from cb_agents.algorithms.auto import Auto
from cb_agents.algorithms.continuous import ContinuousAgent
from cb_agents.algorithms.slates import SlateAgent
from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.folds import assign_folds
from cb_agents.logs.slate_log import SlateLog
from cb_agents.offline.estimators import LOGGING_POLICY
from cb_agents.offline.findings import LOGGING_POLICY_NAME, Findings, PolicyResult
from cb_agents.offline.structured import EvaluatorOptions, StructuredEvaluator, StructuredLog
from cb_agents.offline.structured_insights import (
    collect_method_notes,
    describe_choices,
    format_slate,
    round_actions,
)
from cb_agents.offline.variant_evaluator import count_integer_contexts
from cb_core.validation import format_value

LEARNED_POLICY_NAME = "the learned policy"
MIN_HALF_SIZE = 20  # rows of each half, below which no policy is learned
MAX_HALF_SIZE = 50_000  # rows on which the agent is trained, and on which it is evaluated
CONSTANT_QUANTILES = np.linspace(0.05, 0.95, 7)  # of the logged actions, as constant policies
PRIOR_VIEW_COUNT = 20  # shrinks an item's mean reward, as this many views at the overall mean would


def analyze_structured_log(
    log: StructuredLog,
    method: str = "dr",
    baseline: str = LOGGING_POLICY,
    reward_range: tuple[float, float] | None = None,
) -> tuple[Findings, SlateAgent | ContinuousAgent | None]:
    """Evaluate the logging policy, constant policies, and an agent trained on half of the rows.

    Args:
        baseline: "logged"; a number; or the items of a slate, separated by commas.

    Returns:
        The findings, and the agent unless the log is too short or a constant policy is better.
    """
    findings, agent = _compare_policies(log, baseline, EvaluatorOptions(method, None, reward_range))
    collect_method_notes(findings)
    return findings, agent


def _compare_policies(
    log: StructuredLog, baseline: str, options: EvaluatorOptions
) -> tuple[Findings, SlateAgent | ContinuousAgent | None]:
    is_slate_log = isinstance(log, SlateLog)
    baseline_policy = _parse_baseline(baseline, is_slate_log)

    def evaluate_policy(evaluator: StructuredEvaluator, policy: object) -> PolicyResult:
        return PolicyResult(evaluator.evaluate(policy), evaluator.evaluate(policy, baseline_policy))

    constants = {} if isinstance(log, SlateLog) else _list_constant_actions(log)
    baseline_name = (
        LOGGING_POLICY_NAME if baseline == LOGGING_POLICY else _name_constant(baseline_policy)
    )
    policies = {LOGGING_POLICY_NAME: LOGGING_POLICY, **constants, baseline_name: baseline_policy}
    evaluator = options.create_evaluator(log)
    findings = Findings(
        log.summary,
        len(log),
        options.method,
        baseline_name,
        {name: evaluate_policy(evaluator, policy) for name, policy in policies.items()},
        unit="slate" if is_slate_log else "decision",
        selection_count=len(constants) or 1,
        left_out_columns=log.rounds.left_out_columns,
    )
    order = log.compute_shuffled_order()
    halves = assign_folds(log[order].rounds.clusters, len(log), 2)
    if np.bincount(halves, minlength=2).min() < MIN_HALF_SIZE:
        return findings, None
    training, holdout = (log[order[halves == half][:MAX_HALF_SIZE]] for half in (0, 1))
    agent = _train_agent(training, count_integer_contexts(log.rounds))
    evaluator = options.create_evaluator(holdout)
    findings.results[LEARNED_POLICY_NAME] = evaluate_policy(evaluator, agent)
    findings.learned_name, findings.holdout_count = LEARNED_POLICY_NAME, len(holdout)
    findings.description = (
        f"A {type(agent).__name__} warm-started on {len(training):,} {findings.unit}s"
    )
    shuffled = holdout[holdout.compute_shuffled_order()]
    describe_choices(findings, shuffled, evaluator.get_target(agent).actions)
    if (best := _select_constant(training, constants, options)) is None:
        return findings, agent
    name, constant = best
    constant_result = evaluate_policy(evaluator, constant)
    findings.results.setdefault(name, constant_result)
    findings.constant_names, findings.best_constant_name = list(constants), name
    findings.personalization = evaluator.evaluate(agent, constant)
    if findings.personalization.value > 0 or not constant_result.value.reliable:
        return findings, agent
    del findings.results[LEARNED_POLICY_NAME]  # after the constant, whose name then wins the tie
    findings.results[LEARNED_POLICY_NAME], findings.description = constant_result, name
    findings.is_personalized, findings.segments = False, {}
    return findings, None


def _name_constant(action: object) -> str:
    return f"always {format_slate(action) if isinstance(action, list) else format(action, '.10g')}"


def _parse_baseline(baseline: str, is_slate_log: bool) -> object:
    if baseline == LOGGING_POLICY:
        return baseline
    if is_slate_log:
        return [item.strip() for item in baseline.split(",")]
    try:
        return float(baseline)
    except ValueError:
        raise ValueError(
            f'baseline must be "logged" or a number, not {format_value(baseline)}'
        ) from None


def _train_agent(log: StructuredLog, context_count: int | None) -> SlateAgent | ContinuousAgent:
    if isinstance(log, ContinuousLog):
        agent = ContinuousAgent(*log.action_range, n_contexts=context_count, seed=0)
        agent.warm_start(log)
        return agent
    action_count = log.rounds.n_actions if log.candidates is None else None
    scorer = Auto(action_count, n_contexts=context_count, seed=0, reward_range=None)
    slate_agent = SlateAgent(log.slate_size, agent=scorer, seed=0)
    slate_agent.warm_start(log)
    return slate_agent


def _list_constant_actions(log: ContinuousLog) -> dict[str, float]:
    """Return round numbers that span the logged actions, by their names in the results."""
    actions = np.quantile(log.actions, CONSTANT_QUANTILES)
    span = np.ptp(actions) or np.ptp(log.action_range)
    rounded = round_actions(actions, float(span)).clip(*log.action_range)
    return {_name_constant(action): action for action in rounded.tolist()}


def _select_constant(
    log: StructuredLog, constants: dict[str, float], options: EvaluatorOptions
) -> tuple[str, object] | None:
    """Return the name and the action of the best constant policy, if the log allows one."""
    if isinstance(log, SlateLog):
        slate = _find_best_slate(log)
        return None if slate is None else (_name_constant(slate), slate)
    evaluator = options.create_evaluator(log)
    return max(constants.items(), key=lambda entry: evaluator.evaluate(entry[1]).low)


def _find_best_slate(log: SlateLog) -> list[str] | None:
    """Return the labels with the highest mean rewards, the best in the best position."""
    rounds = log.rounds
    if (
        rounds.candidates is not None
        or rounds.masks is not None
        or log.slate_size > rounds.n_actions
    ):
        return None
    rewards = log.get_item_rewards()
    is_seen = np.isfinite(rewards)
    position_means = np.nansum(rewards, axis=0) / np.maximum(is_seen.sum(axis=0), 1)
    actions, deviations = log.actions[is_seen], (rewards - position_means)[is_seen]
    counts = np.bincount(actions, minlength=rounds.n_actions)
    scores = np.bincount(actions, deviations, rounds.n_actions) / (counts + PRIOR_VIEW_COUNT)
    ranks = np.argsort(np.argsort(-position_means, kind="stable"))
    return [rounds.labels[action] for action in np.argsort(-scores, kind="stable")[ranks]]
