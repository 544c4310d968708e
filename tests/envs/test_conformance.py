"""The conformance suite, parametrized over all environments."""

import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import data_equivalence
from helpers import draw_rounds, run_python
from scipy import sparse

import cb_envs
from cb_envs.registration import ENTRY_POINTS
from cb_envs.testing import check_env

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(list("abcdefgh"), 5)) for _ in range(60)]
TABLE = pd.DataFrame(
    {"query": RNG.integers(9, size=60), "x": RNG.random(60), "label": RNG.integers(3, size=60)}
)
REQUIRED_ARGUMENTS = {
    "cb/Sequence-v0": {"contexts": RNG.normal(size=(3000, 2)), "rewards": RNG.random((3000, 3))},
    "cb/Sampled-v0": {"sampler": lambda rng, n: (rng.normal(size=(n, 2)), rng.random((n, 3)))},
    "cb/Ranking-v0": {"data": TABLE},
}
RAW_DATA = {
    "text": (TEXTS, TABLE.label),
    "text and numbers": TABLE.assign(query=TEXTS),
    "sparse": (sparse.random(60, 5000, 0.001, random_state=0), TABLE.label),
}
CASES = {env_id: (env_id, REQUIRED_ARGUMENTS.get(env_id, {})) for env_id in ENTRY_POINTS}
CASES |= {name: ("cb/Classification-v0", {"data": data}) for name, data in RAW_DATA.items()}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def env(case):
    return gym.make(case[0], **case[1])


def get_arrays(observation):
    return list(observation.values()) if isinstance(observation, dict) else [observation]


def get_action(env, index):
    return np.full(env.action_space.shape, index) if env.action_space.shape else index


def test_passes_check_env(env):
    check_env(env)


def test_passes_stable_baselines_checker(env, recwarn):
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env)
    # It warns about every 2-D Box, although its policies flatten one.
    # It also prefers actions from -1 to 1, although it rescales any bounded ones.
    expected = "action_features has an unconventional|symmetric and normalized"
    assert all(re.search(expected, str(item.message)) for item in recwarn)


@pytest.mark.parametrize(
    "name", ["cb/Recommendation-v0", "cb/Ranking-v0", "cb/Slate-v0", *RAW_DATA]
)
def test_maskable_ppo_trains(name):
    sb3_contrib = pytest.importorskip("sb3_contrib")
    env = gym.make(CASES[name][0], **CASES[name][1])
    policy = "MultiInputPolicy" if env.unwrapped.has_candidates else "MlpPolicy"
    model = sb3_contrib.MaskablePPO(policy, env, n_steps=32, batch_size=32, n_epochs=1, seed=0)
    initial_parameters = model.policy.parameters_to_vector()
    parameters = model.learn(32).policy.parameters_to_vector()
    assert np.isfinite(parameters).all()
    assert not np.array_equal(parameters, initial_parameters)


def test_rounds_do_not_depend_on_request_sizes(env):
    if env.unwrapped.kind == "adaptive":
        with pytest.raises(TypeError, match="adaptive"):
            draw_rounds(env, 1)
        return
    expected = draw_rounds(env, 1500)
    env.reset(seed=0)
    blocks = [env.unwrapped.rounds(n) for n in (1, 127, 1, 1000, 371)]
    assert np.array_equal(expected.rewards, np.concatenate([block.rewards for block in blocks]))
    create_observations = env.unwrapped.create_observations
    observations = [row for block in blocks for row in create_observations(block)]
    assert data_equivalence(observations, list(create_observations(expected)), exact=True)
    if expected.mean_rewards is not None:
        assert np.abs((expected.rewards - expected.mean_rewards).mean(axis=0)).max() < 0.05


def test_modifying_returned_arrays_does_not_change_rounds(env):
    def generate_outputs(modifies_arrays):
        for round_index in range(140):
            for seed in None if round_index else 0, None:
                yield from record_arrays(get_arrays(env.reset(seed=seed)[0]), modifies_arrays)
            yield from record_arrays([env.unwrapped.action_masks()], modifies_arrays)
            observation, reward, *_, info = env.step(get_action(env, 0))
            yield reward
            yield from record_arrays([*get_arrays(observation), *info.values()], modifies_arrays)

    def record_arrays(arrays, modifies_arrays):
        for array in arrays:
            yield np.asarray(array).tobytes()
            if modifies_arrays and np.ndim(array):
                array.fill(0)

    expected = list(generate_outputs(False))
    assert list(generate_outputs(True)) == expected
    assert list(generate_outputs(False)) == expected


def test_assigned_np_random_generates_the_rounds(env):
    def play_with_generator(seed):
        env.np_random = np.random.default_rng(seed)
        return [(env.reset()[0], env.step(get_action(env, 0))[4]) for _ in range(50)]

    expected = play_with_generator(5)
    assert data_equivalence(play_with_generator(5), expected, exact=True)
    if env.spec.id != "cb/Sequence-v0":  # which draws no random numbers
        assert not data_equivalence(play_with_generator(99), expected, exact=True)


def test_second_step_requires_reset(env):
    env.reset(seed=0)
    for action in False, np.int8(0), np.array(0):
        env.reset()
        env.step(get_action(env, action))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(get_action(env, 0))


def test_every_vector_step_is_a_round(env, case):
    vector_env = cb_envs.make_vec(case[0], num_envs=2, **case[1])
    vector_env.reset(seed=5)
    for round_index in range(20):
        _, rewards, *_, info = vector_env.step([get_action(env, 0), get_action(env, 1)])
        env.reset(seed=None if round_index else 6)
        _, expected_reward, *_, expected_info = env.step(get_action(env, 1))
        assert rewards[1] == expected_reward
        assert np.array_equal(info["final_info"]["rewards"][1], expected_info["rewards"])


class UnseededEnv(cb_envs.BanditEnv):
    def __init__(self):
        super().__init__(gym.spaces.Discrete(9), 2)

    def draw(self, rng, start, n):
        return cb_envs.Rounds(np.random.default_rng().integers(9, size=n), np.ones((n, 2)))


def test_check_env_detects_an_unseeded_generator():
    with pytest.raises(AssertionError, match="randomness"):
        check_env(UnseededEnv())


def test_import_does_not_load_numba_or_pandas():
    code = "import sys, cb_envs; print({'numba', 'pandas', 'cb_agents'} & set(sys.modules))"
    assert run_python("-c", code).stdout == "set()\n"
