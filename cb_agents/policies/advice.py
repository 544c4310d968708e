"""The forms in which kernels read the advice of listed policies. Each has the same two kernels.

`sum_weights_by_action` totals the policies' weights by the action that they advise, and
`add_policy_rewards` adds to each policy's total the reward of that action.
"""

from cb_agents.backend import State, kernel
from cb_agents.backend.aggregation import add_by_action, sum_by_action
from cb_agents.backend.arithmetic import add_scaled, compute_dot, copy_vector
from cb_core.arrays import FloatArray
from cb_core.inputs import Array


class ActionAdvice(State):
    """The row contains each policy's action."""

    @kernel
    def sum_weights_by_action(self, row: FloatArray, weights: FloatArray, sums: FloatArray) -> None:
        sum_by_action(row, weights, sums)

    @kernel
    def add_policy_rewards(self, row: FloatArray, rewards: FloatArray, totals: FloatArray) -> None:
        add_by_action(row, rewards, totals)


class DistributionAdvice(State):
    """The row contains actions × policies probabilities."""

    @kernel
    def sum_weights_by_action(self, row: FloatArray, weights: FloatArray, sums: FloatArray) -> None:
        for action in range(len(sums)):
            sums[action] = compute_dot(weights, row[action * len(weights) :])

    @kernel
    def add_policy_rewards(self, row: FloatArray, rewards: FloatArray, totals: FloatArray) -> None:
        for action in range(len(rewards)):
            if rewards[action] != 0:
                start = action * len(totals)
                add_scaled(totals, rewards[action], row[start : start + len(totals)])


class TableAdvice(State):
    """The row contains an index into a contexts × policies table of actions."""

    def __init__(self, table: Array) -> None:
        self.table = table

    @kernel
    def sum_weights_by_action(self, row: FloatArray, weights: FloatArray, sums: FloatArray) -> None:
        sum_by_action(self.table[int(row[0])], weights, sums)

    @kernel
    def add_policy_rewards(self, row: FloatArray, rewards: FloatArray, totals: FloatArray) -> None:
        add_by_action(self.table[int(row[0])], rewards, totals)


class ConstantAdvice(State):
    """Policy a always advises action a."""

    @kernel
    def sum_weights_by_action(self, row: FloatArray, weights: FloatArray, sums: FloatArray) -> None:
        copy_vector(sums, weights)

    @kernel
    def add_policy_rewards(self, row: FloatArray, rewards: FloatArray, totals: FloatArray) -> None:
        add_scaled(totals, 1.0, rewards)


AdviceState = ActionAdvice | DistributionAdvice | TableAdvice | ConstantAdvice
