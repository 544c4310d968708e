"""The counts and sums behind `get_stats`, the metrics and the dashboard."""

import numpy as np

from cb_agents.serving.storage.database import Row, Transaction
from cb_core.arrays import FloatArray

COUNTER_NAMES = (
    "accepted_reward_count",
    "late_reward_count",
    "duplicate_reward_count",
    "unknown_reward_count",
    "canceled_reward_count",
    "canceled_count",
)


def read_counts(transaction: Transaction) -> dict[str, int]:
    """Return the numbers of stored and pending decisions, and the running counters."""
    counters = transaction.execute("SELECT name, value FROM {counters}").all()
    stored_settled_count, unsettled_count, pending_count = transaction.execute(
        """SELECT (SELECT settled_count - deleted_count FROM {service}), count(*),
            count(*) FILTER (WHERE NOT is_canceled)
        FROM {decisions} WHERE position IS NULL"""
    ).one()
    return {
        "decision_count": stored_settled_count + unsettled_count,
        "pending_count": pending_count,
        **dict.fromkeys(COUNTER_NAMES, 0),
        **{row.name: row.value for row in counters},
    }


def read_learning_lag(transaction: Transaction, position: int, now: float) -> float:
    """Return for how many seconds the first decision after `position` has been due."""
    expiries = transaction.execute(
        """SELECT (SELECT min(expires_at) FROM {decisions} WHERE position IS NULL),
            (SELECT expires_at FROM {decisions} WHERE position > :position
                ORDER BY position LIMIT 1)""",
        position=position,
    ).one()
    return now - min([now, *(expiry for expiry in expiries if expiry is not None)])


def read_holdout_totals(transaction: Transaction, holdout: float, is_holdout: bool) -> FloatArray:
    """Return a row with the decision count and the reward sum of each bucket of one group."""
    rows = transaction.execute(
        """SELECT decision_count, reward_sum FROM {holdout_totals}
        WHERE holdout = :holdout AND is_holdout = :is_holdout AND decision_count > 0""",
        holdout=holdout,
        is_holdout=is_holdout,
    )
    return np.array(list(map(tuple, rows)), np.float64).reshape(-1, 2)


def read_period_means(
    transaction: Transaction, max_minute_count: int, max_period_count: int
) -> list[Row]:
    """Return the first minute, `is_holdout` and the mean reward of the latest equal periods."""
    first, last = transaction.execute(
        """SELECT (SELECT min(minute) FROM {minute_totals} WHERE decision_count > 0),
            (SELECT max(minute) FROM {minute_totals} WHERE decision_count > 0)"""
    ).one()
    if first is None:
        return []
    first = max(first, last - max_minute_count + 1)
    rows = transaction.execute(
        """SELECT :first + period * :length, is_holdout, sum(reward_sum) / sum(decision_count)
        FROM (
            SELECT (minute - :first) / :length AS period, is_holdout, decision_count, reward_sum
            FROM {minute_totals} WHERE minute >= :first AND decision_count > 0
        ) AS minutes GROUP BY period, is_holdout ORDER BY period""",
        first=first,
        length=(last - first) // max_period_count + 1,
    )
    return list(rows)


def read_recent_actions(transaction: Transaction, limit: int) -> list[str]:
    """Return the `action_id` of the agent's latest decisions that were shown."""
    rows = transaction.execute(
        """SELECT action_id FROM {decisions} WHERE NOT is_canceled AND NOT is_holdout
        ORDER BY sequence DESC LIMIT :limit""",
        limit=limit,
    )
    return list(rows.scalars())


def count_latest_unrewarded(transaction: Transaction, limit: int) -> int:
    """Return how many of the last `limit` settled decisions have no reward report."""
    return transaction.execute(
        """SELECT count(*) FROM (
            SELECT report_count FROM {decisions} WHERE position IS NOT NULL AND NOT is_canceled
            ORDER BY position DESC LIMIT :limit
        ) AS latest WHERE report_count = 0""",
        limit=limit,
    ).scalar_one()
