"""A random forest of every arm's reward, whose trees are rebuilt one at a time."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from cb_agents.backend import INT, VOID, Interface, State, kernel, noinline_kernel, stored
from cb_agents.backend.arithmetic import fill_vector, normalize_weights
from cb_agents.models.stacked.random_trees import POOLED, TREE_COUNT, RandomTrees
from cb_agents.models.stacked.replay_buffer import get_recent_slots
from cb_core.arrays import Float32Array, FloatArray, IntArray
from cb_core.validation import validate_index

REBUILD_FRACTION = 1 / 32  # of the stored rows that arrive between two rebuilt trees
# The statistics of a node. A prior is the parent's mean, shrunk in turn toward its own prior.
WEIGHT, REWARD, FINE_PRIOR, COARSE_PRIOR = range(4)
FINE_PRIOR_COUNT, COARSE_PRIOR_COUNT = 2.0, 50.0
# The rows of `Forest.outputs`. A share is a fraction of the leaf's weight.
FINE_MEAN, COARSE_MEAN, PLAY_SHARE, REWARD_SHARE = range(4)
POSTERIOR_ITERATIONS, MIN_POSTERIOR = 3, 0.01
FOREST_INTERFACE = Interface("Forest", rebuild_tree=VOID(INT))  # compiles the call from Python


class Forest(State):
    """Reads the features of a context followed by those of a candidate.

    It has an output for each arm and one for all arms. Each leaf's mean is shrunk toward those of
    its ancestors, at two strengths. A new round updates its leaves at once.
    """

    trees: RandomTrees = stored("trees")
    statistics: Float32Array = stored("statistics")  # trees × nodes × statistics × outputs
    next_tree: int = stored("next_tree")
    pending_count: float = stored("pending_count")  # rows since the last rebuilt tree

    def __init__(self, arm_capacity: int, context_width: int, candidate_width: int) -> None:
        self.context_width, self.next_tree, self.pending_count = context_width, 0, 0.0
        self.trees = RandomTrees(arm_capacity + 1, context_width + candidate_width)
        self.statistics = np.zeros((*self.trees.children.shape, 4, arm_capacity + 1), np.float32)
        self.outputs = np.zeros((4, arm_capacity + 1))
        self.posterior, self.failure_odds = np.zeros((2, arm_capacity))

    @noinline_kernel
    def predict_outputs(self, start: int, stop: int) -> None:
        """Write these columns of `outputs`, for the leaves that were found last."""
        outputs = self.outputs
        for row in range(len(outputs)):
            fill_vector(outputs[row, start:stop], 0.0)
        for tree in range(TREE_COUNT):
            leaf = self.statistics[tree, self.trees.leaves[tree]]
            scale = 1 / (TREE_COUNT * (leaf[WEIGHT, POOLED] + 1))
            for i in range(start, stop):
                weight, reward = leaf[WEIGHT, i], leaf[REWARD, i]
                fine = (reward + FINE_PRIOR_COUNT * leaf[FINE_PRIOR, i]) / (
                    weight + FINE_PRIOR_COUNT
                )
                coarse = reward + COARSE_PRIOR_COUNT * leaf[COARSE_PRIOR, i]
                outputs[FINE_MEAN, i] += fine / TREE_COUNT
                outputs[COARSE_MEAN, i] += coarse / (weight + COARSE_PRIOR_COUNT) / TREE_COUNT
                outputs[PLAY_SHARE, i] += scale * weight
                outputs[REWARD_SHARE, i] += scale * reward

    @noinline_kernel
    def predict_posterior(self, arm_count: int) -> None:
        """Estimate from `outputs` which arm is right if exactly one is.

        Expectation maximization divides the failures of each arm among the other arms.
        """
        posterior, odds = self.posterior[:arm_count], self.failure_odds
        plays, rewards = self.outputs[PLAY_SHARE, 1:], self.outputs[REWARD_SHARE, 1:]
        for arm in range(arm_count):
            posterior[arm] = max(self.outputs[FINE_MEAN, arm + 1], MIN_POSTERIOR)
        for _ in range(POSTERIOR_ITERATIONS):
            normalize_weights(posterior)
            total = MIN_POSTERIOR
            for arm in range(arm_count):
                odds[arm] = max(plays[arm] - rewards[arm], 0.0) / (1 - posterior[arm] + 1e-9)
                total += odds[arm]
            for arm in range(arm_count):
                posterior[arm] = max(rewards[arm], 0.0) + posterior[arm] * (total - odds[arm])
        normalize_weights(posterior)

    @noinline_kernel
    def add_row(self, x: FloatArray, output: int, reward: float, weight: float) -> None:
        """Learn from the row whose leaves were found last. `output` may be `POOLED`."""
        row = self.trees.append_row(x, output, reward, weight)
        for tree in range(TREE_COUNT):
            self.add_to_node(tree, self.trees.leaves[tree], row)
        self.pending_count += 1
        if self.pending_count >= REBUILD_FRACTION * self.trees.size:
            self.rebuild_tree(self.next_tree)
            self.next_tree, self.pending_count = (self.next_tree + 1) % TREE_COUNT, 0.0

    @kernel
    def add_to_node(self, tree: int, node: int, row: int) -> None:
        trees, statistics = self.trees, self.statistics[tree, node]
        output, weight = trees.row_outputs[row], trees.weights[row]
        for i in range(1 + (output != POOLED)):
            statistics[WEIGHT, i * output] += weight
            statistics[REWARD, i * output] += weight * trees.rewards[row]

    @noinline_kernel
    def rebuild_tree(self, tree: int) -> None:
        """Grow the tree, sum the rows from the leaves up, and then pass the priors down."""
        trees, statistics = self.trees, self.statistics[tree]
        node_count, children = trees.grow_tree(tree), trees.children[tree]
        for node in range(node_count - 1, -1, -1):
            child = children[node]
            for kind in WEIGHT, REWARD:
                for i in range(statistics.shape[2]):
                    total = statistics[child, kind, i] + statistics[child + 1, kind, i]
                    statistics[node, kind, i] = total if child else 0
            for i in range(trees.starts[node], 0 if child else trees.stops[node]):
                self.add_to_node(tree, node, trees.order[i])
        for kind, count in (FINE_PRIOR, FINE_PRIOR_COUNT), (COARSE_PRIOR, COARSE_PRIOR_COUNT):
            fill_vector(statistics[0, kind], trees.mean_reward)
            for node in range(node_count):
                parent, child = statistics[node], children[node]
                for i in range(parent.shape[1] if child else 0):
                    mean = (parent[REWARD, i] + count * parent[kind, i]) / (
                        parent[WEIGHT, i] + count
                    )
                    statistics[child, kind, i] = statistics[child + 1, kind, i] = mean

    def rescale_rewards(self, slope: float, offset: float) -> None:
        self.trees.rewards[:] = slope * self.trees.rewards + offset
        statistics = self.statistics
        statistics[:, :, REWARD:] *= slope
        statistics[:, :, REWARD] += offset * statistics[:, :, WEIGHT]
        statistics[:, :, FINE_PRIOR:] += offset

    def fit_rows(
        self, features: FloatArray, outputs: IntArray, rewards: FloatArray, weights: FloatArray
    ) -> None:
        """Replace the rows by the last of these, and rebuild every tree."""
        trees = self.trees
        size = trees.size = min(len(rewards), len(trees.rewards))
        trees.next_row, start = size % len(trees.rewards), len(rewards) - size
        trees.features[:size], trees.row_outputs[:size] = features[start:], outputs[start:]
        trees.rewards[:size], trees.weights[:size] = rewards[start:], weights[start:]
        rebuild_tree = FOREST_INTERFACE.link(self).rebuild_tree
        for tree in range(TREE_COUNT if size else 0):
            rebuild_tree(tree)

    def copy_from(self, source: Self) -> None:
        trees = source.trees
        rows = get_recent_slots(trees.next_row, trees.size)
        features = np.zeros((len(rows), self.trees.features.shape[1]))
        context, candidate = np.hsplit(trees.features[rows], [source.context_width])
        features[:, : context.shape[1]] = context
        features[:, self.context_width :][:, : candidate.shape[1]] = candidate
        self.trees.generator_state = trees.generator_state
        self.fit_rows(features, trees.row_outputs[rows], trees.rewards[rows], trees.weights[rows])

    def set_state(self, values: Mapping[str, object]) -> None:
        super().set_state(values)
        validate_index("next_tree", self.next_tree, TREE_COUNT)
