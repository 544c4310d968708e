"""Evaluation of one agent on one environment, over several seeds."""

from collections.abc import Iterable

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env, Policies
from cb_agents.evaluation import arguments
from cb_agents.evaluation.agent_factory import AgentFactory, AgentSpecification
from cb_agents.evaluation.delays import Delay, validate_delay
from cb_agents.evaluation.result import Result, RunMetadata
from cb_agents.evaluation.run import Run
from cb_agents.evaluation.runner import RunConfig, run_agent
from cb_agents.policies.base import PolicyClass
from cb_core.progress import show_progress


def evaluate(
    agent: AgentSpecification,
    env: str | Env,
    horizon: int | None = None,
    seeds: int | Iterable[int] = 1,
    policies: Policies | None = None,
    against: Policies | None = None,
    record: bool = False,
    delay: Delay = 0,
) -> Result:
    """Run copies of an agent on copies of an environment, and measure their regret.

    The run for seed `s` equals the hand-written loop with `env.reset(seed=s)` and an agent
    constructed with `seed=s`.

    Args:
        agent: a name, a pair `(name, settings)`, any object with `act` and `observe`, or a function
            from a seed to such an object. A copy of an `Agent` keeps its learned state.
        env: an id or an environment.
        horizon: the number of rounds in a run. The default is the environment's length, else the
            agent's own horizon, else 10,000.
        seeds: a count or a list.
        policies: the policy class of a named agent: a class, or "constant", "tabular", "stumps",
            "trees" or "linear".
        against: the comparator class, in the same forms. The default is `policies`, else the class
            of each seed's agent, else tabular policies for `Discrete` contexts and stumps for a
            `Box`.
        record: store every round, for `Result.actions` and `Result.to_log`.
        delay: the number of rounds by which each reward is delayed, or a function of `(reward)` or
            `(reward, round_index)` that returns it. A reward with delay `math.inf` is dropped.

    Returns:
        The reward and the regret of each seed, over time.

    >>> result = evaluate("exp4", "cb/Tabular-v0", horizon=1_000, seeds=3)
    >>> result.regret.shape, bool(result.regret.mean() < result.bound)
    ((3,), True)
    """
    factory = AgentFactory.from_specification(agent)
    seeds, delay = arguments.validate_seeds(seeds), validate_delay(delay)
    env, horizon = arguments.resolve_env_and_horizon(env, horizon, getattr(agent, "horizon", None))
    policies = arguments.validate_optional_class("policies", policies, env)
    uses_agent_class = against is None and policies is None
    if policies is None and factory.takes_policies:
        policies = env_adapter.create_default_policies(env)
    runs: list[Run] = []
    comparator: PolicyClass | None = None
    first_comparator, comparator_varies = None, False
    with show_progress(len(seeds) * horizon, "rounds") as report_progress:
        for seed in seeds:
            created = factory.create_agent(env, horizon, seed, policies)
            if uses_agent_class and created.policies is not None:
                comparator = arguments.resolve_comparator(env, None, created.policies)
            elif not runs:
                comparator = arguments.resolve_comparator(env, against, policies)
            if not runs:
                first_comparator = comparator
            comparator_varies |= comparator != first_comparator
            config = RunConfig(env, horizon, comparator, delay, record)
            runs.append(run_agent(created, config, seed, report_progress))
    env_name = env_adapter.get_env_name(env)
    metadata = RunMetadata.from_env(factory.label, env_name, env, first_comparator)
    if comparator_varies:
        metadata = metadata._replace(against=f"each seed's own class, such as {metadata.against}")
    return Result(metadata, runs)
