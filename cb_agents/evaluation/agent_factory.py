"""Creation of a new agent for each run."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from cb_agents.algorithms import env_adapter, registry
from cb_agents.algorithms.continuous import ContinuousAgent
from cb_agents.algorithms.delegating_agent import DelegatingAgent
from cb_agents.algorithms.env_adapter import Env
from cb_agents.algorithms.policy_class_agent import PolicyClassAgent
from cb_agents.algorithms.registry import AnyAgent, Settings
from cb_agents.algorithms.slates import SlateAgent
from cb_agents.interface.agent import Agent
from cb_agents.policies.base import PolicyClass
from cb_core.parameters import get_signature_parameters
from cb_core.validation import format_value

# A name, `(name, settings)`, a class, an agent, or a function from a seed to an agent.
AgentSpecification: TypeAlias = Any


class CreatedAgent(NamedTuple):
    """An agent that one run may train, and its policy class if it has one."""

    agent: AnyAgent
    policies: PolicyClass | None  # the caller's object, not the copy inside a copied agent


@dataclass
class AgentFactory:
    """Creates agents from a constructor, from a function of the seed, or by copying an agent."""

    label: str
    source: AgentSpecification
    settings: Settings | None = None  # None unless `source` is a constructor

    @classmethod
    def from_specification(cls, agent: AgentSpecification) -> Self:
        """Accept any form of the `agent` argument of `evaluate`."""
        if isinstance(agent, str):
            return cls(agent, registry.get_constructor(agent), {})
        if is_name_with_settings(agent):
            name, settings = agent
            label = ":".join([name, *(f"{key}={value}" for key, value in settings.items())])
            return cls(label, registry.get_constructor(name), dict(settings))
        if isinstance(agent, type):
            return cls(agent.__name__, agent, {})
        if _has_agent_methods(agent):
            return cls(type(agent).__name__, agent)
        if callable(agent):
            return cls(getattr(agent, "__name__", "agent").replace("<lambda>", "agent"), agent)
        raise TypeError(
            "agent must be a name, an object with act() and observe(), or a function from a seed "
            f"to such an object, not {format_value(agent)}"
        )

    @property
    def takes_policies(self) -> bool:
        return self.settings is not None and "policies" in get_signature_parameters(self.source)

    def create_agent(
        self, env: Env, horizon: int | None, seed: int, policies: PolicyClass | None
    ) -> CreatedAgent:
        if self.settings is not None:
            original = agent = self._call_constructor(env, horizon, seed, policies, self.settings)
        elif isinstance(self.source, Agent | DelegatingAgent):
            original, agent = self.source, self.source.copy_with_seed(seed)
        elif _has_agent_methods(self.source):
            original, agent = self.source, copy.deepcopy(self.source)
        else:
            original = self.source(seed)  # possibly an agent that the caller still uses
            is_copied = isinstance(original, Agent | DelegatingAgent)
            agent = copy.deepcopy(original) if is_copied else original
        if not _has_agent_methods(agent):
            raise TypeError(
                f"{self.label} returned {format_value(agent)}, which lacks act() or observe()"
            )
        agent = registry.wrap_agent(agent, env, seed)
        _check_dimensions(agent, env)
        own_class = getattr(original, "policies", None)
        return CreatedAgent(agent, own_class if isinstance(own_class, PolicyClass) else None)

    def _call_constructor(
        self,
        env: Env,
        horizon: int | None,
        seed: int,
        policies: PolicyClass | None,
        settings: Settings,
    ) -> AnyAgent:
        if isinstance(name := settings.get("policies"), str):
            settings = settings | {
                "policies": env_adapter.validate_policy_class("policies", name, env)
            }
        return registry.construct_agent(self.source, env, horizon, seed, policies, settings)


def is_name_with_settings(agent: AnyAgent) -> bool:
    return isinstance(agent, tuple) and len(agent) == 2 and isinstance(agent[1], Mapping)


def _has_agent_methods(agent: AnyAgent) -> bool:
    return hasattr(agent, "act") and hasattr(agent, "observe")


def _check_dimensions(agent: AnyAgent, env: Env) -> None:
    if isinstance(agent, SlateAgent):
        if agent.slate_size != env_adapter.get_slate_size(env):
            raise ValueError(
                f"{agent!r} needs an environment with slate_size={agent.slate_size}, such as "
                f"cb/Slate-v0, but the action space is {env.action_space}"
            )
        _check_dimensions(agent.agent, env)
    elif isinstance(agent, ContinuousAgent):
        bounds = env_adapter.get_action_bounds(env)
        if bounds is None or not bounds[0] <= agent.low < agent.high <= bounds[1]:
            raise ValueError(
                f"{agent!r} needs an environment whose actions include that range, such as "
                f"cb/Pricing-v0 for low=0 and high=1, but the action space is {env.action_space}"
            )
    elif isinstance(agent, PolicyClassAgent):
        env_adapter.validate_policy_class("agent.policies", agent.policies, env)
    elif isinstance(agent, Agent):
        env_adapter.check_action_count(repr(agent), agent.n_actions, env)
