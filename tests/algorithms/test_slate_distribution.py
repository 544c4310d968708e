import itertools
import math
from collections import Counter, defaultdict

import numpy as np
import pytest

from cb_agents.algorithms.slates.distribution import SlateDistribution


def create_case(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 6))
    size = int(rng.integers(1, min(count, 3) + 1))
    scores = rng.integers(4, size=count).astype(float)  # with ties
    probabilities = rng.dirichlet(np.ones(count))
    shuffle_probability, epsilon = rng.choice([0.0, 0.3, 0.6], 2)
    return scores, probabilities, rng.permutation(size).tolist(), shuffle_probability, epsilon


def enumerate_slates(scores, probabilities, position_ranks, shuffle_probability, epsilon):
    """Return the probability of every slate, from the definition of the three components."""
    count, size, joint = len(scores), len(position_ranks), defaultdict(float)
    leading = [a for a in range(count) if scores[a] >= np.sort(scores)[-size]]
    for pool, weight in (range(count), epsilon), (leading, (1 - epsilon) * shuffle_probability):
        for slate in itertools.permutations(pool, size):
            joint[slate] += weight / math.perm(len(pool), size)
    for tie_order in itertools.permutations(range(count)):
        for drawn, probability in enumerate(probabilities):
            ranking = sorted(tie_order, key=lambda a: -scores[a])[:size]
            if drawn not in leading:
                ranking[-1] = drawn
            weight = (1 - epsilon) * (1 - shuffle_probability) * probability
            joint[tuple(ranking[r] for r in position_ranks)] += weight / math.factorial(count)
    return joint


@pytest.mark.parametrize("seed", range(40))
def test_propensities_match_enumeration(seed):
    case = create_case(seed)
    distribution, joint = SlateDistribution(*case), enumerate_slates(*case)
    order, marginals = distribution.order.tolist(), distribution.compute_marginals()
    for ranks in itertools.permutations(range(len(order)), len(case[2])):
        slate, prefix_probability = tuple(order[rank] for rank in ranks), 1.0
        for k, actual in enumerate(distribution.compute_propensities(ranks)):
            prefix_probability *= actual.conditional
            expected = (
                sum(p for s, p in joint.items() if s[: k + 1] == slate[: k + 1]),
                sum(p for s, p in joint.items() if s[k] == slate[k]),
                sum(p for s, p in joint.items() if slate[k] in s),
            )
            assert (prefix_probability, actual.marginal, actual.inclusion) == pytest.approx(
                expected
            )
            assert marginals[k, ranks[k]] == pytest.approx(actual.marginal)


@pytest.mark.parametrize("seed", range(20))
def test_sample_frequencies_match_enumeration(seed):
    case, sample_count = create_case(seed), 4000
    distribution, joint = SlateDistribution(*case), enumerate_slates(*case)
    order, rng = distribution.order.tolist(), np.random.default_rng(seed)
    counts = Counter(
        tuple(order[rank] for rank in distribution.sample_ranks(rng)) for _ in range(sample_count)
    )
    for slate in {*counts, *joint}:
        expected = sample_count * joint[slate]
        assert abs(counts[slate] - expected) <= 4.5 * math.sqrt(expected)
