"""One process's copy of the agent, kept up to date with the settled decisions in the file."""

import logging
import os
import weakref
from pathlib import Path

import numpy as np

from cb_agents.interface.agent import Agent
from cb_agents.interface.requests import Request
from cb_agents.serialization import dump_bytes, find_user_objects, load_bytes
from cb_agents.serving.decision_store import ActionSpace, DecisionStore, StoredRequest
from cb_agents.serving.json_codec import decode_json, encode_json
from cb_agents.serving.records import decode_action, decode_request
from cb_core.random_streams import Stream

logger = logging.getLogger("cb_agents.serving")

# The agents without a checkpoint, by id and file. Replaying into one again would repeat updates.
_replayed_agents: weakref.WeakValueDictionary[tuple[int, Path], Agent]
_replayed_agents = weakref.WeakValueDictionary()


class Replica:
    """Every replica of a file learns the same decisions in the same order. Not thread-safe.

    Args:
        agent: the agent for a new file. For an existing one, it supplies the user's code, or the
            initial state if the file's agent cannot be saved.

    Attributes:
        learned_count: the number of settled decisions that `agent` has been given.
    """

    def __init__(self, store: DecisionStore, agent: Agent | None, checkpoint_interval: int) -> None:
        self._store, self._checkpoint_interval = store, checkpoint_interval
        self._user_objects = find_user_objects(agent)
        self._probe: Agent | None = None
        self.learned_count = 0
        self._next_checkpoint_count = checkpoint_interval
        is_creator = agent is not None and not store.has_schema() and self._create_file(agent)
        store.check_schema()
        self._has_checkpoint = store.read_checkpoint_position() is not None
        self._seeded_process_id = os.getpid() if is_creator else None
        if not self._has_checkpoint:
            self.agent = self._claim_agent(agent)
        elif agent is not None and is_creator:
            self.agent = agent
        else:
            self._load_checkpoint()

    def _create_file(self, agent: Agent) -> bool:
        try:
            checkpoint = dump_bytes(agent)
        except TypeError as error:
            logger.warning("no checkpoints, so every restart replays all decisions: %s", error)
            checkpoint = None
        action_space = ActionSpace(agent.n_actions, encode_json("labels", agent.labels))
        return self._store.create_schema(action_space, checkpoint)

    def _claim_agent(self, agent: Agent | None) -> Agent:
        """Return the caller's agent, into which all decisions of the file will be replayed."""
        path, n_actions = self._store.database.path, self._store.read_action_space().n_actions
        if agent is None or agent.n_actions != n_actions or (id(agent), path) in _replayed_agents:
            raise ValueError(
                f"the agent of {path} cannot be saved, so all decisions must be replayed: pass a "
                f"newly constructed agent with n_actions={n_actions}, not {agent!r}"
            )
        _replayed_agents[id(agent), path] = agent
        return agent

    def _load_checkpoint(self) -> None:
        learned_count, data = self._store.read_checkpoint()
        try:
            self.agent = load_bytes(data, self._user_objects)
        except ValueError as error:
            raise type(error)(
                f"cannot restore the agent of {self._store.database.path} ({error}). If it holds "
                "your own code, pass DecisionService an agent that is built with the same code"
            ) from error
        self.learned_count, self._seeded_process_id = learned_count, None
        self._next_checkpoint_count = learned_count + self._checkpoint_interval

    def ensure_unique_seed(self) -> None:
        """Reseed an agent whose generator came from a checkpoint or from a parent process."""
        if self._seeded_process_id != os.getpid():
            spawn_key = Stream.AGENT.value, self._store.allocate_worker_number()
            seeds = np.random.SeedSequence(self.agent.seed, spawn_key=spawn_key)
            self.agent.rng.bit_generator.state = np.random.default_rng(seeds).bit_generator.state
            self._seeded_process_id = os.getpid()

    def check_request(self, request: Request, stored: StoredRequest, reward: float) -> None:
        """Raise if the agent would reject `request` once it has learned the file's first one.

        An untrained agent accepts contexts of any shape. So until the first decision settles,
        requests are tried on a probe: a copy that has observed the first request with `reward`.
        """
        if self.learned_count or not self._has_checkpoint:
            self._probe = None
            return
        while self._probe is None:
            first_request = self._store.read_first_request()
            probe_request = decode_request(first_request or stored)
            probe = self.agent.copy_with_seed(0)
            probe.observe(
                probe_request.context,
                probe.act(probe_request.context, probe_request.actions, probe_request.mask),
                reward,
            )
            if first_request:  # so that this agent expects the same kind of context as the others
                self.agent.act(probe_request.context, probe_request.actions, probe_request.mask)
            if first_request or self._store.insert_first_request(stored):
                self._probe = probe
        self._probe.act(request.context, request.actions, request.mask)

    def catch_up(self, settled_count: int) -> None:
        """Learn the decisions up to `settled_count`, or skip ahead with a newer checkpoint."""
        far_position = self.learned_count + self._checkpoint_interval
        if settled_count > far_position and self._get_checkpoint_position() > far_position:
            self._load_checkpoint()
        for decision in self._store.iterate_settled(self.learned_count, settled_count):
            self.learned_count += 1  # first, so that an interrupted update is never repeated
            try:
                action = decode_action(decision.action, decision.request)
                self.agent.observe(decode_json(decision.request.context), action, decision.reward)
            except Exception:  # one decision must not block all later ones
                logger.exception("the agent failed to learn from decision %r", decision.event_id)
        if self.learned_count >= self._next_checkpoint_count:
            self.write_checkpoint(min_progress=self._checkpoint_interval)

    def write_checkpoint(self, min_progress: int) -> None:
        """Save the agent if it has learned `min_progress` decisions more than the checkpoint."""
        self._next_checkpoint_count = self.learned_count + self._checkpoint_interval
        try:
            position = self._get_checkpoint_position()
            if self._has_checkpoint and self.learned_count >= position + min_progress:
                self._store.write_checkpoint(self.learned_count, dump_bytes(self.agent))
        except (OSError, TypeError, OverflowError) as error:  # the decisions can still be replayed
            logger.warning("the checkpoint failed, so a restart replays more decisions: %s", error)

    def _get_checkpoint_position(self) -> int:
        return self._store.read_checkpoint_position() or 0
