"""Scatter and gather between per-action values and items that each have one action."""

import numpy as np

from cb_agents.backend.arithmetic import fill_vector
from cb_agents.backend.decorators import jit
from cb_core.arrays import FloatArray
from cb_core.inputs import Array

MAX_VECTORIZED_ACTIONS = 8  # up to here, one SIMD pass per action beats one scalar pass
BLOCK_SIZE = 2048  # weights that stay in the CPU cache from one action's pass to the next


@jit
def sum_by_action(actions: Array, weights: FloatArray, sums: FloatArray) -> None:
    """Set `sums[a]` to the total of the weights whose action is a."""
    fill_vector(sums, 0.0)
    if len(sums) > MAX_VECTORIZED_ACTIONS:
        for k in range(len(weights)):
            sums[np.uint32(actions[k])] += weights[k]
        return
    for start in range(0, len(weights), BLOCK_SIZE):
        block_weights, block_actions = weights[start : start + BLOCK_SIZE], actions[start:]
        for action in range(len(sums)):
            total, code = 0.0, actions.dtype.type(action)
            for k in range(len(block_weights)):
                total += block_weights[k] if block_actions[k] == code else 0.0
            sums[action] += total


@jit
def add_by_action(actions: Array, rewards: FloatArray, totals: FloatArray) -> None:
    """Add `rewards[actions[k]]` to each `totals[k]`."""
    if len(rewards) > MAX_VECTORIZED_ACTIONS:
        for k in range(len(totals)):
            totals[k] += rewards[np.uint32(actions[k])]
        return
    for action in range(len(rewards)):
        reward, code = rewards[action], actions.dtype.type(action)
        if reward != 0:
            for k in range(len(totals)):
                totals[k] += reward if actions[k] == code else 0.0
