"""Extremely randomized trees on the recent rounds, rebuilt one at a time."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from cb_agents.backend import INT, VOID, Interface, State, kernel, noinline_kernel, stored, variable
from cb_agents.backend.arithmetic import copy_vector, fill_vector
from cb_agents.models.bootstrap import LEHMER_MODULUS, LEHMER_MULTIPLIER
from cb_agents.models.stacked.replay_buffer import get_recent_slots
from cb_core.arrays import Float32Array, FloatArray, IntArray
from cb_core.validation import check_index_range, validate_index

TREE_COUNT = 16
MAX_ROW_COUNT, MAX_STORED_VALUES = 8192, 2**20
MAX_NODE_COUNT, MAX_NODE_OUTPUTS = 1024, 2**15  # of one tree; the second is nodes × outputs
MIN_SPLIT_SIZE = 8
SPLIT_COUNT, SPLIT_ATTEMPTS = 8, 3  # random splits that are compared; repeated if none has a gain
SPLIT_SAMPLE_SIZE = 128  # rows on which they are compared
IMPORTANT_NODE_COUNT = 128  # half of those splits reuse a column of this many top nodes
REBUILD_FRACTION = 1 / 64  # of the stored rows that arrive between two rebuilt trees
BASELINE_FRACTION = 0.5
POOLED = 0  # the output for the rounds of all arms; arm a has the output a + 1
# The statistics of a node. A prior is the parent's mean, shrunk in turn toward its own prior.
WEIGHT, REWARD, FINE_PRIOR, COARSE_PRIOR = range(4)
FINE_PRIOR_COUNT, COARSE_PRIOR_COUNT = 2.0, 50.0
# The rows of `Forest.outputs`. A share is a fraction of the leaf's weight.
FINE_MEAN, COARSE_MEAN, PLAY_SHARE, REWARD_SHARE = range(4)
FOREST_INTERFACE = Interface("Forest", build_tree=VOID(INT))  # compiles a call from Python


class Forest(State):
    """Trees with one output for each arm and one for all arms (Geurts and others, 2006).

    Each leaf's mean is shrunk toward those of its ancestors, at two strengths. A new round updates
    its leaves at once.
    """

    size: int = stored("size")
    next_row: int = stored("next_row")
    features: FloatArray = stored("features")
    row_outputs: IntArray = stored("row_outputs")
    rewards: FloatArray = stored("rewards")
    weights: FloatArray = stored("weights")
    columns: IntArray = stored("columns")  # trees × nodes
    thresholds: FloatArray = stored("thresholds")
    children: IntArray = stored("children")  # the first of two; 0 in a leaf
    statistics: Float32Array = stored("statistics")  # trees × nodes × statistics × outputs
    next_tree: int = stored("next_tree")
    pending_count: float = stored("pending_count")  # rows since the last rebuilt tree
    generator_state: int = stored("generator")
    mean_reward: float = variable()
    output_count: int = variable()  # that are in use

    def __init__(self, arm_capacity: int, context_width: int, candidate_width: int) -> None:
        width, output_count = context_width + candidate_width, arm_capacity + 1
        self.context_width = context_width
        capacity = min(MAX_STORED_VALUES // (width + 1) + 1, MAX_ROW_COUNT)
        node_count = min(MAX_NODE_OUTPUTS // output_count + 3, MAX_NODE_COUNT)
        self.size = self.next_row = self.next_tree = self.output_count = 0
        self.pending_count, self.mean_reward, self.generator_state = 0.0, 0.0, 1
        self.features = np.zeros((capacity, width))
        self.row_outputs, self.order = np.zeros((2, capacity), np.int64)
        self.rewards, self.weights = np.zeros((2, capacity))
        self.columns, self.children = np.zeros((2, TREE_COUNT, node_count), np.int64)
        self.thresholds = np.zeros((TREE_COUNT, node_count))
        self.statistics = np.zeros((TREE_COUNT, node_count, 4, output_count), np.float32)
        self.outputs, self.leaves = np.zeros((4, output_count)), np.zeros(TREE_COUNT, np.int64)
        self.starts, self.stops = np.zeros((2, node_count), np.int64)
        self.split_columns = np.zeros(SPLIT_COUNT, np.int64)
        self.split_thresholds, self.right_weights = np.zeros((2, SPLIT_COUNT))
        self.right_sums, self.sums = np.zeros((output_count, SPLIT_COUNT)), np.zeros(output_count)

    @noinline_kernel
    def find_leaves(self, x: FloatArray) -> None:
        """Descend all trees in step, so that their memory accesses overlap."""
        leaves, is_moving = self.leaves, len(x) > 0
        for tree in range(TREE_COUNT):
            leaves[tree] = 0
        while is_moving:
            is_moving = False
            for tree in range(TREE_COUNT):
                node = leaves[tree]
                child = self.children[tree, node]
                is_right = x[self.columns[tree, node]] > self.thresholds[tree, node]
                leaves[tree] = child + is_right if child else node
                is_moving |= child > 0

    @noinline_kernel
    def predict_outputs(self, start: int, stop: int) -> None:
        """Write these columns of `outputs`, for the leaves that were found last."""
        outputs = self.outputs
        for row in range(len(outputs)):
            fill_vector(outputs[row, start:stop], 0.0)
        for tree in range(TREE_COUNT):
            leaf = self.statistics[tree, self.leaves[tree]]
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
    def add_row(self, x: FloatArray, output: int, reward: float, weight: float) -> None:
        """Learn from the row whose leaves were found last. `output` may be `POOLED`."""
        row = self.next_row
        copy_vector(self.features[row], x)
        self.row_outputs[row], self.rewards[row] = output, reward
        self.weights[row] = weight
        self.size, self.next_row = max(self.size, row + 1), (row + 1) % len(self.rewards)
        for tree in range(TREE_COUNT):
            self.add_to_node(tree, self.leaves[tree], row)
        self.pending_count += 1
        if self.pending_count >= REBUILD_FRACTION * self.size:
            self.build_tree(self.next_tree)
            self.next_tree, self.pending_count = (self.next_tree + 1) % TREE_COUNT, 0.0

    @kernel
    def add_to_node(self, tree: int, node: int, row: int) -> None:
        statistics, output = self.statistics[tree, node], self.row_outputs[row]
        for i in range(1 + (output != POOLED)):
            statistics[WEIGHT, i * output] += self.weights[row]
            statistics[REWARD, i * output] += self.weights[row] * self.rewards[row]

    @kernel
    def draw_index(self, count: int) -> int:
        self.generator_state = self.generator_state * LEHMER_MULTIPLIER % LEHMER_MODULUS
        return self.generator_state * count >> 31

    @noinline_kernel
    def build_tree(self, tree: int) -> None:
        """Grow breadth first, while nodes remain."""
        order, starts, stops, children = self.order, self.starts, self.stops, self.children[tree]
        self.mean_reward, self.output_count = 0.0, 1
        for row in range(self.size):
            order[row] = row
            self.mean_reward += self.rewards[row] / self.size
            self.output_count = max(self.output_count, self.row_outputs[row] + 1)
        min_size = max(MIN_SPLIT_SIZE, 3 * self.size // len(children))
        starts[0], stops[0], node, node_count = 0, self.size, 0, 1
        while node < node_count:
            rows, children[node] = order[starts[node] : stops[node]], 0
            is_divisible = len(rows) >= min_size and node_count + 2 <= len(children)
            for _ in range(SPLIT_ATTEMPTS if is_divisible and self.features.shape[1] else 0):
                best = self.choose_split(rows, (tree + TREE_COUNT - 1) % TREE_COUNT)
                if best >= 0:
                    column, threshold = self.split_columns[best], self.split_thresholds[best]
                    middle = starts[node] + self.partition_rows(rows, column, threshold)
                    self.columns[tree, node], self.thresholds[tree, node] = column, threshold
                    starts[node_count], stops[node_count] = starts[node], middle
                    starts[node_count + 1], stops[node_count + 1] = middle, stops[node]
                    children[node], node_count = node_count, node_count + 2
                    break
            node += 1
        self.compute_statistics(tree, node_count)

    @kernel
    def partition_rows(self, rows: IntArray, column: int, threshold: float) -> int:
        """Move the rows at or below `threshold` to the front, and return their number."""
        count = 0
        for i in range(len(rows)):
            row = rows[i]
            rows[i], rows[count] = rows[count], row
            count += self.features[row, column] <= threshold
        return count

    @noinline_kernel
    def choose_split(self, rows: IntArray, previous_tree: int) -> int:
        """Draw splits, and return the index of the one that reduces variance most, or -1.

        The target of a row is a vector: its reward at `POOLED` and at its arm, and 0 elsewhere.
        """
        columns, thresholds = self.split_columns, self.split_thresholds
        sums, right_sums, right_weights = self.sums, self.right_sums, self.right_weights
        for k in range(SPLIT_COUNT):
            columns[k] = self.draw_index(self.features.shape[1])
            node = self.draw_index(self.draw_index(IMPORTANT_NODE_COUNT) + 1)
            node = min(node, self.children.shape[1] - 1)
            if k % 2 and self.children[previous_tree, node]:
                columns[k] = self.columns[previous_tree, node]
            first = self.features[rows[self.draw_index(len(rows))], columns[k]]
            second = self.features[rows[self.draw_index(len(rows))], columns[k]]
            thresholds[k], right_weights[k] = (first + second) / 2, 0.0
        for output in range(self.output_count):
            sums[output] = 0
            fill_vector(right_sums[output], 0.0)
        total_weight, baseline = 0.0, BASELINE_FRACTION * self.mean_reward
        for i in range(0, len(rows), len(rows) // SPLIT_SAMPLE_SIZE + 1):
            row = rows[i]
            x, output, weight = self.features[row], self.row_outputs[row], self.weights[row]
            target = weight * (self.rewards[row] - baseline)
            arm_target = target if output != POOLED else 0.0
            for k in range(SPLIT_COUNT):
                is_right = 1.0 if x[columns[k]] > thresholds[k] else 0.0
                right_weights[k] += is_right * weight
                right_sums[POOLED, k] += is_right * target
                right_sums[output, k] += is_right * arm_target
            total_weight += weight
            sums[POOLED] += target
            sums[output] += arm_target
        best, best_gain = -1, 1e-9
        for k in range(SPLIT_COUNT):
            share, gain = right_weights[k] / total_weight, 0.0
            for output in range(self.output_count):
                gain += (right_sums[output, k] - share * sums[output]) ** 2
            if 1e-9 < share < 1 - 1e-9 and gain > best_gain * share * (1 - share):
                best, best_gain = k, gain / (share * (1 - share))
        return best

    @noinline_kernel
    def compute_statistics(self, tree: int, node_count: int) -> None:
        """Sum the rows from the leaves up, and then pass the priors down."""
        statistics, children = self.statistics[tree], self.children[tree]
        for node in range(node_count - 1, -1, -1):
            child = children[node]
            for kind in WEIGHT, REWARD:
                for i in range(statistics.shape[2]):
                    total = statistics[child, kind, i] + statistics[child + 1, kind, i]
                    statistics[node, kind, i] = total if child else 0
            for i in range(self.starts[node], 0 if child else self.stops[node]):
                self.add_to_node(tree, node, self.order[i])
        for kind, count in (FINE_PRIOR, FINE_PRIOR_COUNT), (COARSE_PRIOR, COARSE_PRIOR_COUNT):
            fill_vector(statistics[0, kind], self.mean_reward)
            for node in range(node_count):
                parent, child = statistics[node], children[node]
                for i in range(parent.shape[1] if child else 0):
                    mean = (parent[REWARD, i] + count * parent[kind, i]) / (
                        parent[WEIGHT, i] + count
                    )
                    statistics[child, kind, i] = statistics[child + 1, kind, i] = mean

    def rescale_rewards(self, slope: float, offset: float) -> None:
        self.rewards[: self.size] = slope * self.rewards[: self.size] + offset
        statistics = self.statistics
        statistics[:, :, REWARD:] *= slope
        statistics[:, :, REWARD] += offset * statistics[:, :, WEIGHT]
        statistics[:, :, FINE_PRIOR:] += offset

    def fit_rows(
        self, features: FloatArray, outputs: IntArray, rewards: FloatArray, weights: FloatArray
    ) -> None:
        """Replace the rows by the last of these, and rebuild every tree."""
        size = self.size = min(len(rewards), len(self.rewards))
        self.next_row, start = size % len(self.rewards), len(rewards) - size
        self.features[:size], self.row_outputs[:size] = features[start:], outputs[start:]
        self.rewards[:size], self.weights[:size] = (
            rewards[start:],
            weights[start:],
        )
        build_tree = FOREST_INTERFACE.link(self).build_tree
        for tree in range(TREE_COUNT if size else 0):
            build_tree(tree)

    def copy_from(self, source: Self) -> None:
        rows = get_recent_slots(source.next_row, source.size)
        features = np.zeros((len(rows), self.features.shape[1]))
        context, candidate = np.hsplit(source.features[rows], [source.context_width])
        features[:, : context.shape[1]] = context
        features[:, self.context_width :][:, : candidate.shape[1]] = candidate
        self.generator_state = source.generator_state
        self.fit_rows(
            features, source.row_outputs[rows], source.rewards[rows], source.weights[rows]
        )

    def set_state(self, values: Mapping[str, object]) -> None:
        super().set_state(values)
        validate_index("size", self.size, len(self.rewards) + 1)
        validate_index("next_row", self.next_row, min(self.size + 1, len(self.rewards)))
        validate_index("next_tree", self.next_tree, TREE_COUNT)
        validate_index("generator", self.generator_state, LEHMER_MODULUS)
        check_index_range("row_outputs", self.row_outputs, len(self.sums))
        check_index_range("columns", self.columns, max(self.features.shape[1], 1))
        check_index_range("children", self.children, self.children.shape[1] - 1)
        if np.any((self.children > 0) & (self.children <= np.arange(self.children.shape[1]))):
            raise ValueError("children must follow their parent node")
