"""FeatureEncoder: named features, text, vectors and sparse rows."""

import datetime
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cb_core.features import (
    FeatureEncoder,
    concatenate_rows,
    record_encoder,
    slice_rows,
    vocabulary,
)
from cb_core.features.rows import get_offsets

ENCODER_PARAMETERS = [(0, 0), (512, 128), (4, 8, 2), (4, 0, 2)]


def generate_records(row_count, seed=0, has_containers=False):
    rng = np.random.default_rng(seed)
    records = []
    for _ in range(row_count):
        record = {
            "age": float(rng.normal(40, 10)),
            "visits": int(rng.integers(5)),
            "income": rng.lognormal(10) if rng.random() < 0.8 else None,
            "is_member": bool(rng.integers(2)),
            "city": ["Oslo", "Lima", "New York", None][rng.integers(4)],
            "rooms": [1, 2, "3", "5+"][rng.integers(4)],
            "user": f"u{rng.integers(30)}",
        }
        if has_containers:
            record["tags"] = list(rng.choice(["a", "b", "c"], rng.integers(4)))
            record["device"] = {"os": str(rng.choice(["ios", "linux"])), "size": [rng.random(), 1]}
        records.append(record)
    return records


def create_fitted_encoder(contexts, parameters=(512, 128)):
    encoder = FeatureEncoder(*parameters)
    encoder.fit(contexts)
    return encoder


def encode_by_name(encoder, context):
    dense = encoder.encode_row(context)[0]
    return {name: value for name, value in zip(encoder.feature_names, dense, strict=True) if value}


def assert_rows_equal(actual, expected):
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_part, expected_part)


def sort_entries(rows):
    row_indices = np.arange(len(rows.dense)).repeat(np.diff(get_offsets(rows)))
    order = np.lexsort([rows.indices, row_indices])
    return rows._replace(indices=rows.indices[order], values=rows.values[order])


@pytest.mark.parametrize("has_containers", [False, True])
@pytest.mark.parametrize("parameters", ENCODER_PARAMETERS)
def test_dicts_frames_and_single_rows_have_the_same_encoding(parameters, has_containers):
    records = generate_records(60, has_containers=has_containers)
    frame = pd.DataFrame(records)
    encoder = create_fitted_encoder(records[:40], parameters)
    rows = encoder.encode_batch(records)
    assert_rows_equal(create_fitted_encoder(frame[:40], parameters).encode_batch(frame), rows)
    offsets = get_offsets(rows)
    for index, record in enumerate(records):
        entries = slice(offsets[index], offsets[index + 1])
        expected = rows.dense[index], rows.indices[entries], rows.values[entries]
        assert_rows_equal(encoder.encode_row(record), expected)
        assert_rows_equal(encoder.encode_row(frame.iloc[index]), expected)


@pytest.mark.parametrize("parameters", ENCODER_PARAMETERS)
@pytest.mark.parametrize("seed", range(3))
def test_row_and_column_order_change_nothing(parameters, seed):
    frame = pd.DataFrame(generate_records(80, seed))
    shuffled = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    expected = create_fitted_encoder(frame, parameters).encode_batch(frame)
    encoder = create_fitted_encoder(shuffled, parameters)
    assert_rows_equal(encoder.encode_batch(frame), expected)
    rows = encoder.encode_batch(frame[shuffled.columns].to_dict("records"))
    assert_rows_equal(sort_entries(rows), sort_entries(expected))


@pytest.mark.parametrize("has_containers", [False, True])
@pytest.mark.parametrize("parameters", ENCODER_PARAMETERS)
def test_fit_row_equals_fit_on_one_row_and_only_appends_columns(parameters, has_containers):
    encoder, reference = FeatureEncoder(*parameters), FeatureEncoder(*parameters)
    records = generate_records(400, has_containers=has_containers)
    for record in [*records, {"age": 3}, {"age": 4, "city": "Rome", "height": 180}]:
        names, state = encoder.feature_names, encoder.get_state()
        encoder.encode_row(record)
        assert encoder.get_state() == state
        row = encoder.fit_row(record)
        reference.fit([record])
        assert encoder.get_state() == reference.get_state()
        assert_rows_equal(row, reference.encode_row(record))
        assert encoder.feature_names[: len(names)] == names


@pytest.mark.parametrize("context", [{"x": 1, "tags": "a"}, {"x": 1, "tags": ["a"]}])
def test_fit_row_sees_a_context_that_was_modified_after_encode_row(context):
    encoder = create_fitted_encoder([context] * 300)
    encoder.encode_row(context)
    context["tags"] += "b"
    assert encoder.fit_row(context)[0].shape == (3,)


def test_numeric_table_is_encoded_as_its_values_and_accepts_vectors():
    values = np.random.default_rng(0).normal(size=(5, 12))
    frame = pd.DataFrame(values, columns=[f"x{index}" for index in range(12)])
    encoder = create_fitted_encoder(frame[frame.columns[::-1]])
    np.testing.assert_array_equal(encoder.encode_batch(frame).dense, values)
    np.testing.assert_array_equal(encoder.encode_batch(values[:, ::-1]).dense, values)
    np.testing.assert_array_equal(encoder.encode_row(values[0, ::-1])[0], values[0])
    with pytest.raises(ValueError, match="12 features, not 3"):
        encoder.encode_row([1, 2, 3])
    with pytest.raises(TypeError, match="expected named features"):
        create_fitted_encoder([{"city": "Oslo"}]).encode_row([1.0])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, np.float32("nan"), "", "n.d."])
def test_missing_number_is_imputed_and_marked(missing):
    complete = [{"year": 2000, "x": 0}, {"year": 2010, "x": 0}]
    encoder = create_fitted_encoder(complete)
    assert encode_by_name(encoder, {"year": missing}) == {"year": 2005}
    encoder.fit_row({"year": missing, "x": 0})
    assert encode_by_name(encoder, {"year": missing}) == {"year": 2005, "year is missing": 1}
    assert encode_by_name(encoder, {"x": 0}) == {"year": 2005, "year is missing": 1}
    assert encode_by_name(encoder, {"year": 2005}) == {"year": 2005}


def test_numerals_are_read_as_the_type_of_their_field():
    numeric = create_fitted_encoder([{"rooms": 2}, {"rooms": "4"}, {"rooms": "5+"}])
    assert encode_by_name(numeric, {"rooms": "2"}) == {"rooms": 2}
    assert encode_by_name(numeric, {"rooms": "1,200 EUR"}) == {"rooms": 1200}
    expected = {"rooms": 3, "rooms is missing": 1, "rooms=5+": 1}
    assert encode_by_name(numeric, {"rooms": "5+"}) == expected
    codes = create_fitted_encoder([{"rooms": "2"}, {"rooms": "02"}, {"rooms": "5+"}])
    assert encode_by_name(codes, {"rooms": 2.0}) == {"rooms=2": 1}
    assert encode_by_name(codes, {"rooms": "02"}) == {"rooms=02": 1}
    assert codes.encode_batch(pd.DataFrame({"rooms": [2]})).dense.sum() == 1
    late_numbers = create_fitted_encoder([{"age": "unknown"}])
    late_numbers.fit_row({"age": 31})
    assert encode_by_name(late_numbers, {"age": 45}) == {"age -31": 14}


def test_column_appended_by_a_later_fit_is_centered():
    encoder = create_fitted_encoder([{"x": 1}])
    frame = pd.DataFrame({"x": 1, "year": [1990, 2000, None]})
    encoder.fit(frame)
    assert encoder.feature_names == ["x", "year -1995", "year is missing"]
    for contexts in frame, frame.to_dict("records"):
        assert encoder.copy().encode_batch(contexts).dense[:, 1].tolist() == [-5, 5, 0]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, {"x": 1}),
        ("TRUE", {"x": 1}),
        (np.float32(0.5), {"x": 0.5}),
        (np.uint8(3), {"x": 3}),
        (np.array(3.0), {"x": 3}),
        (datetime.date(1970, 1, 2), {"x": 86400}),
        (pd.Timestamp("1970-01-01 02:00", tz="Etc/GMT-1"), {"x": 3600}),
        (np.datetime64("1970-01-01T00:01", "ns"), {"x": 60}),
        (np.timedelta64(2, "m"), {"x": 120}),
        ("Oslo", {"x=Oslo": 1}),
        ("a B, c d", {"x=a B, c d": 1} | {f"x has {word}": 0.5 for word in "abcd"}),
        (["b", "a", "b", 7, None], {"x=a": 1, "x=b": 1, "x=7": 1}),
        (np.array([0.5, 2]), {"x[0]": 0.5, "x[1]": 2}),
        ({"y": {"z": 2}, 3: [{"k": "v"}]}, {"x.y.z": 2, "x.3.k=v": 1}),
    ],
)
def test_value_types(value, expected):
    assert encode_by_name(create_fitted_encoder([{"x": value}]), {"x": value}) == expected


def test_pandas_extension_types_match_plain_values():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "flag": pd.array([None, True], "boolean"),
            "city": pd.Categorical(["Oslo", None], ["Lima", "Oslo"]),
            "time": pd.to_datetime([None, "1970-01-02"]),
            7: np.float32([0.5, 2]),
        }
    )
    records = [{"count": 1, "city": "Oslo", 7: 0.5}, {"flag": 1, "time": 86400, "7": 2}]
    expected = create_fitted_encoder(records).encode_batch(records)
    assert_rows_equal(create_fitted_encoder(frame).encode_batch(frame), expected)


def test_300_categories_get_distinct_columns_and_frequent_ones_have_priority():
    records = [{"product": f"p{index}"} for index in range(300)]
    dense = create_fitted_encoder(records).encode_batch(records).dense
    np.testing.assert_array_equal(dense, np.eye(300))
    encoder = create_fitted_encoder([*records, records[77]], (1, 2))
    assert encoder.feature_names == ["product=p77", "hash 0", "hash 1"]


def test_unfitted_names_contribute_nothing_and_disjoint_names_are_refused():
    encoder = create_fitted_encoder([{"age": 3, "city": "Oslo"}], (0, 4))
    assert_rows_equal(encoder.encode_row({"age": 3, "time": 1e9}), encoder.encode_row({"age": 3}))
    for call in encoder.encode_row, encoder.fit_row, lambda row: encoder.fit([row]):
        with pytest.raises(ValueError, match=r"\['Age'\].*\['age', 'city'\]"):
            call({"Age": 3})
    for batch in [{"age": 1}, {"Age": 3}], pd.DataFrame({"Age": [3]}), ["a sentence"]:
        with pytest.raises(ValueError, match="same names"):
            encoder.encode_batch(batch)
    assert_rows_equal(encoder.encode_row(None), encoder.encode_row({}))
    encoder.checks_names = False
    encoder.fit_row({"Age": 3})
    assert encoder.input_names == ["age", "city", "Age"]


def create_cyclic_dict():
    cyclic = {}
    cyclic["self"] = cyclic
    return cyclic


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.inf, "finite"),
        (10**400, "finite"),
        (b"bytes", "expected a number"),
        (1j, "expected a number"),
        ("a" * (10**6 + 1), "truncate"),
        (create_cyclic_dict(), "32 levels"),
    ],
    ids=["infinity", "huge", "bytes", "complex", "long", "cyclic"],
)
def test_invalid_value_is_refused_and_changes_nothing(value, message):
    encoder = create_fitted_encoder([{"x": 1}])
    state, record = encoder.get_state(), {"a": "new", "x": value}
    for call in encoder.encode_row, encoder.fit_row, lambda row: encoder.fit([{"b": 1}, row]):
        with pytest.raises((ValueError, TypeError), match=message):
            call(record)
        assert encoder.get_state() == state


def test_frame_with_duplicate_names_or_infinity_is_refused():
    with pytest.raises(ValueError, match="'a' occurs twice"):
        create_fitted_encoder(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(ValueError, match="'a' is inf"):
        create_fitted_encoder(pd.DataFrame({"a": [1, np.inf]}))


def test_text_has_word_and_character_ngrams():
    encoder = create_fitted_encoder(["my card"], (0, 0))
    _, indices, values = encoder.encode_row("My card arrived")

    def count_shared(text):
        return len(np.intersect1d(encoder.encode_row(text)[1], indices))

    assert encoder.has_sparse_features
    assert values @ values == pytest.approx(1)
    assert count_shared("my CARD  arrived") == len(indices)
    assert count_shared("arrived card my") == len(indices) - 2
    assert count_shared("arriving") > count_shared("xyz") == count_shared("") == 0
    assert "text has card" in create_fitted_encoder(pd.Series(["my card", None])).feature_names


def test_hashes_do_not_depend_on_the_process_and_pandas_is_not_imported():
    program = (
        "import sys; from cb_core.features import FeatureEncoder\n"
        "for context in 'some text', {'city': 'New York', 'tags': {'a', 'b', 'c'}}:\n"
        "    print(FeatureEncoder().fit_row(context)[1].tolist())\n"
        "assert not {'pandas', 'scipy'} & set(sys.modules)"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_state_and_cache_are_bounded(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_FIELDS", 20)
    monkeypatch.setattr(record_encoder, "MAX_CACHE_BYTES", 10_000)
    encoder = FeatureEncoder(8, 0, 4)
    for index in range(2000):
        _, indices, _ = encoder.fit_row({"user": f"u{index}", f"x{index}": 1.0})
    assert len(indices) == 2
    assert len(pickle.dumps(encoder)) < 2000
    assert len(encoder._records._fields) < 30


def test_rare_numeric_names_are_hashed_beyond_their_limit(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_RARE_COLUMNS", 2)
    encoder = create_fitted_encoder([{"bias": 1, f"x{index}": 2} for index in range(9)], (0, 0))
    assert encoder.feature_names == ["bias", "x0", "x1", "x0 is missing", "x1 is missing"]
    assert encoder.encode_row({"x8": 2.5})[2].tolist() == [2.5]


@pytest.mark.parametrize("parameters", ENCODER_PARAMETERS)
def test_saved_encoder_continues_identically(parameters):
    records = generate_records(40, has_containers=True)
    encoder, restored = create_fitted_encoder(records[:5], parameters), FeatureEncoder(*parameters)
    restored.set_state(json.loads(json.dumps(encoder.get_state())))
    copies = [restored, encoder.copy(), pickle.loads(pickle.dumps(encoder))]
    for record in records[5:]:
        expected = encoder.fit_row(record)
        for encoder_copy in copies:
            assert_rows_equal(encoder_copy.fit_row(record), expected)


@pytest.mark.parametrize("parameters", ENCODER_PARAMETERS)
def test_sparse_rows_equal_their_dense_form(parameters):
    matrix = scipy.sparse.random(6, 600, 0.02, "csr", random_state=0)
    encoder = create_fitted_encoder(matrix, parameters)
    rows = encoder.encode_batch(matrix)
    assert rows.dense.sum() + rows.values.sum() == pytest.approx(matrix.sum())
    for contexts in matrix.toarray(), matrix.tocoo(), list(matrix), pd.DataFrame(matrix.toarray()):
        assert_rows_equal(encoder.encode_batch(contexts), rows)
    assert_rows_equal(encoder.encode_row(matrix[2]), encoder.encode_row(matrix[2].toarray()[0]))
    assert_rows_equal(concatenate_rows([slice_rows(rows, 0, 2), slice_rows(rows, 2, 6)]), rows)
    with pytest.raises(ValueError, match="finite"):
        encoder.encode_row(matrix[2] * np.inf)
    with pytest.raises(ValueError, match="one sparse row"):
        encoder.encode_row(matrix)
    with pytest.raises(TypeError, match="vector of 600 features"):
        encoder.encode_row({"x": 1})


def test_narrow_sparse_row_is_encoded_as_dense():
    assert_rows_equal(FeatureEncoder().fit_row(scipy.sparse.csr_matrix([[0, 2]])), ([0, 2], [], []))


def test_wide_sparse_row_costs_only_its_nonzeros():
    row = scipy.sparse.csr_matrix(([2.0], [10**10], [0, 1]), shape=(1, 10**11))
    assert_rows_equal(FeatureEncoder().fit_row(row), ([], [10**10], [2.0]))
    assert FeatureEncoder.create_dense().fit_row(row)[0].sum() == 2


def test_encoding_a_table_of_one_row_leaves_the_encoder_unchanged():
    frame = pd.DataFrame({"age": [31.0, 45.0, None], "city": ["Oslo", "Rome", "Oslo"]})
    encoder = create_fitted_encoder(frame, {})
    expected = encoder.encode_batch(frame).dense.copy()
    for _ in range(2):
        np.testing.assert_array_equal(encoder.encode_batch(frame[:1]).dense, expected[:1])
    np.testing.assert_array_equal(encoder.encode_batch(frame).dense, expected)
