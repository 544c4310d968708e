"""Evaluation of Stable-Baselines3 algorithms. Requires the `sb3` extra."""

import copy
from collections.abc import Iterable

from gymnasium import spaces
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from cb_agents.algorithms.env_adapter import Env, Policies
from cb_agents.evaluation.arguments import resolve_env_and_horizon, validate_seeds
from cb_agents.evaluation.recorder import RegretRecorder
from cb_agents.evaluation.result import Result

# With its defaults, PPO updates twice in 4,096 rounds and barely outperforms the uniform policy.
PPO_SETTINGS = {"n_steps": 128, "batch_size": 64, "n_epochs": 4, "learning_rate": 3e-3, "gamma": 0}


def evaluate(
    algorithm: type,
    env: str | Env,
    horizon: int | None = None,
    seeds: int | Iterable[int] = 1,
    against: Policies | None = None,
    **settings: object,
) -> Result:
    """Train a new model for each seed, on the same rounds as `cb_agents.evaluate`.

    Args:
        algorithm: a class such as `PPO`, `DQN` or sb3-contrib's `MaskablePPO`.
        env, horizon, seeds, against: as in `cb_agents.evaluate`.
        settings: the arguments of its constructor. The default `policy` is "MlpPolicy", or
            "MultiInputPolicy" for a `Dict` observation.

    Returns:
        The `Result` of all seeds.
    """
    env, horizon = resolve_env_and_horizon(env, horizon)
    is_dict = isinstance(env.observation_space, spaces.Dict)
    settings = {"policy": "MultiInputPolicy" if is_dict else "MlpPolicy"} | settings
    results = []
    for seed in validate_seeds(seeds):
        recorder = RegretRecorder(copy.deepcopy(env), against)
        model = algorithm(env=recorder, seed=seed, **settings)
        model.learn(horizon, StopTrainingOnMaxEpisodes(horizon))  # else it completes the rollout
        results.append(recorder.result(algorithm.__name__))
    return Result(results[0].metadata, [result.runs[0] for result in results])
