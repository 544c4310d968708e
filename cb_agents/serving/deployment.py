"""Describing the agents that callers pass, and restoring those that a store has saved."""

import contextlib
import logging
import weakref
from collections.abc import Iterable, Mapping

from cb_agents.algorithms.fixed_policy import FixedPolicy, FixedPolicyAgent
from cb_agents.interface.agent import Agent
from cb_agents.interface.feedback import UNBOUNDED
from cb_agents.serialization import load_bytes
from cb_agents.serialization.archive import DamagedFileError
from cb_agents.serialization.classes import find_class_name
from cb_agents.serving.action_kinds import KINDS, ServedAgent, describe_actions
from cb_agents.serving.records import ActionSpace, Arguments, Deployment
from cb_agents.serving.settings import Settings
from cb_agents.serving.storage.store import SavedAgents
from cb_core.inputs import Candidates
from cb_core.validation import format_value

logger = logging.getLogger("cb_agents.serving")

USUAL_CANDIDATES: Candidates = {"a": {"number": 0.5, "category": "a"}, "b": {"number": 1.5}}
USUAL_REQUESTS = [
    Arguments(context, actions, None)
    for context in ({"number": 0.5, "category": "a"}, "a text of several words", [0.5], 0)
    for actions in (None, USUAL_CANDIDATES)
]

# The agents into which a store was replayed, by id. Replaying again would repeat their updates.
_replayed_agents: weakref.WeakValueDictionary[tuple[int, str], ServedAgent]
_replayed_agents = weakref.WeakValueDictionary()


def validate_agent(agent: object) -> ServedAgent:
    if isinstance(agent, ServedAgent):
        return agent
    if isinstance(agent, FixedPolicy):
        return FixedPolicyAgent(agent)
    raise TypeError(
        "agent must be an instance of cb_agents.Agent, SlateAgent or ContinuousAgent, or the "
        f"policy of learn_policy(), not {format_value(agent)}"
    )


def adapt_reward_bounds(agent: ServedAgent, settings: Settings) -> None:
    """A sum has no bound, so lift the default range of an agent that learns on any scale."""
    is_scale_free = isinstance(agent, Agent) and not agent.requires_reward_range
    if settings.reward_aggregation == "sum" and is_scale_free and agent.reward_range == (0, 1):
        agent.resolver.min_reward, agent.resolver.max_reward = UNBOUNDED


def describe_deployment(agent: ServedAgent, now: float) -> Deployment:
    """Return the first deployment of a new service."""
    # A policy's own description lists categories, which may be the text of a subject.
    description = "a learned policy" if isinstance(agent, FixedPolicyAgent) else repr(agent)
    agent_class = find_class_name(type(agent)) or type(agent).__name__
    return Deployment(1, now, description, agent_class, describe_actions(agent), 0)


def check_same_kind(agent: ServedAgent, deployment: Deployment, location: str) -> None:
    """Raise unless `agent` has the class and the actions of the deployed one."""
    given = describe_deployment(agent, 0)
    given_space, space = given.action_space, deployment.action_space
    if given_space.labels is None:
        given_space = given_space._replace(labels=space.labels)
    if given_space != space or deployment.agent_class not in (None, given.agent_class):
        labels = "" if given_space.labels == space.labels else f" with the labels {space.labels}"
        raise ValueError(
            f"{location} serves {deployment.description}{labels}, not {given.description}; pass "
            "agent=None to resume it, and then call service.deploy(agent) to replace it (with "
            "cbgym serve: leave out the agent's options, or add --deploy)"
        )
    if deployment.agent_class is not None and given.description != deployment.description:
        logger.warning(
            "%s resumes %s; to replace it by %s, deploy that",
            *(location, deployment.description, given.description),
        )


def can_inherit_labels(agent: ServedAgent, space: ActionSpace) -> bool:
    """Return whether `agent` has the actions of `space`, but lacks their labels."""
    return space.labels is not None and describe_actions(agent) == space._replace(labels=None)


def inherit_labels(agent: ServedAgent, space: ActionSpace) -> None:
    if can_inherit_labels(agent, space):
        agent.resolver.set_labels(space.ids)


def mark_as_replayed(agent: ServedAgent, store_key: str) -> None:
    _replayed_agents[id(agent), store_key] = agent


def restore_agent(
    saved: SavedAgents,
    user_objects: Mapping[str, object],
    new_agent: ServedAgent | None,
    store_key: str,
) -> tuple[ServedAgent, int]:
    """Return the latest agent that is intact, and the position up to which it has learned.

    Args:
        new_agent: the caller's agent, for a store whose own are damaged or were never saved.
    """
    sources = (
        (saved.checkpoint, saved.state.checkpoint_position or 0),
        (saved.deployed_agent, saved.deployment.start_position),
    )
    for data, position in sources:
        try:
            if data is not None:
                return load_bytes(data, user_objects), position
        except DamagedFileError as error:
            logger.error("a saved agent is damaged, so it is rebuilt from the decisions: %s", error)
        except ValueError as error:
            raise type(error)(
                f"cannot restore the agent of {store_key} ({error}). If it holds your own code, "
                "pass DecisionService an agent that is built with the same code"
            ) from error
    if new_agent is None or (id(new_agent), store_key) in _replayed_agents:
        raise ValueError(
            f"the agent of {store_key} "
            f"{'cannot be saved' if saved.deployed_agent is None else 'is damaged'}, so all "
            "decisions must be replayed: pass a newly constructed agent with "
            f"n_actions={saved.deployment.action_space.n_actions}, not {new_agent!r}"
        )
    mark_as_replayed(new_agent, store_key)
    inherit_labels(new_agent, saved.deployment.action_space)
    return new_agent, 0


def run_trial_round(agent: ServedAgent, arguments: Arguments, reward: float) -> None:
    """Act and learn with a copy of `agent`, which compiles its code or raises its error."""
    kind, trial_agent = KINDS[describe_actions(agent).kind], agent.copy_with_seed(0)
    trial_agent.allow_new_feature_names()
    request = kind.parse_request(trial_agent, *arguments)
    for floor in 0.0, 1.0:
        action = kind.sample_action(trial_agent, request, floor)
        outcome = kind.create_default_outcome(action, reward)
        kind.observe_outcome(trial_agent, request.context, action, outcome)


def compile_agent(agent: ServedAgent, examples: Iterable[Arguments], reward: float) -> None:
    """Compile the code for each of `examples` that `agent` accepts."""
    for arguments in examples:
        with contextlib.suppress(Exception):  # a user's agent may raise anything on a foreign form
            run_trial_round(agent, arguments, reward)
