"""Running counts and sums, so that statistics cost the same however many decisions there are."""

from collections.abc import Mapping

from cb_agents.serving.storage.database import Transaction

SECONDS_PER_MINUTE = 60
GROUPINGS = {"minute_totals": "minute, is_holdout", "holdout_totals": "holdout, is_holdout, bucket"}


def add_to_totals(
    transaction: Transaction,
    sign: int,
    condition: str,
    tables: tuple[str, ...] = tuple(GROUPINGS),
    **parameters: object,
) -> None:
    """Add (`sign` 1) or subtract (-1) the settled, shown decisions that meet a SQL condition."""
    for table in tables:
        columns = GROUPINGS[table]
        transaction.execute(
            f"""INSERT INTO {{{table}}} ({columns}, decision_count, reward_sum)
            SELECT {columns}, {sign} * count(*), {sign} * sum(reward) FROM {{decisions}}
            WHERE {condition} AND position IS NOT NULL AND NOT is_canceled
                AND {columns.partition(",")[0]} IS NOT NULL
            GROUP BY {columns}
            ON CONFLICT ({columns}) DO UPDATE SET
                decision_count = {{{table}}}.decision_count + excluded.decision_count,
                reward_sum = {{{table}}}.reward_sum + excluded.reward_sum""",
            **parameters,
        )


def add_to_counters(transaction: Transaction, counts: Mapping[str, int]) -> None:
    transaction.execute_many(
        "INSERT INTO {counters} (name, value) VALUES (:name, :value) "
        "ON CONFLICT (name) DO UPDATE SET value = {counters}.value + excluded.value",
        [{"name": name, "value": value} for name, value in counts.items()],
    )
