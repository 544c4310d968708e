"""cb/Sampled-v0"""

import copy
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from cb_core.inputs import Array
from cb_core.random_streams import create_instance_generator
from cb_core.validation import (
    MAX_MAGNITUDE,
    format_value,
    validate_finite_array,
    validate_positive_integer,
)
from cb_envs.base import BanditEnv
from cb_envs.rounds import Rounds, validate_contexts
from cb_envs.spaces import create_bounding_space, create_symmetric_box

Sampler = Callable[[np.random.Generator, int], tuple[Array, ...]]
SHAPE_INFERENCE_ROUNDS = 16
CONTEXT_COUNT_INFERENCE_ROUNDS = 20_000


class SampledEnv(BanditEnv):
    """Independent rounds from your own distribution.

    Args:
        sampler: `sampler(rng, n)` returns `(contexts, rewards)` for n rounds, or
            `(contexts, rewards, mean_rewards)`. Flat non-negative integers give `Discrete`
            contexts, and an n × d array a `Box`. Rewards are n × actions, in [0, 1].
        n_contexts: the number of `Discrete` contexts. By default it is inferred from 20,000 draws.

    >>> def sampler(rng, n):
    ...     contexts = rng.normal(size=(n, 2))
    ...     return contexts, contexts > 0
    >>> SampledEnv(sampler).n_actions
    2
    """

    kind = "iid"

    def __init__(
        self, sampler: Sampler, n_contexts: int | None = None, render_mode: str | None = None
    ) -> None:
        if not callable(sampler):
            raise TypeError(f"sampler must be a function of (rng, n), not {format_value(sampler)}")
        self.sampler = sampler
        rng = create_instance_generator(0)
        contexts, rewards, _ = self.draw(rng, 0, SHAPE_INFERENCE_ROUNDS)
        space: spaces.Space
        if n_contexts is not None:
            space = spaces.Discrete(validate_positive_integer("n_contexts", n_contexts))
        elif contexts.ndim == 1:
            space = create_bounding_space(
                self.draw(rng, 0, CONTEXT_COUNT_INFERENCE_ROUNDS).contexts
            )
        else:
            space = create_symmetric_box(contexts.shape[1], MAX_MAGNITUDE)
        n_actions = validate_finite_array("rewards", rewards, 2, 0, 1).shape[1]
        super().__init__(space, n_actions, render_mode)
        copy.deepcopy(self).reset(seed=0)  # validates a block before any run starts

    def draw(self, rng: np.random.Generator, start: int, n: int) -> Rounds:
        sample = self.sampler(rng, n)
        if not isinstance(sample, tuple | list) or len(sample) not in (2, 3):
            raise TypeError(f"sampler must return (contexts, rewards), not {format_value(sample)}")
        contexts, *reward_arrays = map(copy.copy, sample)  # the sampler may reuse its arrays
        return Rounds(validate_contexts(contexts), *reward_arrays)
