"""What the analysis of a log finds, as `cbgym estimate` prints it and the report shows it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cb_agents.offline.result import Estimate

LOGGING_POLICY_NAME = "the logging policy"


class PolicyResult(NamedTuple):
    value: Estimate
    lift: Estimate  # over the baseline


class Rule(NamedTuple):
    conditions: list[str]  # all of which hold
    action: str
    share: float  # of the rows


class Segment(NamedTuple):
    """The rows with one value, or one range of values, of a column."""

    name: str
    share: float  # of the rows
    action_shares: dict[str, float]  # of the policy's decisions, the largest first
    lift: Estimate | None  # of the policy over the baseline in these rows


class Importance(NamedTuple):
    """What changes when a column's values are shuffled among the rows."""

    name: str
    decision_share: float  # of the policy's decisions
    error_increase: float  # of the reward model's squared error, relative; 0 unless significant


@dataclass
class Findings:
    """The results on one log. Policies are referred to by their names in `results`.

    Attributes:
        summary: what was read.
        unit: what one row of the log is.
        learned_name, description: the policy that was fitted, and its text.
        holdout_count: the rows that it was evaluated on.
        is_personalized: False if that policy is `best_constant_name`.
        selection_count: among how many actions that constant was selected on the rows that
            evaluate it.
        constant_names: the policies that always take one action.
        personalization: the lift of the best personalized policy that was found over the best
            constant action, `best_constant_name`.
        rules, rule_agreement: the learned policy as rules, and the share of its decisions that
            they reproduce.
        segments: by column.
        left_out_columns: the reason for each.
    """

    summary: str
    row_count: int
    method: str
    baseline_name: str
    results: dict[str, PolicyResult]
    notes: list[str] = field(default_factory=list)
    unit: str = "decision"
    learned_name: str | None = None
    description: str = ""
    holdout_count: int | None = None
    is_personalized: bool = True
    selection_count: int = 1
    constant_names: list[str] = field(default_factory=list)
    best_constant_name: str | None = None
    personalization: Estimate | None = None
    rules: list[Rule] = field(default_factory=list)
    rule_agreement: float = 1.0
    segments: dict[str, list[Segment]] = field(default_factory=dict)
    importances: list[Importance] = field(default_factory=list)
    left_out_columns: dict[str, str] = field(default_factory=dict)
