"""The structure of extremely randomized trees on a ring buffer of recent rounds."""

from collections.abc import Mapping

import numpy as np

from cb_agents.backend import State, kernel, noinline_kernel, stored, variable
from cb_agents.backend.arithmetic import copy_vector, fill_vector
from cb_agents.models.bootstrap import LEHMER_MODULUS, LEHMER_MULTIPLIER
from cb_core.arrays import FloatArray, IntArray
from cb_core.validation import check_index_range, validate_index

TREE_COUNT = 16
MAX_ROW_COUNT, MAX_STORED_VALUES = 8192, 2**20  # the second is rows × features
MAX_NODE_COUNT, MAX_NODE_OUTPUTS = 1024, 2**15  # of one tree; the second is nodes × outputs
MIN_SPLIT_SIZE = 8  # rows of a node
SPLIT_COUNT, SPLIT_ATTEMPTS = 8, 2  # random splits that are compared; repeated if none has a gain
SPLIT_SAMPLE_SIZE = 96  # rows on which they are compared
IMPORTANT_NODE_COUNT = 128  # half of the splits reuse a column of this many top nodes of a tree
BASELINE_FRACTION = 0.5  # of the mean reward; is subtracted, so that failures affect splits too
MIN_GAIN = MIN_SHARE = 1e-9  # of a split, and of its smaller side; less is rounding error
POOLED = 0  # the output for the rounds of all arms; arm a has the output a + 1


class RandomTrees(State):
    """Multi-output trees whose splits are the best of a few random ones (Geurts and others, 2006).

    Columns that the previous tree split on are drawn more often, which finds the few relevant
    ones among many. The random sequence is the same in every run.

    Attributes:
        leaves: of each tree, for the last `find_leaves`.
        order, starts, stops: after `grow_tree`, node i has the rows `order[starts[i]:stops[i]]`.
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
    generator_state: int = stored("generator")
    mean_reward: float = variable()
    output_count: int = variable()  # that the rows use

    def __init__(self, output_capacity: int, width: int) -> None:
        capacity = min(MAX_STORED_VALUES // (width + 1) + 1, MAX_ROW_COUNT)
        node_count = min(MAX_NODE_OUTPUTS // output_capacity + 3, MAX_NODE_COUNT)
        self.size = self.next_row = self.output_count = 0
        self.mean_reward, self.generator_state = 0.0, 1
        self.features = np.zeros((capacity, width))
        self.row_outputs, self.order = np.zeros((2, capacity), np.int64)
        self.rewards, self.weights = np.zeros((2, capacity))
        self.columns, self.children = np.zeros((2, TREE_COUNT, node_count), np.int64)
        self.thresholds = np.zeros((TREE_COUNT, node_count))
        self.leaves = np.zeros(TREE_COUNT, np.int64)
        self.starts, self.stops = np.zeros((2, node_count), np.int64)
        self.split_columns = np.zeros(SPLIT_COUNT, np.int64)
        self.split_thresholds, self.right_weights = np.zeros((2, SPLIT_COUNT))
        self.sums = np.zeros(output_capacity)
        self.right_sums = np.zeros((output_capacity, SPLIT_COUNT))

    @kernel
    def append_row(self, x: FloatArray, output: int, reward: float, weight: float) -> int:
        row = self.next_row
        copy_vector(self.features[row], x)
        self.row_outputs[row], self.rewards[row], self.weights[row] = output, reward, weight
        self.size, self.next_row = max(self.size, row + 1), (row + 1) % len(self.rewards)
        return row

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
    def grow_tree(self, tree: int) -> int:
        """Grow breadth first, while nodes remain. Return the number of nodes."""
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
                self.draw_splits(rows, (tree + TREE_COUNT - 1) % TREE_COUNT)
                best = self.choose_split(rows)
                if best >= 0:
                    column, threshold = self.split_columns[best], self.split_thresholds[best]
                    middle = starts[node] + self.partition_rows(rows, column, threshold)
                    self.columns[tree, node], self.thresholds[tree, node] = column, threshold
                    starts[node_count], stops[node_count] = starts[node], middle
                    starts[node_count + 1], stops[node_count + 1] = middle, stops[node]
                    children[node], node_count = node_count, node_count + 2
                    break
            node += 1
        return node_count

    @kernel
    def draw_index(self, count: int) -> int:
        self.generator_state = self.generator_state * LEHMER_MULTIPLIER % LEHMER_MODULUS
        return self.generator_state * count >> 31

    @noinline_kernel
    def draw_splits(self, rows: IntArray, previous_tree: int) -> None:
        columns, top_count = self.split_columns, min(IMPORTANT_NODE_COUNT, len(self.starts))
        for k in range(SPLIT_COUNT):
            columns[k] = self.draw_index(self.features.shape[1])
            node = self.draw_index(self.draw_index(top_count) + 1) if k % 2 else 0
            if k % 2 and self.children[previous_tree, node]:
                columns[k] = self.columns[previous_tree, node]
            first = self.features[rows[self.draw_index(len(rows))], columns[k]]
            second = self.features[rows[self.draw_index(len(rows))], columns[k]]
            self.split_thresholds[k] = (first + second) / 2

    @noinline_kernel
    def choose_split(self, rows: IntArray) -> int:
        """Return the index of the drawn split that reduces variance most, or -1.

        The target of a row is a vector: its reward at `POOLED` and at its arm, and 0 elsewhere.
        """
        columns, thresholds = self.split_columns, self.split_thresholds
        sums, right_sums, right_weights = self.sums, self.right_sums, self.right_weights
        fill_vector(right_weights, 0.0)
        for output in range(self.output_count):
            sums[output] = 0
            fill_vector(right_sums[output], 0.0)
        total_weight, baseline = 0.0, BASELINE_FRACTION * self.mean_reward
        for i in range(0, len(rows), len(rows) // SPLIT_SAMPLE_SIZE + 1):
            row = rows[i]
            x, output, weight = self.features[row], self.row_outputs[row], self.weights[row]
            target = weight * (self.rewards[row] - baseline)
            arm_sums = right_sums[output]
            for k in range(SPLIT_COUNT):
                is_right = 1.0 if x[columns[k]] > thresholds[k] else 0.0
                right_weights[k] += is_right * weight
                arm_sums[k] += is_right * target
            total_weight += weight
            sums[output] += target
        best, best_gain = -1, MIN_GAIN
        for k in range(SPLIT_COUNT):
            share, gain = right_weights[k] / total_weight, 0.0
            pooled_excess = right_sums[POOLED, k] - share * sums[POOLED]
            for output in range(POOLED + 1, self.output_count):
                excess = right_sums[output, k] - share * sums[output]
                gain, pooled_excess = gain + excess * excess, pooled_excess + excess
            gain += pooled_excess * pooled_excess
            if MIN_SHARE < share < 1 - MIN_SHARE and gain > best_gain * share * (1 - share):
                best, best_gain = k, gain / (share * (1 - share))
        return best

    @kernel
    def partition_rows(self, rows: IntArray, column: int, threshold: float) -> int:
        """Move the rows at or below `threshold` to the front, and return their number."""
        count = 0
        for i in range(len(rows)):
            row = rows[i]
            rows[i], rows[count] = rows[count], row
            count += self.features[row, column] <= threshold
        return count

    def set_state(self, values: Mapping[str, object]) -> None:
        super().set_state(values)
        validate_index("size", self.size, len(self.rewards) + 1)
        validate_index("next_row", self.next_row, min(self.size + 1, len(self.rewards)))
        validate_index("generator", self.generator_state, LEHMER_MODULUS)
        check_index_range("row_outputs", self.row_outputs, len(self.sums))
        check_index_range("columns", self.columns, max(self.features.shape[1], 1))
        check_index_range("children", self.children, self.children.shape[1] - 1)
        if np.any((self.children > 0) & (self.children <= np.arange(self.children.shape[1]))):
            raise ValueError("children must have higher indices than their parent node")
