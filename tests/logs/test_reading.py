import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import make_small_env
from simulated_logs import simulate_table

import cb_agents
from cb_agents import Log, estimate, learn_policy, read_log
from cb_core.tables import write_table


@pytest.fixture
def read_text(tmp_path):
    def read_log_text(text, file_encoding="utf-8", **arguments):
        (tmp_path / "log.csv").write_text(text, file_encoding)
        return read_log(tmp_path / "log.csv", **arguments)

    return read_log_text


def format_log(actions):
    return "action,reward,probability\n" + "".join(f"{action},1,0.25\n" for action in actions)


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "3"],
        ["5", "10", "20"],
        ["120210000000000001", "120210000000000002", "120210000000000003"],
        ["1.1", "1.10"],
        ["01", "001", "02134"],
        ["none", "5%", "10%"],
    ],
)
def test_labels_stay_as_written(labels, read_text):
    log = read_text(format_log(labels * 4))
    assert (log.n_actions, log.has_named_actions) == (len(labels), True)
    assert [log.labels[action] for action in log.actions] == labels * 4


def test_only_a_full_range_or_n_actions_gives_indices(read_text):
    assert not read_text(format_log([2, 0, 1])).has_named_actions
    log = read_text(format_log([3, 1]), n_actions=5)
    assert (log.actions.tolist(), log.n_actions, log.has_named_actions) == ([3, 1], 5, False)
    assert read_text(format_log([1, 2, 3]), n_actions=3).labels == ["1", "2", "3"]
    with pytest.raises(ValueError, match=r"row 2.*n_actions=5"):
        read_text(format_log([3, 7]), n_actions=5)
    with pytest.raises(ValueError, match="n_actions is 5"):
        read_text(format_log("ab"), n_actions=5)


def test_spellings_of_one_label_are_merged_and_reported(read_text):
    log = read_text(format_log(["push", "Push", "push", "sms"]))
    assert log.labels == ["push", "sms"]
    assert "'Push' as 'push'" in log.summary


def test_reads_named_columns_and_local_number_formats(read_text):
    text = "Arm;Clicked;P;age\nb;yes;25%;31\na;no;0,75;40\n"
    log = read_text(text, action="arm", reward="clicked", probability="p")
    assert (log.labels, log.actions.tolist(), log.rewards.tolist()) == (["a", "b"], [1, 0], [1, 0])
    assert (log.probabilities.tolist(), log.contexts.tolist()) == ([0.25, 0.75], [[31], [40]])


def test_untidy_feature_columns_are_used(read_text):
    frame = simulate_table(0, 100)
    frame["price"] = [f"{index}.5 EUR" if index % 7 else "n.d." for index in range(100)]
    frame["rooms"] = ["1", "2", "3", "4", "5+"] * 20
    log = read_text(frame.to_csv(index=False))
    assert log.raw_contexts["price"][1:3].tolist() == [1.5, 2.5]
    assert {"price", "price is missing", "rooms=5+", "rooms=1"} <= set(log.feature_names)


def test_identifier_is_reported_and_stays_readable(read_text):
    text = simulate_table(0, 100).assign(user_id=[f"u{n}" for n in range(100)]).to_csv(index=False)
    log = read_text(text)
    assert "user_id" in log.summary
    assert "user_id" not in log.raw_contexts
    assert estimate(lambda row: row["user_id"] < "u5", log).reliable
    assert "user_id" in read_text(text, keep=["user_id"]).raw_contexts


@pytest.mark.parametrize(
    ("row", "column"),
    [
        *((f"1,1,{cell}", "probability") for cell in ("", "0", "1.5", "-0.1", "high")),
        ("1,,0.5", "reward"),
        (",1,0.5", "action"),
    ],
)
def test_invalid_cell_is_named_with_its_location(row, column, read_text):
    with pytest.raises(ValueError, match=rf"column '{column}', row 2 \(line 4\)"):
        read_text(f"action,reward,probability\n0,1,0.5\n\n{row}\n")


def test_column_that_leaks_the_reward_is_left_out():
    frame = simulate_table(0).assign(spend=lambda rows: rows["reward"] * (rows["age"] > 50) * 9.5)
    log = read_log(frame)
    assert list(log.raw_contexts) == ["city", "age", "score"]
    assert "spend (an outcome" in log.summary
    assert "spend" in read_log(frame, keep=["Spend"]).raw_contexts


def test_database_file_is_referred_to_its_reader():
    with pytest.raises(ValueError, match="read_service_log"):
        read_log("decisions.db")


def test_stray_quote_is_named_by_line(read_text):
    rows = ['"tv,a,1,0.5', *["radio,b,0,0.5"] * 1000, '12",a,1,0.5', "radio,b,0,0.5"]
    with pytest.raises(ValueError, match="line 3"):
        read_text("\n".join(["item,action,reward,probability", "tv,a,1,0.5", *rows]))


def test_log_without_a_probability_column(read_text):
    text = "action,reward\nbanner,1\npopup,0\n"
    assert read_text(text).probabilities is None
    assert read_text(text, probability="uniform").probabilities.tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="no column is named 'chance'"):
        read_text(text, probability="chance")
    with pytest.raises(ValueError, match="set probability to 'propensity'"):
        read_text("action,reward,propensity\nbanner,1,0.4\n")


def summarize_log(log):
    """Return everything that an analyst computes from a log."""
    learned = learn_policy(log)
    rule = estimate(lambda row: "push" if row["city"] == "Oslo" else "sms", log)
    numbers = [*learned.estimate[:3], *rule[:3], *estimate("email", log, baseline="logged")[:3]]
    return repr(learned.policy), pytest.approx(numbers, rel=1e-9)


def simulate_noisy_table(seed):
    rng = np.random.default_rng([seed, 1])
    frame = simulate_table(seed, 300, ("Lima", "Oslo", "Malmö"), ("email", "push", "sms"))
    frame["reward"] = np.where(rng.random(300) < 0.5, frame["reward"], rng.integers(2, size=300))
    frame["score"] = frame["score"].mask(rng.random(300) < 0.1)
    return frame if seed % 2 else frame.drop(columns=["age", "score"])  # many equal rows


@pytest.mark.parametrize("seed", range(4))
def test_row_and_column_order_change_no_result(seed):
    frame = simulate_noisy_table(seed)
    permuted = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    description, numbers = summarize_log(read_log(permuted))
    assert (description, numbers.expected) == summarize_log(read_log(frame))
    targets = pd.Series(np.random.default_rng(seed).choice(["push", "sms"], 300))
    result = estimate(targets[permuted.index], read_log(permuted))
    assert result[:3] == pytest.approx(estimate(targets, read_log(frame))[:3], rel=1e-9)


def test_estimated_propensities_do_not_depend_on_row_order():
    frame = simulate_noisy_table(1).drop(columns="probability")
    forward, backward = (read_log(rows, probability="estimate") for rows in (frame, frame[::-1]))
    np.testing.assert_allclose(np.sort(forward.probabilities), np.sort(backward.probabilities))


@pytest.mark.parametrize("suffix", ["csv", "csv.zip", "parquet", "jsonl", "xlsx"])
def test_file_format_changes_no_result(suffix, tmp_path):
    frame = simulate_noisy_table(1)
    write_table(frame, tmp_path / f"log.{suffix}")
    description, numbers = summarize_log(read_log(tmp_path / f"log.{suffix}"))
    assert (description, numbers.expected) == summarize_log(read_log(frame))


@pytest.mark.parametrize(("file_encoding", "encoding"), [("utf-16", None), ("cp1252", "cp1252")])
def test_text_encodings_are_read(file_encoding, encoding, read_text):
    log = read_text(simulate_noisy_table(1).to_csv(index=False), file_encoding, encoding=encoding)
    assert "city=Malmö" in log.feature_names


@pytest.mark.parametrize("kind", ["discrete", "features"])
def test_recorded_log_survives_a_file(kind, tmp_path):
    log = cb_agents.evaluate("uniform", make_small_env(kind), 300, record=True).to_log()
    log.to_csv(tmp_path / "log.csv.zip")
    assert zipfile.ZipFile(tmp_path / "log.csv.zip").namelist() == ["log.csv"]
    loaded = read_log(tmp_path / "log.csv.zip")
    for name in "contexts", "actions", "rewards", "probabilities":
        np.testing.assert_allclose(getattr(loaded, name), getattr(log, name), rtol=1e-12)
    assert estimate(1, loaded)[:3] == pytest.approx(estimate(1, log)[:3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"contexts": [0]}, "lengths are"),
        ({"probabilities": [0.5]}, "lengths are"),
        ({"probabilities": "equal"}, '"uniform"'),
        ({"n_actions": 1}, r"actions\[1\]"),
        ({"labels": [1, "1"]}, "distinct names"),
        ({"actions": ["a", "c"], "labels": ["a", "b"]}, "'c'"),
        ({"masks": [[1, 1], [1, 0]]}, r"actions\[1\] is 1, which is masked"),
        ({"candidates": [["a", "b"], ["a"]]}, r"actions\[1\] is 1"),
    ],
)
def test_inconsistent_log_is_refused(arguments, message):
    valid = {"contexts": None, "actions": [0, 1], "rewards": [0, 1], "probabilities": [0.5, 0.5]}
    with pytest.raises(ValueError, match=message):
        Log(**valid | arguments)
