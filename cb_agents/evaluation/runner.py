"""Execution of one run: one agent on one environment with one seed."""

import copy
from typing import NamedTuple

import numpy as np

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env
from cb_agents.algorithms.policy_class_agent import BoundContext, PolicyClassAgent
from cb_agents.algorithms.registry import AnyAgent
from cb_agents.evaluation.agent_factory import CreatedAgent
from cb_agents.evaluation.blocks import PlayedRounds, copy_if_mutable, create_action_validator
from cb_agents.evaluation.delays import Delay, FeedbackQueue
from cb_agents.evaluation.regret_accumulator import RegretAccumulator, select_actions
from cb_agents.evaluation.run import Run
from cb_agents.policies.base import PolicyClass
from cb_agents.runtime.compiled_agent import CompiledAgent
from cb_core.progress import ProgressCallback, ignore_progress
from cb_envs import BanditEnv

PROGRESS_INTERVAL = 256  # rounds between progress reports in the step loop


class RunConfig(NamedTuple):
    """The parameters of a run, apart from the agent and the seed."""

    env: Env
    horizon: int
    comparator: PolicyClass | None
    delay: Delay = 0
    record: bool = False


def run_agent(
    created: CreatedAgent,
    config: RunConfig,
    seed: int,
    report_progress: ProgressCallback = ignore_progress,
) -> Run:
    """Train `created.agent` in place, on a copy of the environment."""
    agent, env = created.agent, copy.deepcopy(config.env)
    accumulator = RegretAccumulator(config.comparator, env, config.record)
    is_bound_applicable = _meets_bound_conditions(created, config)  # before the agent learns
    block_source = env_adapter.get_block_source(env)
    if block_source is not None and not config.delay and _supports_blocks(agent):
        _run_blocks(agent, block_source, accumulator, config.horizon, seed, report_progress)
    else:
        _run_steps(agent, env, accumulator, config, seed, report_progress)
    run = accumulator.finish_run(seed)
    if is_bound_applicable and not run.why_no_regret:
        _set_bound(run, agent, env, accumulator)
    return run


def check_episode_ended(terminated: bool, truncated: bool) -> None:
    if not (terminated or truncated):
        raise ValueError(
            "env.step() returned terminated=False and truncated=False, so env is not a bandit; "
            "expected one-step episodes"
        )


def _has_standard_methods(agent: AnyAgent) -> bool:
    return isinstance(agent, CompiledAgent) and env_adapter.inherits_methods(
        agent, CompiledAgent, "act", "observe"
    )


def _supports_blocks(agent: AnyAgent) -> bool:
    """Whether `play_rounds` equals single calls. It does not validate the rewards, in [0, 1]."""
    if not _has_standard_methods(agent):
        return False
    low, high = agent.reward_bounds
    return low <= 0 and high >= 1


def _meets_bound_conditions(created: CreatedAgent, config: RunConfig) -> bool:
    return (
        isinstance(created.agent, PolicyClassAgent)
        and _has_standard_methods(created.agent)
        and not created.agent.is_initialized
        and not config.delay
        and created.policies == config.comparator
    )


def _set_bound(run: Run, agent: AnyAgent, env: Env, accumulator: RegretAccumulator) -> None:
    kind = getattr(env.unwrapped, "kind", None)
    if kind is None or accumulator.tally is None:
        return
    tags = np.concatenate(accumulator.best_policy_tags)
    context = BoundContext(run.rounds, tags, kind, accumulator.tally.has_uniform_expert)
    if (bound := agent.compute_regret_bound(context)) is not None:
        low, high = agent.reward_range
        run.bound, run.bound_type = (high - low) * bound.curve, bound.bound_type


def _run_blocks(
    agent: AnyAgent,
    env: BanditEnv,
    accumulator: RegretAccumulator,
    horizon: int,
    seed: int,
    report_progress: ProgressCallback,
) -> None:
    env.reset(seed=seed)
    while remaining_count := horizon - accumulator.round_count:
        rounds = env.consume_rounds(remaining_count)
        actions, probabilities = agent.play_rounds(
            rounds.contexts, rounds.rewards, rounds.action_features, rounds.action_mask
        )
        block = PlayedRounds(
            rounds.contexts,
            actions,
            select_actions(rounds.rewards, actions),
            probabilities,
            all_rewards=rounds.rewards,
            mean_rewards=rounds.mean_rewards,
            candidates=rounds.action_features,
            masks=rounds.action_mask,
        )
        accumulator.add_block(block, is_last=len(actions) == remaining_count)
        report_progress(len(actions))


def _run_steps(
    agent: AnyAgent,
    env: Env,
    accumulator: RegretAccumulator,
    config: RunConfig,
    seed: int,
    report_progress: ProgressCallback,
) -> None:
    validate_action = create_action_validator(env, "the agent's action")
    queue = FeedbackQueue(config.delay, config.horizon) if config.delay else None
    for t in range(config.horizon):
        observation, _ = env.reset(seed=None if t else seed)
        context, observation = copy_if_mutable(observation), copy_if_mutable(observation)
        action = agent.act(context)
        env_action = validate_action(action)
        _, reward, terminated, truncated, info = env.step(env_action)
        check_episode_ended(terminated, truncated)
        accumulator.add_step(observation, action, env_action, float(reward), info)
        feedback = info.get("position_rewards", reward)
        if queue is None:
            agent.observe(context, action, feedback)
        else:
            for due in queue.advance_round(t, float(reward), (context, action, feedback)):
                agent.observe(*due)
        if (t + 1) % PROGRESS_INTERVAL == 0:
            report_progress(PROGRESS_INTERVAL)
    report_progress(config.horizon % PROGRESS_INTERVAL)
