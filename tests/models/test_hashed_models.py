"""The hashed models against plain transcriptions of their formulas."""

import itertools

import numpy as np
import pytest

from cb_agents.models.hashed import crossed_terms, weight_table
from cb_agents.models.hashed.action_terms import ActionTerms
from cb_agents.models.hashed.candidate_model import CandidateState
from cb_agents.models.hashed.links import IdentityLink, LogisticLink, compute_mean_probability
from cb_agents.models.hashed.sparse_scaler import SparseScaler, TfIdfScaler
from cb_agents.models.hashed.weight_table import WeightTable
from cb_agents.models.stacked.centroids import Centroids
from cb_core.features.hashing import hash_token
from cb_core.rounds import Round, RoundLayout


def create_sparse_round(indices, values):
    round = Round(actions=np.arange(2))
    round.context_indices, round.context_values = np.array(indices), np.array(values, float)
    return round


def compute_z_scores(history):
    deviations = np.std(history, axis=0)
    scores = (history[-1] - np.mean(history, axis=0)) / np.where(deviations > 0, deviations, np.inf)
    return scores / np.sqrt(len(scores))  # equivalent to dividing the prior among the features


def test_crossed_terms_match_assumed_density_filtering_on_explicit_products(monkeypatch):
    monkeypatch.setattr(weight_table, "PRIOR_LEARNING_RATE", 0.0)
    rng, state = (
        np.random.default_rng(0),
        CandidateState(RoundLayout(1, 2, True, True, 3), IdentityLink()),
    )
    contexts, candidates, posterior = [], [], {}
    for _ in range(25):
        contexts.append(rng.normal(5, 2, 2))
        candidates.append(rng.normal(0, 100, 3))
        user, item = (hash_token(f"{name}={rng.integers(3)}") for name in ("user", "item"))
        reward, weight = rng.random(), rng.uniform(0.5, 2)
        round = create_sparse_round([user], [1])
        round.context, round.actions = contexts[-1], np.array([0])
        round.candidate_features, round.candidate_offsets = candidates[-1][None], np.array([0, 1])
        round.candidate_indices, round.candidate_values = np.array([item]), np.ones(1)
        state.update(round, 0, reward, weight)

        left = {None: 1, user: 1} | dict(enumerate(compute_z_scores(contexts)))
        right = {None: 1, item: 1} | dict(enumerate(compute_z_scores(candidates)))
        pairs = list(itertools.product(left, right))
        priors = [
            crossed_terms.INTERACTION_VARIANCE,
            crossed_terms.MAIN_EFFECT_VARIANCE,
            crossed_terms.INTERCEPT_VARIANCE,
        ]
        x = np.array([left[i] * right[j] for i, j in pairs])
        means, variances = np.array([posterior.get(p, (0, priors[p.count(None)])) for p in pairs]).T
        gains = variances * x / (variances @ x**2 + 4 / weight)
        means, variances = means + gains * (reward - means @ x), variances * (1 - gains * x)
        posterior |= dict(zip(pairs, zip(means, variances, strict=True), strict=True))

        mean, deviation = np.zeros((2, 1))
        state.predict(round, mean, deviation)
        is_specific = np.array([j is not None for _, j in pairs])
        assert mean[0] == pytest.approx(means @ x, abs=1e-6)
        assert deviation[0] ** 2 == pytest.approx((variances * is_specific) @ x**2 / 4, rel=1e-5)


def test_prior_variances_separate_signal_from_noise():
    rng, table = np.random.default_rng(0), WeightTable(200, np.full(2, 0.3))
    effects = rng.normal(0, 2, 100)
    for signal_slot, noise_slot in rng.integers(100, size=(3000, 2)):
        terms = (signal_slot, 0), (100 + noise_slot, 1)
        score, variance = np.sum([table.get_posterior(*term) for term in terms], axis=0)
        error = effects[signal_slot] + rng.normal() - score
        for slot, group in terms:
            table.update_weight(slot, group, 1.0, error, variance + 1)
        table.update_priors(1.0)
    signal_variance, noise_variance = 1 / table.prior_precisions
    assert signal_variance > 2
    assert noise_variance < 0.1


def test_weight_keeps_following_a_change_after_much_evidence():
    table = WeightTable(1, np.ones(1))
    for target, count in (0, 3000), (1, 500):
        for _ in range(count):
            mean, variance = table.get_posterior(0, 0)
            table.update_weight(0, 0, 1.0, target - mean, variance + 0.01)
    assert table.get_posterior(0, 0)[0] > 0.99


def test_mean_probability_approximates_the_gaussian_integral():
    noise = np.random.default_rng(0).normal(size=100_000)
    for score, variance in (0.5, 0.1), (-3, 1), (2, 9):
        expected = np.mean(1 / (1 + np.exp(-score - np.sqrt(variance) * noise)))
        assert compute_mean_probability(score, variance) == pytest.approx(expected, abs=0.015)


def test_dispersion_is_one_for_binary_rewards_and_less_for_others():
    binary, continuous, rng = LogisticLink(), LogisticLink(), np.random.default_rng(0)
    for _ in range(5000):
        binary.linearize(float(rng.random() < 0.01), -4.6, 0.0)
        continuous.linearize(rng.normal(0.5, 0.1), 0.0, 0.0)
    assert binary.get_dispersion() == pytest.approx(1)
    assert continuous.get_dispersion() == pytest.approx(0.1**2 / 0.25, rel=0.2)


def test_sparse_scaler_normalizes_each_namespace():
    scaler, indices = SparseScaler(), np.array([3, 4, hash_token("city=Oslo")])
    scaler.add_sample(indices, np.array([300.0, 400, 1]))
    assert [scaler.scale_value(3, 300), scaler.scale_value(indices[2], 1)] == [0.6, 1]


def test_centroid_cosines_match_explicit_tf_idf_vectors():
    rng, terms = np.random.default_rng(0), ActionTerms(2, 1.0, TfIdfScaler())
    documents = rng.poisson(0.8, (12, 9)).astype(float)
    rounds = [create_sparse_round(np.flatnonzero(row), row[row > 0]) for row in documents]
    for round in rounds:
        terms.scaler.add_sample(round.context_indices, round.context_values)
    centroids, weights = Centroids(2, len(terms.table.evidence)), rng.random(12)
    for index, round in enumerate(rounds):
        centroids.add_sample(round, terms, index % 2, weights[index])
    centroids.compute_cosines(rounds[0], terms)

    vectors = documents * (0.5 + np.log(13 / (np.count_nonzero(documents, axis=0) + 1)))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    sums = np.array([weights[action::2] @ vectors[action::2] for action in (0, 1)])
    expected = sums @ vectors[0] / np.linalg.norm(sums, axis=1)
    np.testing.assert_allclose(centroids.cosines, expected, rtol=1e-5)


def test_scores_of_all_actions_match_those_of_single_actions():
    terms, round = ActionTerms(3, 1.0, SparseScaler()), create_sparse_round([5, 2**62], [2, -1])
    terms.update_weights(round, 1, 0.7, 9.0)
    scores, variances = np.zeros((2, 3))
    terms.predict_scores(round, scores, variances)
    np.testing.assert_allclose(scores, [0, 0.7 * 5 / 9, 0], rtol=1e-6)
    expected = [terms.predict_score(round, action) for action in range(3)]
    np.testing.assert_allclose(np.c_[scores, variances], expected)
