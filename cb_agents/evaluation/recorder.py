"""Regret measurement for an external training loop."""

import copy
from typing import SupportsFloat

import gymnasium as gym

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env, Policies
from cb_agents.evaluation.arguments import resolve_comparator
from cb_agents.evaluation.blocks import copy_if_mutable, create_action_validator
from cb_agents.evaluation.regret_accumulator import RegretAccumulator
from cb_agents.evaluation.result import Result, RunMetadata
from cb_agents.evaluation.runner import check_episode_ended
from cb_envs.base import Info
from cb_envs.rounds import Observation


class RegretRecorder(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that accumulates the regret of every step, across resets and reseeding.

    Args:
        env: the environment to wrap.
        against: the comparator class or its name; the default is as in `evaluate`.
        record: store every round, for `Result.actions`.

    >>> env = RegretRecorder(gym.make("cb/Tabular-v0", means=[[0, 1]]))
    >>> for action in 0, 0, 1:
    ...     _ = env.reset(), env.step(action)
    >>> env.result().regret.tolist()
    [2.0]
    """

    def __init__(self, env: Env, against: Policies | None = None, record: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, against=against, record=record)
        super().__init__(env)
        self.against = resolve_comparator(env, against, None)
        self._validate_action = create_action_validator(env, "action")
        self._accumulator = RegretAccumulator(self.against, env, record)
        self._observation: Observation = None
        self._first_seed: int | None = None
        self._has_steps = False

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """Return what the environment's `reset` returns for `seed` and `options`."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation = copy_if_mutable(observation)
        if seed is not None and not self._has_steps:
            self._first_seed = seed
        return observation, info

    def step(self, action: object) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        """Return what the environment's `step` returns for `action`, and record the round."""
        env_action = self._validate_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        check_episode_ended(terminated, truncated)
        self._accumulator.add_step(self._observation, action, env_action, float(reward), info)
        self._has_steps = True
        return observation, reward, terminated, truncated, info

    def result(self, label: str = "recorded") -> Result:
        """Return the rounds so far as one run of the agent `label`. Recording continues."""
        if not self._has_steps:
            raise ValueError("this RegretRecorder has no rounds; call reset() and step() first")
        run = copy.deepcopy(self._accumulator).finish_run(self._first_seed)
        metadata = RunMetadata.from_env(label, env_adapter.get_env_name(self), self, self.against)
        return Result(metadata, [run])
