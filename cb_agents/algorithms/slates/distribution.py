"""The distribution of one round's slate, whose propensities have closed forms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cb_core.arrays import FloatArray, IntArray


class Propensities(NamedTuple):
    """The probabilities of one action of a slate."""

    conditional: float  # at its position, given the actions at the earlier positions
    marginal: float  # at its position
    inclusion: float  # at any position
    symmetric: float  # the part of `marginal` that is the same at every position


class SlateDistribution:
    """A mixture of three ways to fill the positions.

    - *Sorted*: the action with the i-th highest score takes the i-th best position. If a draw from
      `probabilities` is none of these leading actions, it takes the worst position instead.
    - *Shuffled*: the leading actions in random order, which identifies the position effects.
    - *Uniform*: any actions in random order.

    Each draws uniformly without replacement from a range of the actions in order of score, so that
    ties are broken at random. The methods take and return *ranks*: indices into `order`.

    Args:
        scores: of the available actions.
        probabilities: the distribution over them from which a single action would be sampled.
        position_ranks: for each position, the number of better ones.
        shuffle_probability: of a shuffled slate, given that it is not uniform.
        epsilon: the probability of a uniform slate.
    """

    def __init__(
        self,
        scores: FloatArray,
        probabilities: FloatArray,
        position_ranks: Sequence[int],
        shuffle_probability: float,
        epsilon: float,
    ) -> None:
        keys, size = -scores, len(position_ranks)
        self.order: IntArray = keys.argsort()
        keys = keys[self.order]
        starts, stops = keys.searchsorted(keys[:size]), keys.searchsorted(keys[:size], "right")
        self._ties = list(zip(starts.tolist(), stops.tolist(), strict=True))  # of each rank
        self._position_ranks, self._leading_count = position_ranks, self._ties[-1][1]
        self._trailing_probabilities = probabilities[self.order[self._leading_count :]]
        self._trailing_total = min(float(self._trailing_probabilities.sum()), 1.0)
        self._uniform_weight, self._shuffled_weight = epsilon, (1 - epsilon) * shuffle_probability
        self._sorted_weight = (1 - epsilon) * (1 - shuffle_probability)

    def sample_ranks(self, rng: np.random.Generator) -> list[int]:
        """Return the rank of the action at each position."""
        size, ranks = len(self._ties), list[int]()
        component, trailing_draw, *draws = rng.random(size + 2).tolist()
        if component < self._uniform_weight:
            ranges = [(0, len(self.order))] * size
        elif component < self._uniform_weight + self._shuffled_weight:
            ranges = [(0, self._leading_count)] * size
        else:
            ranges = [self._ties[rank] for rank in self._position_ranks]
            if trailing_draw < self._trailing_total:
                cumulative = self._trailing_probabilities.cumsum()
                worst = self._position_ranks.index(size - 1)
                offset = cumulative.searchsorted(draws[worst] * cumulative[-1], "right")
                rank = self._leading_count + int(offset)
                ranges[worst] = rank, rank + 1
        for (start, stop), draw in zip(ranges, draws, strict=True):
            rank = start
            if stop - start > 1:
                used_ranks = sorted(used for used in ranks if start <= used < stop)
                rank += int(draw * (stop - start - len(used_ranks)))
                for used in used_ranks:
                    rank += used <= rank
            ranks.append(rank)
        return ranks

    def compute_propensities(self, ranks: Sequence[int]) -> list[Propensities]:
        """Return the probabilities of a slate of distinct `ranks`, or of its first positions."""
        size, count, leading_count = len(self._ties), len(self.order), self._leading_count
        uniform, shuffled = self._uniform_weight, self._shuffled_weight
        ordered = self._sorted_weight
        used_counts, results = [0] * size, []  # by the start of a range of ties
        for position, rank in enumerate(ranks):
            position_rank = self._position_ranks[position]
            start, stop = self._ties[position_rank]
            symmetric = self._uniform_weight / count
            if rank < leading_count:
                symmetric += self._shuffled_weight / leading_count
                shuffled /= max(leading_count - position, 1)
                marginal = conditional = float(start <= rank < stop)
                if position_rank == size - 1:
                    marginal = conditional = marginal * (1 - self._trailing_total)
                marginal /= stop - start
                conditional /= stop - start - used_counts[start]
                used_counts[start] += 1
                first, last = self._ties[min(rank, size - 1)]
                slot_count = last - first if last < size else size - first - self._trailing_total
                inclusion = slot_count / (last - first)
            else:
                shuffled, inclusion = 0.0, self._trailing_probabilities.item(rank - leading_count)
                marginal = conditional = inclusion if position_rank == size - 1 else 0.0
            uniform, ordered = uniform / (count - position), ordered * conditional
            total = uniform + shuffled + ordered
            if total > 0:  # the weights become those of the components given this prefix
                uniform, shuffled, ordered = uniform / total, shuffled / total, ordered / total
            marginal = symmetric + self._sorted_weight * marginal
            inclusion = size * symmetric + self._sorted_weight * inclusion
            results.append(
                Propensities(min(total, 1.0), min(marginal, 1.0), min(inclusion, 1.0), symmetric)
            )
        return results

    def compute_marginals(self) -> FloatArray:
        """Return positions × ranks probabilities."""
        size, count, leading_count = len(self._ties), len(self.order), self._leading_count
        marginals = np.zeros((size, count))
        for row, (start, stop) in zip(marginals, self._ties, strict=True):
            row[start:stop] = 1 / (stop - start)
        marginals[-1] *= 1 - self._trailing_total
        marginals[-1, leading_count:] = self._trailing_probabilities
        marginals = self._sorted_weight * marginals + self._uniform_weight / count
        marginals[:, :leading_count] += self._shuffled_weight / leading_count
        return marginals[list(self._position_ranks)]
