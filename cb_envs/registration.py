"""Environment registration, and vector environments in which every step is a round."""

from collections.abc import Callable, Sequence

import gymnasium as gym

from cb_core.validation import validate_positive_integer

ENTRY_POINTS = {
    "cb/Tabular-v0": "stochastic.tabular:TabularEnv",
    "cb/Linear-v0": "stochastic.linear:LinearEnv",
    "cb/Logistic-v0": "stochastic.logistic:LogisticEnv",
    "cb/Wheel-v0": "stochastic.wheel:WheelEnv",
    "cb/Classification-v0": "stochastic.classification:ClassificationEnv",
    "cb/Recommendation-v0": "stochastic.recommendation:RecommendationEnv",
    "cb/Ranking-v0": "stochastic.ranking:RankingEnv",
    "cb/Slate-v0": "stochastic.slate:RecommendationSlateEnv",
    "cb/MultiLabel-v0": "stochastic.multilabel:MultiLabelEnv",
    "cb/Regression-v0": "stochastic.regression:RegressionEnv",
    "cb/Pricing-v0": "stochastic.pricing:PricingEnv",
    "cb/Sampled-v0": "stochastic.sampled:SampledEnv",
    "cb/LowerBound-v0": "stochastic.lower_bound:LowerBoundEnv",
    "cb/Sequence-v0": "adversarial.sequence:SequenceEnv",
    "cb/Trap-v0": "adversarial.trap:TrapEnv",
    "cb/Switching-v0": "adversarial.switching:SwitchingEnv",
    "cb/Drift-v0": "adversarial.drift:DriftEnv",
    "cb/Adaptive-v0": "adversarial.adaptive:AdaptiveEnv",
}


def register_envs() -> None:
    for env_id, entry_point in ENTRY_POINTS.items():
        # `BanditEnv` validates more strictly than Gymnasium's two default wrappers.
        gym.register(
            env_id, f"cb_envs.{entry_point}", disable_env_checker=True, order_enforce=False
        )


def make_vec(
    id: str,
    num_envs: int = 1,
    wrappers: Sequence[Callable[[gym.Env], gym.Wrapper]] | None = None,
    vectorization_mode: str = "sync",
    **kwargs: object,
) -> gym.vector.VectorEnv:
    """Make a vector environment in which every step plays one round in each sub-environment.

    Gymnasium's own `make_vec` would spend every second step on a reset. Here the observation and
    `info` belong to the next round, and the played round's `info` is `info["final_info"]`.

    Args:
        id: the environment's id.
        num_envs: the number of sub-environments.
        wrappers: applied to each sub-environment.
        vectorization_mode: "sync" or "async".
        kwargs: the arguments of the environment.

    Returns:
        A Gymnasium vector environment that resets within the same step.

    >>> envs = make_vec("cb/Tabular-v0", num_envs=3, means=[[0, 1]])
    >>> _ = envs.reset(seed=0)
    >>> [envs.step([1, 0, 1])[1].tolist() for _ in range(2)]
    [[1.0, 0.0, 1.0], [1.0, 0.0, 1.0]]
    """
    return gym.make_vec(
        id,
        num_envs=validate_positive_integer("num_envs", num_envs),
        vectorization_mode=vectorization_mode,
        vector_kwargs={"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP},
        wrappers=wrappers,
        **kwargs,
    )
