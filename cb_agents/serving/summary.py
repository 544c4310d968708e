"""A service's statistics, as `get_stats` returns them."""

import math

from cb_agents.serving.holdout import estimate_lift
from cb_agents.serving.storage import statistics
from cb_agents.serving.worker import Worker

LIFT_NAMES = "agent_mean_reward", "holdout_mean_reward", "lift", "lift_low", "lift_high"


def read_stats(worker: Worker) -> dict[str, float]:
    """Return the counts, the learning lag, and the lift; the last is NaN without two groups."""
    trainer, now = worker.trainer, worker.read_clock()
    replica, holdout = trainer.replica, trainer.settings.holdout
    with worker.database.read() as transaction:
        counts = statistics.read_counts(transaction)
        lag = statistics.read_learning_lag(transaction, replica.position, now)
        agent_totals, holdout_totals = (
            statistics.read_holdout_totals(transaction, holdout, is_holdout)
            for is_holdout in (False, True)
        )
    lift_values = [math.nan] * len(LIFT_NAMES)
    if lift := estimate_lift(agent_totals, holdout_totals):
        lift_values = [lift.agent_mean, lift.holdout_mean, lift.value, lift.low, lift.high]
    return {
        **counts,
        "failed_update_count": trainer.failed_update_count,
        "learning_lag_seconds": lag,
        "deployment": replica.deployment.number,
        "agent_group_count": int(agent_totals[:, 0].sum()),
        "holdout_group_count": int(holdout_totals[:, 0].sum()),
        **dict(zip(LIFT_NAMES, lift_values, strict=True)),
    }
