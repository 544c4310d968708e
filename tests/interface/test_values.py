"""One value gives the same features, and is learned, however it is written."""

import json

import numpy as np
import pandas as pd
import pytest

import cb_agents
from cb_core.features import FeatureEncoder, RowBuffer

AGENT_NAMES = ["SquareCB", "LinUCB", "Auto"]
PAIRS = {
    "integers": ({"v": [1, 0]}, {"v": [0, 1]}),
    "booleans": ({"v": [True, False]}, {"v": [False, True]}),
    "integer arrays": ({"v": np.array([1, 0])}, {"v": np.array([0, 1])}),
    "boolean arrays": ({"v": np.array([True, False])}, {"v": np.array([False, True])}),
    "large ids": ({"user_id": 2**62 + 1}, {"user_id": 2**62 + 2}),
    "nested ids": ({"user": {"id": 2**62 + 1}}, {"user": {"id": 2**62 + 2}}),
    "lists of ids": ({"viewed": [2**62 + 1]}, {"viewed": [2**62 + 2]}),
    "objects": ({"j": [{"kind": "soup"}, {"size": 1}]}, {"j": [{"size": 1}, {"kind": "stew"}]}),
}


def encode_entries(context):
    """Return the features of a context, by column name or by hash."""
    encoder = FeatureEncoder()
    dense, indices, values = encoder.fit_row(context)
    return dict(zip([*encoder.feature_names, *indices], [*dense, *values], strict=True))


@pytest.mark.parametrize("name", AGENT_NAMES)
@pytest.mark.parametrize("pair", PAIRS)
def test_two_values_with_different_best_actions_are_learned(pair, name):
    agent, contexts = getattr(cb_agents, name)(2, seed=0), PAIRS[pair]
    for best_action in np.random.default_rng(0).integers(2, size=400):
        action = agent.act(contexts[best_action])
        agent.observe(contexts[best_action], action, action == best_action)
    assert agent.probabilities_batch(contexts).diagonal().min() > 0.9


def test_id_column_of_a_table_equals_the_id_of_a_dict():
    frame, encoder = pd.DataFrame({"user_id": [2**62 + 1, 2**62 + 2]}), FeatureEncoder()
    encoder.fit(frame)
    expected = [encoder.encode_row({"user_id": str(user)})[1].item() for user in frame["user_id"]]
    assert encoder.encode_batch(frame).indices.tolist() == expected
    assert len(set(expected)) == 2


def test_list_of_objects_is_the_union_of_their_fields():
    objects = [{"kind": "soup", "count": 1}, {"kind": "salad", "size": "large", "count": 2}]
    expected = encode_entries({"j": {"kind": ["salad", "soup"], "size": "large", "count": 3}})
    assert encode_entries({"j": objects}) == encode_entries({"j": objects[::-1]}) == expected


@pytest.mark.parametrize("vector", [np.array([3, 1, 4, 1, 5]), np.array([0.5, 1, 2, 3, 4])])
def test_array_equals_its_json(vector):
    assert encode_entries({"v": vector}) == encode_entries(
        json.loads(f'{{"v": {vector.tolist()}}}')
    )


@pytest.mark.parametrize("text", ["My card has not arrived", "我的卡还没有收到", "บัตรยังไม่มาถึง"])
def test_text_field_gets_what_a_bare_string_gets(text):
    expected = encode_entries(text)
    assert encode_entries({"text": text}) == expected
    other_field = encode_entries({"title": text})
    assert list(other_field.values()) == list(expected.values())
    assert not other_field.keys() & expected.keys()


@pytest.mark.parametrize("value", ["Oslo", "北京", "123e4567-e89b-12d3-a456-426614174000"])
def test_short_string_or_generated_id_is_one_category(value):
    assert list(encode_entries({"key": value}).values()) == [1.0]


def test_dense_encoder_keeps_long_categories_and_hashes_unique_text():
    encoder = FeatureEncoder.create_dense()
    encoder.fit([{"method": "Bank transfer (automatic)"}] * 2)
    assert "method=Bank transfer (automatic)" in encoder.feature_names
    encoder.fit(
        [{"message": f"这是第{index}条很长的消息"} for index in range(40)], check_names=False
    )
    assert not any(name.startswith("message=") for name in encoder.feature_names)
    assert encoder.encode_row({"message": "另一条很长的消息"})[0].any()


@pytest.mark.parametrize("create_value", [lambda t: 1, lambda t: 1 + t % 3 / 4])
def test_ragged_keys_and_new_ids_stop_changing_the_encoder(create_value):
    encoder, buffer, fit_count = FeatureEncoder(), RowBuffer(), 0
    for t in range(1000):
        context = {"user": f"u{t}", f"a{t}": create_value(t), f"b{t % 97}": create_value(t + 1)}
        if encoder.write_context(context, buffer):
            encoder.fit_context(context)
            fit_count += 1
    assert encoder.feature_count <= 8
    assert fit_count < 30
    assert len(encoder.encode_row({"user": "u", "c": create_value(1)})[1]) == 2


@pytest.mark.parametrize("name", AGENT_NAMES)
@pytest.mark.parametrize("has_candidates", [False, True])
def test_key_order_does_not_change_the_actions(name, has_candidates):
    def play_rounds(order):
        rng, actions = np.random.default_rng(0), []
        agent = getattr(cb_agents, name)(None if has_candidates else 3, seed=0)
        for _ in range(400):
            a, b, x = *rng.integers(3, size=2), rng.random()
            context = dict([("a", f"a{a}"), ("x", x), ("b", f"b{b}")][::order])
            items = [dict([("kind", f"k{i}"), ("color", f"c{i % 2}")][::order]) for i in range(3)]
            actions.append(agent.act(context, items if has_candidates else None))
            agent.observe(context, actions[-1], actions[-1] == a and x > 0.3)
        return actions

    assert play_rounds(1) == play_rounds(-1)
