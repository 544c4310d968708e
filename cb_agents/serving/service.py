"""The decision service: it logs decisions, joins late rewards to them, and trains the agent."""

import os
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike

from cb_agents.interface.action import Action
from cb_agents.interface.agent import Agent
from cb_agents.logs.log import Log
from cb_agents.serving.database import Database
from cb_agents.serving.decision_store import DecisionStore
from cb_agents.serving.exploration_floor import sample_with_floor
from cb_agents.serving.fixed_policy_agent import FixedPolicy, FixedPolicyAgent
from cb_agents.serving.json_codec import decode_json
from cb_agents.serving.records import decode_action, encode_action, encode_request
from cb_agents.serving.replica import Replica
from cb_agents.serving.service_log import create_log
from cb_core.atomic import FilePath
from cb_core.validation import (
    INTEGER_TYPES,
    format_value,
    validate_number,
    validate_number_in_range,
    validate_positive_integer,
    validate_positive_number,
)

MAX_EVENT_ID_LENGTH = 1024
EVENT_ID_RANDOM_BYTES = 12


class Decision(NamedTuple):
    """A stored decision. `probability` is its propensity, including the exploration floor."""

    event_id: str
    action: Action
    probability: float


class DecisionService:
    """Serves an agent from a SQLite file that threads and processes on one machine may share.

    A decision is stored before it is returned, and settles `reward_timeout` seconds later. The
    agent learns from settled decisions in order, so successes do not arrive before failures.

    Args:
        agent: an agent, or a policy from `learn_policy`. An existing file resumes its own agent
            from the last checkpoint; `agent` then only supplies your code, and may be None.
        default_reward: the reward of a decision for which none is reported in time.
        exploration_floor: the probability of replacing the agent's action by a uniform one.
        clock: returns the time in seconds; the same clock for all processes.
        checkpoint_interval: the number of learned decisions between saves of the agent.
        fsync: whether each call waits for the disk, so that it survives a power cut too.

    >>> import tempfile, cb_agents
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with DecisionService(cb_agents.Uniform(4), f"{directory}/decisions.db") as service:
    ...         decision = service.decide({"city": "Oslo"})
    ...         decision.probability, service.report_reward(decision.event_id, 1.0)
    (0.25, True)
    """

    def __init__(
        self,
        agent: Agent | FixedPolicy | None,
        path: FilePath,
        reward_timeout: float = 600,
        *,
        default_reward: float = 0,
        exploration_floor: float = 0.05,
        clock: Callable[[], float] = time.time,
        checkpoint_interval: int = 10_000,
        fsync: bool = True,
    ) -> None:
        if isinstance(agent, FixedPolicy) and not isinstance(agent, Agent):
            agent = FixedPolicyAgent(agent)
        if not isinstance(agent, Agent | None):
            raise TypeError(
                "agent must be an instance of cb_agents.Agent or the policy of learn_policy(), "
                f"not {format_value(agent)}"
            )
        if not callable(clock):
            raise TypeError(f"clock must be a function like time.time, not {format_value(clock)}")
        self._clock = clock
        self._reward_timeout = validate_positive_number("reward_timeout", reward_timeout)
        self._floor = validate_number_in_range("exploration_floor", exploration_floor, 0, 1)
        checkpoint_interval = validate_positive_integer("checkpoint_interval", checkpoint_interval)
        self._database = Database(path, create=agent is not None, fsync=fsync)
        self._store = DecisionStore(self._database)
        if agent is not None and not self._database.path.exists():
            agent.resolver.validate_reward(
                default_reward, "default_reward"
            )  # before a file is created
        try:
            self._replica = Replica(self._store, agent, checkpoint_interval)
            self._default_reward = self.agent.resolver.validate_reward(
                default_reward, "default_reward"
            )
            self._replica.catch_up(self._store.count_decisions()[1])
        except BaseException:
            self._database.close()
            raise

    @property
    def agent(self) -> Agent:
        """This process's agent. Query or save it, but leave `observe` to the service."""
        return self._replica.agent

    def decide(
        self,
        context: Any,
        actions: Any = None,
        mask: ArrayLike | None = None,
        *,
        event_id: str | int | uuid.UUID | None = None,
    ) -> Decision:
        """Settle what is due, then choose an action and store the decision.

        Args:
            context, actions, mask: as in `Agent.act`.
            event_id: your own key for the decision. A repeated one returns the first decision.
        """
        with self._database.lock:
            self.settle_expired()
            if event_id is None:
                event_id = _generate_event_id()
            elif decision := self._find_decision(event_id := _validate_event_id(event_id)):
                return decision
            request = self.agent.resolver.parse_request(context, actions, mask)
            stored_request = encode_request(request)
            # The agent acts on the context exactly as it will later learn from it.
            request.context = decode_json(stored_request.context)
            self._replica.check_request(request, stored_request, self._default_reward)
            self._replica.ensure_unique_seed()
            action = sample_with_floor(self.agent, request, self._floor)
            is_first = self._store.insert_decision(
                *(event_id, self._read_clock(), self._reward_timeout, self._default_reward),
                *(encode_action(action), stored_request),
            )
            if not is_first and (decision := self._find_decision(event_id)):
                return decision  # another process was faster
            return Decision(event_id, action, action.probability)

    def report_reward(self, event_id: str | int | uuid.UUID, reward: float) -> bool:
        """Store a decision's reward. Return False if it has one already, or has timed out.

        Raises:
            KeyError: if no decision has this `event_id`.
        """
        event_id = _validate_event_id(event_id)
        reward = self.agent.resolver.validate_reward(reward)
        if self._store.insert_reward(event_id, reward, self._read_clock()):
            return True
        if self._store.find_decision(event_id) is None:
            raise KeyError(f"no decision in {self._database.path} has event_id={event_id!r}")
        return False

    def settle_expired(self) -> int:
        """Learn from the decisions whose timeout has passed. Return how many were new."""
        with self._database.lock:
            previous_count = self._replica.learned_count
            self._replica.catch_up(self._store.settle_expired(self._read_clock))
            return self._replica.learned_count - previous_count

    def read_log(self) -> Log:
        """Settle what is due, and return all settled decisions in order."""
        self.settle_expired()
        return create_log(self._store)

    def close(self) -> None:
        """Write a checkpoint and close the file. Unsettled decisions stay open for rewards."""
        with self._database.lock:
            if not self._database.is_closed:
                try:
                    self._replica.write_checkpoint(min_progress=1)
                finally:
                    self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a DecisionService cannot be copied; open the same path in each process")

    def __repr__(self) -> str:
        return f"DecisionService({self.agent!r}, {str(self._database.path)!r})"

    def _find_decision(self, event_id: str) -> Decision | None:
        if (stored := self._store.find_decision(event_id)) is None:
            return None
        action = decode_action(*stored)
        return Decision(event_id, action, action.probability)

    def _read_clock(self) -> float:
        return validate_number("clock()", self._clock())


def _generate_event_id() -> str:
    """The time comes first, so that inserts touch only the last pages of the index."""
    return f"{time.time_ns():016x}{os.urandom(EVENT_ID_RANDOM_BYTES).hex()}"


def _validate_event_id(event_id: Any) -> str:
    if not isinstance(event_id, (str, uuid.UUID, *INTEGER_TYPES)):
        raise TypeError(
            f"event_id must be a string, an integer or a UUID, not {format_value(event_id)}"
        )
    text = str(event_id)
    if not (0 < len(text) <= MAX_EVENT_ID_LENGTH and text.isprintable()):
        raise ValueError(
            f"event_id must have 1 to {MAX_EVENT_ID_LENGTH} printable characters, "
            f"not {format_value(event_id)}"
        )
    return text
