"""The base models of `Auto` against plain NumPy. Their kernels run in the interpreter here."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist

from cb_agents.models.stacked import discriminant, forest, local_gp, random_trees
from cb_agents.models.stacked.block_ridge import BlockRidge, InverseGram
from cb_agents.models.stacked.dense_encoder import DenseEncoder
from cb_agents.models.stacked.dense_models import DenseModels
from cb_agents.models.stacked.replay_buffer import ReplayBuffer
from cb_agents.models.standardizer import Standardizer
from cb_core.features.hashing import hash_token

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(40, 5)), RNG.uniform(0.5, 2, 40)
TARGETS, LABELS = RNG.random(40), RNG.integers(3, size=40)


def compute_block_inverse(x, block_size):
    blocks = np.arange(x.shape[1]) // block_size
    return np.linalg.inv((x.T * WEIGHTS @ x + np.eye(x.shape[1])) * (blocks == blocks[:, None]))


@pytest.mark.parametrize("block_size", [1, 2, 8])
def test_inverse_gram_inverts_each_block_and_grows(block_size):
    gram, wider = InverseGram(1, np.ones(5), block_size), InverseGram(1, np.ones(7), 1)
    log_ratio = sum(gram.add_sample(0, x, weight) for x, weight in zip(X, WEIGHTS, strict=True))
    expected = compute_block_inverse(X, block_size)
    np.testing.assert_allclose(gram.entries[0], expected[gram.get_coordinates()])
    assert log_ratio == pytest.approx(-np.linalg.slogdet(expected)[1])
    gram.set_pair_products(X[0])
    assert gram.pair_products @ gram.entries[0] == pytest.approx(X[0] @ expected @ X[0])
    wider.copy_from(gram)
    np.testing.assert_allclose(wider.entries[0], [*expected.diagonal(), 1, 1])


def test_block_ridge_with_one_block_is_weighted_ridge():
    ridge = BlockRidge(np.zeros((1, 5)), np.ones(5))
    for x, target, weight in zip(X, TARGETS, WEIGHTS, strict=True):
        ridge.add_sample(0, x, target, weight)
    expected = compute_block_inverse(X, 5) @ (X.T * WEIGHTS @ TARGETS)
    np.testing.assert_allclose(ridge.coefficients[0], expected)


def test_rescaling_the_ridge_equals_learning_rescaled_rewards():
    rescaled, expected = (DenseModels(2, 5) for _ in range(2))
    for x, target in zip(X, TARGETS, strict=True):
        rescaled.ridge.add_sample(0, np.append(1, x), target, 1.0)
        expected.ridge.add_sample(0, np.append(1, x), 3 * target - 1, 1.0)
    rescaled.rescale_rewards(3, -1)
    np.testing.assert_allclose(rescaled.ridge.coefficients, expected.ridge.coefficients, atol=1e-12)


def test_discriminant_matches_gaussian_densities():
    model, posteriors, query = discriminant.Discriminant(3, 5), np.zeros((2, 3)), X[0] / 2
    for x, label in zip(X, LABELS, strict=True):
        model.add_sample(label, x, 1.0)
    model.predict_posteriors(query, *posteriors)
    counts, classes = np.bincount(LABELS), [X[label == LABELS] for label in range(3)]
    sizes = counts + discriminant.MEAN_PRIOR_COUNT
    means = [x.sum(axis=0) / size for x, size in zip(classes, sizes, strict=True)]
    scatters = [x.T @ x - n * np.outer(m, m) for x, n, m in zip(classes, sizes, means, strict=True)]
    pooled_prior, class_prior = discriminant.POOLED_PRIOR_COUNT, model.class_prior_count
    pooled = (sum(scatters) + pooled_prior * np.eye(5)) / (len(X) + pooled_prior)
    covariances = (
        [pooled * (1 + 1 / (count + 1)) for count in counts],
        [
            (scatter + class_prior * np.eye(5)) / (count + class_prior)
            for scatter, count in zip(scatters, counts, strict=True)
        ],
    )
    for posterior, by_class in zip(posteriors, covariances, strict=True):
        scores = np.log1p(counts) + [
            stats.multivariate_normal.logpdf(query, mean, covariance)
            for mean, covariance in zip(means, by_class, strict=True)
        ]
        expected = special.softmax(discriminant.INVERSE_TEMPERATURE * scores)
        np.testing.assert_allclose(posterior, expected)


def test_local_process_and_its_gradient_match_numpy():
    buffer, gp, moments = ReplayBuffer(3, 5), local_gp.LocalGaussianProcess(5), Standardizer(5)
    for x, label, target, weight in zip(X, LABELS, TARGETS, WEIGHTS, strict=True):
        moments.add_sample(x)
        buffer.append_round(x, np.zeros(8, np.float32), label, target, weight)
    moments.update_scales()
    buffer.due_feature_count = 5
    buffer.refit_features(moments.means, moments.scales)
    gp.find_neighbors(buffer, X[0] / 2)
    points, query, metric = buffer.points[:5, :40].T, gp.points[-1, :5], gp.metric[:5].astype(float)
    slots = cdist([query], points, w=metric)[0].argsort()[: local_gp.NEIGHBOR_COUNT]
    slots = slots[LABELS[slots] == 0]

    def predict_reward(logs):
        rows = np.vstack([points[slots], query])
        kernel = np.exp(-cdist(rows, rows, w=metric * np.exp(logs[1] + logs[2:])))
        noise = np.diag(local_gp.INITIAL_NOISE * np.exp(logs[0]) / WEIGHTS[slots])
        return np.linalg.solve(kernel[:-1, :-1] + noise, kernel[-1, :-1]) @ TARGETS[slots]

    gp.solve_weights(0)
    expected = predict_reward(np.zeros(7))
    assert gp.weights[: len(slots)] @ TARGETS[slots] == pytest.approx(expected, abs=1e-5)
    gp.compute_gradient(TARGETS[slots])
    slopes = [(predict_reward(step) - expected) / 1e-6 for step in 1e-6 * np.eye(7)]
    np.testing.assert_allclose(gp.gradient, slopes, rtol=0.01, atol=1e-6)


def fit_forest(features, outputs, rewards):
    model = forest.Forest(3, features.shape[1], 0)
    model.fit_rows(features, outputs, rewards, np.ones(len(rewards)))
    return model


def test_forest_shrinks_each_leaf_toward_its_ancestors():
    model, query = fit_forest(X, LABELS + 1, TARGETS), X[0] / 2
    trees, expected = model.trees, np.zeros(4)
    for tree in range(random_trees.TREE_COUNT):
        node, is_inside, means = 0, np.ones(len(X), bool), np.full(4, TARGETS.mean())
        while True:
            masks = np.array([is_inside, *(is_inside & (arm == LABELS) for arm in range(3))])
            prior_count = forest.FINE_PRIOR_COUNT
            means = (masks @ TARGETS + prior_count * means) / (masks.sum(axis=1) + prior_count)
            if not trees.children[tree, node]:
                break
            column, threshold = trees.columns[tree, node], trees.thresholds[tree, node]
            is_inside &= (X[:, column] > threshold) == (query[column] > threshold)
            node = trees.children[tree, node] + (query[column] > threshold)
        assert node > 0
        expected += means / random_trees.TREE_COUNT
    trees.find_leaves(query)
    model.predict_outputs(0, 4)
    np.testing.assert_allclose(model.outputs[forest.FINE_MEAN], expected, rtol=1e-5)


def test_forest_finds_the_relevant_column_among_many():
    features = np.random.default_rng(0).normal(size=(1000, 40))
    trees = fit_forest(features, np.zeros(1000, np.int64), 1.0 * (features[:, 7] > 0)).trees
    assert np.mean(trees.columns[-8:, 0] == 7) >= 0.5


def test_forest_refuses_a_saved_cycle():
    state = fit_forest(X, LABELS + 1, TARGETS).get_state()
    state["trees"]["children"][0, 1] = 1
    with pytest.raises(ValueError, match="children must have higher indices"):
        forest.Forest(3, 5, 0).set_state(state)


def test_dense_encoder_gives_columns_to_segments_rather_than_to_users():
    encoder, rng = DenseEncoder(0), np.random.default_rng(0)
    for t in range(1500):
        tokens = f"user={rng.integers(10**5)}", f"segment={rng.integers(20)}"
        encoder.fit_row(np.array(list(map(hash_token, tokens))), np.ones(2), float(t))
    keys = encoder.categories.keys[: encoder.categories.size]
    assert {hash_token(f"segment={value}") for value in range(20)} <= set(keys.tolist())
    assert encoder.width <= 32


@pytest.mark.parametrize("index", [0, 5, 500])
def test_standardizer_recovers_from_an_outlier(index):
    values, moments = np.random.default_rng(0).normal(3, 2, (1000, 1)), Standardizer(1)
    values[index] = 1e9
    for row in values:
        moments.add_sample(row)
    moments.update_scales()
    assert moments.means[0] == pytest.approx(3, abs=1)
    assert 1 < 1 / moments.scales[0] < 4
