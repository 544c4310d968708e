"""Checkpoints and retention, which a trainer does between batches."""

import logging
import math

from cb_agents.serving.replica import Replica
from cb_agents.serving.settings import Settings
from cb_agents.serving.storage import deletion
from cb_agents.serving.storage.store import ServiceState, Store

logger = logging.getLogger("cb_agents.serving")

PURGE_BATCH_SIZE = 64  # bounds the time for which a purge holds the write lock


class Maintenance:
    """Not thread-safe, apart from `write_checkpoint`."""

    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database
        self._failed_position = 0  # of the last checkpoint that could not be written
        self._sweep: deletion.CandidateSweep | None = None

    def run_step(
        self, replica: Replica, state: ServiceState, settings: Settings, now: float
    ) -> bool:
        """Do a bounded amount of work, and return whether more is due."""
        saved_position = max(get_saved_position(replica, state), self._failed_position)
        if replica.position >= saved_position + settings.checkpoint_interval:
            self.write_checkpoint(replica)
            state = self._store.read_state()
        if settings.retention == math.inf:
            return False
        cutoff = now - settings.retention
        has_more_decisions = self._purge_decisions(replica, state, cutoff)
        reward_count = deletion.purge_unknown_rewards(self._database, cutoff, PURGE_BATCH_SIZE)
        if self._sweep is None and not has_more_decisions and deletion.is_sweep_due(self._database):
            self._sweep = deletion.CandidateSweep(self._database)
        if self._sweep is not None and not self._sweep.run_step():
            self._sweep = None
        return has_more_decisions or reward_count == PURGE_BATCH_SIZE or self._sweep is not None

    def write_checkpoint(self, replica: Replica) -> None:
        try:
            if replica.can_be_saved:
                self._store.write_checkpoint(replica.generation, *replica.dump_agent())
        except (OSError, TypeError, OverflowError) as error:  # the decisions can still be replayed
            self._failed_position = replica.position
            logger.warning("the checkpoint failed, so a restart replays more decisions: %s", error)

    def _purge_decisions(self, replica: Replica, state: ServiceState, cutoff: float) -> bool:
        """Delete only what a saved agent has learned, so that a restart loses nothing."""
        position = deletion.find_purgeable_position(self._database, cutoff)
        if position is None or position > replica.position:
            return False
        if position > get_saved_position(replica, state) and position > self._failed_position:
            self.write_checkpoint(replica)
            state = self._store.read_state()
        max_position = get_saved_position(replica, state)
        return (
            deletion.purge_decisions(
                self._database, cutoff, replica.generation, max_position, PURGE_BATCH_SIZE
            )
            > 0
        )


def get_saved_position(replica: Replica, state: ServiceState) -> int:
    """Return the position from which a restart would replay, if the agent can be saved."""
    if not replica.can_be_saved:
        return replica.position
    return state.checkpoint_position or replica.deployment.start_position
