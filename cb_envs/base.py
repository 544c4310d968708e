"""The base class, which implements the one-step protocol. A subclass only generates rounds."""

import copy
from abc import abstractmethod
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.random_streams import Stream, create_instance_generator
from cb_core.validation import (
    check_array_size,
    validate_index,
    validate_integer,
    validate_positive_integer,
)
from cb_envs.rounds import (
    Block,
    Contexts,
    Observation,
    Observations,
    Rounds,
    concatenate_blocks,
    validate_block,
)
from cb_envs.spaces import check_context_space, create_candidate_space

Kind = Literal["iid", "oblivious", "adaptive"]
Info = dict[str, Any]
StepResult = tuple[Observation, float, bool, bool, Info]

# A block's size depends only on the index of its first round, so the rounds do not depend on how
# they are requested. Changing these constants changes the rounds of every environment.
FIRST_BLOCK_ROUNDS = 128
MIN_BLOCK_ROUNDS = 64
MAX_BLOCK_ROUNDS = 8192
TARGET_BLOCK_ELEMENTS = 2**17

SAMPLE_SEED = 0xCB5EED  # of the rounds from which `sample_contexts` takes its contexts
UNKNOWN_SEED = -1  # Gymnasium's `np_random_seed` after an assignment to `np_random`
EMPTY_BLOCK = Rounds(np.empty(0), np.empty((0, 0)))


class BanditEnv(gym.Env):
    """A contextual bandit: `reset` returns a context, and `step` a reward that ends the episode.

    Subclasses implement `draw`, and may set `kind`, `length` and `max_rounds`.

    Args:
        observation_space: the space of the context, `Discrete` or a flat `Box`.
        n_actions: the number of actions, or the largest number of candidates in a round.
        render_mode: accepted for Gymnasium's sake; nothing is rendered.
        action_feature_space: a flat `Box` for the features of one candidate, if the candidates
            change between rounds. `draw` then returns `CandidateRounds`, and the observation is a
            `Dict` of "context", "action_features" and "action_mask".

    Attributes:
        kind: "iid" if rounds are independent draws from one distribution, "oblivious" if they
            are otherwise independent of the actions, "adaptive" if they depend on earlier actions.
        length: the evaluator's default horizon.
        max_rounds: the number of rounds after which `step` raises, if there is a limit.
        has_raw_contexts: whether a block's contexts are a DataFrame or a sparse matrix, of which
            the observations are `HashedObservation`s.
    """

    kind: Kind = "oblivious"
    length: int | None = None
    max_rounds: int | None = None
    has_raw_contexts = False
    _validates_blocks = True
    _cursor: int  # the row of the next round in the current block
    _awaits_action: bool  # between `reset` and `step`

    def __init__(
        self,
        observation_space: spaces.Space,
        n_actions: int,
        render_mode: str | None = None,
        *,
        action_feature_space: spaces.Box | None = None,
    ) -> None:
        check_context_space(observation_space)
        self.n_actions = validate_positive_integer("n_actions", n_actions)
        self.context_space = self.observation_space = observation_space
        self.action_feature_space = action_feature_space
        check_array_size("a block of rounds", FIRST_BLOCK_ROUNDS, self._count_round_elements())
        if action_feature_space is not None:
            self.observation_space = create_candidate_space(
                observation_space, action_feature_space, self.n_actions
            )
        self.action_space = spaces.Discrete(self.n_actions)
        self.metadata = {"render_modes": [], **self.metadata}  # vector environments write to it
        self.render_mode = render_mode
        self._discard_rounds()

    @abstractmethod
    def draw(self, rng: np.random.Generator, start: int, n: int) -> Block:
        """Generate rounds `start` to `start + n - 1`, taking all randomness from `rng`.

        Calls are in order, and `start` is 0 after every seeded `reset`.

        Returns:
            `n` rounds.
        """

    @property
    def has_candidates(self) -> bool:
        return self.action_feature_space is not None

    @property
    def rounds_played(self) -> int:
        return self._block_start + self._cursor

    @property
    def np_random(self) -> np.random.Generator:
        """Assigning a generator restarts at round 0, and draws the rounds from that generator."""
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        gym.Env.np_random.fset(self, generator)  # type: ignore[attr-defined]
        self._discard_rounds()

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """Return the observation of the next round. A `seed` restarts at round 0.

        `options` is ignored.
        """
        if seed is not None:
            super().reset(seed=validate_integer("seed", seed))
            self._discard_rounds()
        if self._cursor >= self._buffered_count or self._awaits_action:
            return self._prepare_step(), {}
        self._awaits_action = True
        return self._step_buffers[0][self._cursor], {}

    def step(self, action: Any) -> StepResult:
        """Play `action`. Return the context, the reward, True, False and `info`."""
        if not self._awaits_action:
            raise gym.error.ResetNeeded("each round is an episode: call reset() before step()")
        if not isinstance(action, int) or not 0 <= action < self.n_actions:
            action = validate_index("action", action, self.n_actions)
        row = self._cursor
        if row == self._buffered_count:
            raise RuntimeError(
                f"all max_rounds={self.max_rounds:,} rounds have been played; "
                "call reset(seed=...) to restart"
            )
        _, observations, block_rewards, block_means = self._step_buffers
        if block_rewards is None:
            rewards = self.generate_adaptive_rewards(self._block.contexts[row], action)
        else:
            rewards = block_rewards[row]
        info = {"rewards": rewards}
        if block_means is not None:
            info["mean_rewards"] = block_means[row]
        self._cursor = row + 1
        self._awaits_action = False
        return observations[row], rewards.item(int(action)), True, False, info

    def action_masks(self) -> BoolArray:
        """Return which actions are available in the next `step`. sb3-contrib calls this."""
        if not self.has_candidates:
            return np.ones(self.n_actions, bool)
        return np.array(self._get_current_round().action_mask)[0]

    def rounds(self, n: int) -> Block:
        """Consume the next `n` rounds, which `step` would have played, and return new arrays."""
        remaining_count = validate_positive_integer("n", n)
        check_array_size(
            "the rounds", remaining_count, self._count_round_elements(), hint="use a smaller n"
        )
        if self.max_rounds is not None and remaining_count > self.max_rounds - self.rounds_played:
            raise ValueError(
                f"n is {n:,}, but only {self.max_rounds - self.rounds_played:,} rounds are left"
            )
        blocks = []
        while remaining_count:
            blocks.append(self.consume_rounds(remaining_count))
            remaining_count -= len(blocks[-1].rewards)
        return concatenate_blocks(blocks)

    def consume_rounds(self, max_count: int) -> Block:
        """Consume up to `max_count` rounds, and return views that must not be modified."""
        if self.kind == "adaptive":
            raise TypeError("adaptive rewards depend on the actions; use reset() and step()")
        if self._cursor == len(self._block.rewards):
            self._draw_block()
        block = self._block.slice_rows(self._cursor, self._cursor + max_count)
        self._cursor += len(block.rewards)
        self._awaits_action = False
        return block

    def sample_contexts(self, n: int) -> Contexts:
        """Return a deterministic sample of up to `n` contexts, without consuming a round."""
        env_copy = copy.deepcopy(self)
        env_copy.reset(seed=SAMPLE_SEED)
        return env_copy.rounds(min(n, self.max_rounds or n)).contexts

    def create_observations(self, block: Block) -> Observations:
        """Return a sequence with one observation per round, sharing no memory with `block`."""
        contexts = block.contexts.astype(self.context_space.dtype)
        if isinstance(block, Rounds):
            return contexts
        assert self.action_feature_space is not None
        features = block.action_features.astype(self.action_feature_space.dtype)
        masks = block.action_mask.astype(np.int8)
        return [
            {"context": context, "action_features": action_features, "action_mask": mask}
            for context, action_features, mask in zip(contexts, features, masks, strict=True)
        ]

    def generate_adaptive_rewards(self, context: Observation, action: int) -> FloatArray:
        """Return every action's reward in `context`, if the block's rewards are empty.

        They must not depend on `action`, which is passed to be recorded for later rounds.
        """
        raise NotImplementedError

    def _discard_rounds(self) -> None:
        self._round_rng: np.random.Generator | None = None
        self._block: Block = EMPTY_BLOCK
        self._step_buffers: tuple[Any, ...] = ()  # of the block's first `_buffered_count` rounds
        self._block_start = self._cursor = self._buffered_count = 0
        self._awaits_action = False

    def _draw_block(self) -> None:
        if self._round_rng is None:
            seed = self.np_random_seed
            is_assigned = seed == UNKNOWN_SEED
            self._round_rng = (
                self.np_random if is_assigned else Stream.ROUNDS.create_generator(seed)
            )
        start = self.rounds_played
        round_count = min(
            max(start, FIRST_BLOCK_ROUNDS),
            max(TARGET_BLOCK_ELEMENTS // self._count_round_elements(), MIN_BLOCK_ROUNDS),
            MAX_BLOCK_ROUNDS,
        )
        if self.max_rounds is not None:
            round_count = min(round_count, self.max_rounds - start)
        block = self.draw(self._round_rng, start, round_count)
        if self._validates_blocks:
            block = validate_block(
                block, round_count, self.n_actions, self.context_space, self.action_feature_space
            )
        self._block, self._block_start, self._cursor, self._buffered_count = block, start, 0, 0

    def _count_round_elements(self) -> int:
        context_width = sum(self.context_space.shape or (1,))
        candidate_width = sum(getattr(self.action_feature_space, "shape", ()))
        return context_width + self.n_actions * (1 + candidate_width)

    def _get_current_round(self) -> Block:
        """Return the next round, or the last if none is left: autoreset needs an observation."""
        if self._cursor == len(self._block.rewards) and self.rounds_played != self.max_rounds:
            self._draw_block()
        row = min(self._cursor, len(self._block.rewards) - 1)
        return self._block.slice_rows(row, row + 1)

    def _prepare_step(self) -> Observation:
        """Fill the buffers of `reset` and `step` if necessary, and return a new observation."""
        current_round = self._get_current_round()
        if not self._buffered_count:
            # Each row of these copies is returned once, which is cheaper than a copy per call.
            block = self._block
            self._step_buffers = (
                self.create_observations(block),
                self.create_observations(block),
                block.rewards.copy() if block.rewards.size else None,
                copy.copy(block.mean_rewards),
            )
            self._buffered_count = len(block.rewards)
        self._awaits_action = True
        return self.create_observations(current_round)[0]

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Copy the mutable state, and share the spec and all read-only arrays."""
        for value in vars(self).values():
            if value is self.spec or (isinstance(value, np.ndarray) and not value.flags.writeable):
                memo[id(value)] = value
        env_copy = memo[id(self)] = copy.copy(self)
        vars(env_copy).update(copy.deepcopy(vars(self), memo))
        return env_copy


class BuiltInEnv(BanditEnv):
    """An environment whose blocks are valid by construction. Users' subclasses are validated."""

    def __init_subclass__(cls) -> None:
        cls._validates_blocks = not cls.__module__.startswith("cb_envs.")


def sample_row_indices(row_count: int, max_count: int) -> IntArray:
    """Return a deterministic sample, without replacement, of up to `max_count` row indices."""
    if max_count >= row_count:
        return np.arange(row_count)
    return create_instance_generator(0).choice(row_count, max_count, replace=False)
