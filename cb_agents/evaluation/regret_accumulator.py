"""Accumulation of reward and regret during one run."""

import numpy as np

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env
from cb_agents.backend import FLOAT_MATRIX, FLOAT_VECTOR, INT_VECTOR, compile_function, jit
from cb_agents.backend.arithmetic import compute_max
from cb_agents.evaluation.blocks import (
    EnvAction,
    PlayedRounds,
    Step,
    concatenate_column,
    copy_if_mutable,
    stack_info,
    stack_steps,
)
from cb_agents.evaluation.run import Run
from cb_agents.policies.base import PolicyClass
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import NO_INDICES, NO_ROWS, NO_VALUES
from cb_envs.base import Info
from cb_envs.rounds import Contexts, Observation

# Checkpoints do not depend on the horizon. An oracle that must refit is called only at doublings.
CHECKPOINTS = np.unique(np.round(10 ** (np.arange(15 * 48) / 48)).astype(np.int64))
DOUBLING_CHECKPOINTS = 2 ** np.arange(50)
STEP_BUFFER_SIZE = 512
RECORDED_COLUMNS = (
    *("contexts", "actions", "rewards", "probabilities"),
    *("candidates", "masks", "decisions", "feedback"),
)
INFO_KEYS = "rewards", "mean_rewards", "position_rewards", "reward", "pseudo_regret"

MISSING_REWARDS = 'the environment does not report the reward of every action in info["rewards"]'
MODIFIED_REWARDS = 'a wrapper has changed the reward, which differs from info["rewards"][action]'
NO_COMPARATOR = "the candidates vary, so no policy class applies; see the pseudo-regret"
NO_SLATE_COMPARATOR = "no policy class has slates; the pseudo-regret is against the best slate"


class RegretAccumulator:
    """Takes rounds in blocks or one at a time, and stores only cumulative sums at checkpoints.

    Attributes:
        tally: the comparator's running totals, or None if there is no comparator.
        round_count: the number of rounds accumulated, excluding buffered steps.
        best_policy_tags: the tally's tags for the best policy at the checkpoints, by block.
    """

    def __init__(self, comparator: PolicyClass | None, env: Env, record: bool = False) -> None:
        self.tally = None if comparator is None else comparator.tally()
        self.round_count = 0
        self.best_policy_tags: list[IntArray] = []
        is_discrete = env_adapter.has_discrete_actions(env)
        self._action_count = env_adapter.get_action_count(env) if is_discrete else None
        self._is_approximate = comparator is not None and not comparator.exact
        must_refit = self.tally is not None and self.tally.keeps_history
        self._schedule = DOUBLING_CHECKPOINTS if must_refit else CHECKPOINTS
        self._sums = np.zeros(3)  # reward, best action's reward and pseudo-regret
        self._checkpoints: list[IntArray] = []
        self._checkpoint_sums: list[FloatArray] = []
        self._best_policy_rewards: list[FloatArray] = []
        self._has_means = True
        self._why_no_regret = ""
        if env_adapter.get_slate_size(env):
            self._why_no_regret = NO_SLATE_COMPARATOR
        elif comparator is None:
            self._why_no_regret = NO_COMPARATOR if is_discrete else MISSING_REWARDS
        self._steps: list[Step] = []
        self._records: list[list[Contexts]] | None = [] if record else None

    def add_step(
        self,
        observation: Observation,
        action: object,
        env_action: EnvAction,
        reward: float,
        info: Info,
    ) -> None:
        """Buffer one round. The caller must not modify `observation` afterwards."""
        if len(self._steps) == STEP_BUFFER_SIZE:
            self._flush_steps(is_last=False)
        info = {key: copy_if_mutable(info[key]) for key in INFO_KEYS if key in info}
        self._steps.append((observation, action, env_action, reward, info))

    def add_block(self, block: PlayedRounds, is_last: bool) -> None:
        start, self.round_count = self.round_count, self.round_count + len(block.actions)
        first, stop = self._schedule.searchsorted([start, self.round_count], "right")
        checkpoints = self._schedule[first:stop]
        if is_last and self.round_count not in checkpoints[-1:]:
            checkpoints = np.append(checkpoints, self.round_count)
        offsets = checkpoints - start
        checkpoint_sums = self._update_sums(block, offsets)
        if len(checkpoints):
            self._checkpoints.append(checkpoints)
            self._checkpoint_sums.append(checkpoint_sums)
        if self.tally is not None and block.all_rewards is not None and not self._why_no_regret:
            values, tags = self.tally.track_best_values(block.contexts, block.all_rewards, offsets)
            if len(checkpoints):
                self._best_policy_rewards.append(values)
                self.best_policy_tags.append(tags)
        if self._records is not None:
            columns = (getattr(block, name) for name in RECORDED_COLUMNS)
            self._records.append([None if column is None else column.copy() for column in columns])

    def finish_run(self, seed: int | None) -> Run:
        if self._steps:
            self._flush_steps(is_last=True)
        reward, best_action_reward, pseudo_regret = np.concatenate(self._checkpoint_sums).T
        run = Run(seed, np.concatenate(self._checkpoints), reward)
        run.why_no_regret = self._why_no_regret
        if not self._why_no_regret:
            run.best_policy_reward = np.concatenate(self._best_policy_rewards)
            run.best_action_reward = best_action_reward if self._is_approximate else None
        if self._has_means:
            run.pseudo_regret = pseudo_regret
        if self._records:
            for name, batches in zip(
                RECORDED_COLUMNS, zip(*self._records, strict=True), strict=True
            ):
                setattr(run, name, concatenate_column(batches))
        return run

    def _flush_steps(self, is_last: bool) -> None:
        steps, self._steps = self._steps, []
        block, reported_rewards = stack_steps(steps, self._action_count), None
        if self._action_count is None:
            reported_rewards = stack_info([step[-1] for step in steps], "reward", 1)
        elif block.all_rewards is not None:
            reported_rewards = select_actions(block.all_rewards, block.actions)
        if reported_rewards is None:
            self._why_no_regret, self._has_means = MISSING_REWARDS, False
        elif not np.allclose(reported_rewards, block.rewards, rtol=1e-6, atol=1e-9):
            self._why_no_regret, self._has_means = MODIFIED_REWARDS, False
        self.add_block(block, is_last)

    def _update_sums(self, block: PlayedRounds, offsets: IntArray) -> FloatArray:
        """Return the cumulative sums after each of `offsets` rows of the block."""
        all_rewards, means = block.all_rewards, block.mean_rewards
        if all_rewards is None or not self._is_approximate:
            all_rewards = NO_ROWS
        actions, regrets = block.actions, block.pseudo_regrets
        if means is None:
            means, actions = NO_ROWS, NO_INDICES
            self._has_means &= regrets is not None
        elif block.masks is not None:  # an unavailable action must not determine the maximum
            means = np.where(block.masks, means, select_actions(means, block.actions)[:, None])
        checkpoint_sums = np.empty((len(offsets), len(self._sums)))
        accumulate_sums = compile_function(_accumulate_sums, *ACCUMULATE_SIGNATURE)
        accumulate_sums(
            *(block.rewards, NO_VALUES if regrets is None else regrets, all_rewards, means),
            *(actions, offsets, self._sums, checkpoint_sums),
        )
        return checkpoint_sums


def select_actions(values: FloatArray, actions: IntArray) -> FloatArray:
    """Return `values[t, actions[t]]` for each round t."""
    return values[np.arange(len(actions)), actions]


ACCUMULATE_SIGNATURE = (
    *(FLOAT_VECTOR, FLOAT_VECTOR, FLOAT_MATRIX, FLOAT_MATRIX),
    *(INT_VECTOR, INT_VECTOR, FLOAT_VECTOR, FLOAT_MATRIX),
)


@jit
def _accumulate_sums(
    rewards: FloatArray,
    pseudo_regrets: FloatArray,
    all_rewards: FloatArray,
    means: FloatArray,
    actions: IntArray,
    offsets: IntArray,
    sums: FloatArray,
    out: FloatArray,
) -> None:
    reward, best_action_reward, pseudo_regret, row = sums[0], sums[1], sums[2], 0
    for t in range(len(rewards)):
        reward += rewards[t]
        if len(all_rewards):
            best_action_reward += compute_max(all_rewards[t])
        if len(means):
            pseudo_regret += compute_max(means[t]) - means[t, actions[t]]
        if len(pseudo_regrets):
            pseudo_regret += pseudo_regrets[t]
        if row < len(offsets) and offsets[row] == t + 1:
            out[row, 0], out[row, 1], out[row, 2] = reward, best_action_reward, pseudo_regret
            row += 1
    sums[0], sums[1], sums[2] = reward, best_action_reward, pseudo_regret
