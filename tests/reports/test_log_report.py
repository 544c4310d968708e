import math
import re
from html.parser import HTMLParser

import pytest
from simulated_logs import simulate_table

from cb_agents import read_log
from cb_agents.logs.streams import LogStream
from cb_agents.offline import Estimate
from cb_agents.offline.analysis import AnalysisOptions, analyze_log
from cb_agents.offline.findings import LOGGING_POLICY_NAME, Findings, PolicyResult
from cb_agents.reports.conclusions import list_open_questions, recommend_policy
from cb_agents.reports.log_report import format_headline, render_report

MARKUP = '<img src="x">{{ 1 }}'


def analyze_frame(frame, **options):
    return analyze_log(LogStream.wrap(read_log(frame)), AnalysisOptions(**options))


def create_findings(*lifts):
    """Return findings on 1,000 rows whose mean reward is 1; each lift has a half-width of 0.1."""

    def create_result(lift):
        estimates = ((value, value - 0.1, value + 0.1, "dr", 500, 1) for value in (1 + lift, lift))
        return PolicyResult(*map(Estimate._make, ([*fields, ""] for fields in estimates)))

    results = {f"policy {index}": create_result(lift) for index, lift in enumerate(lifts)}
    results[LOGGING_POLICY_NAME] = create_result(0)
    return Findings("", 1000, "dr", LOGGING_POLICY_NAME, results)


def test_report_explains_the_policy_and_keeps_text_as_text():
    frame = simulate_table(0, cities=(MARKUP, "Oslo"), labels=("email", MARKUP))
    findings, _ = analyze_frame(frame.rename(columns={"city": f"city{MARKUP}"}))
    assert re.match(
        r"Deploy the learned policy: .*personalization beats", format_headline(findings)
    )
    assert {rule.action for rule in findings.rules} == {"email", MARKUP}
    assert findings.importances[0].name == f"city{MARKUP}"
    assert [entry.decision_share > 0 for entry in findings.importances] == [True, False, False]
    segments = {entry.name: entry for entry in findings.segments[f"city{MARKUP}"]}
    assert segments["Oslo"].action_shares == {MARKUP: 1}
    assert segments["Oslo"].lift.low < 0.5 < segments["Oslo"].lift.high
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(render_report(findings, MARKUP, MARKUP))
    assert tags.isdisjoint({"img", "script", "link", "a", "iframe"})
    assert MARKUP in texts


def test_single_best_action_is_recommended_without_personalization():
    frame = simulate_table(0)
    frame["reward"] = 1 * (frame["action"] == "push")
    headline = format_headline(analyze_frame(frame)[0], "spend")
    assert re.match(r"Deploy “always push”: .* mean spend .* not shown to beat", headline)
    headline = format_headline(analyze_frame(frame, baseline="push")[0])
    assert headline.startswith("Keep “always push”")


def test_policy_below_the_logging_policy_is_not_offered():
    frame = simulate_table(0, 2000)
    frame = frame[(frame["reward"] == 1) | (frame.index % 4 == 0)]
    frame = frame.assign(probability=0.2 + 0.6 * frame["reward"]).drop(columns="city")
    findings, policy = analyze_frame(frame)
    assert policy is None
    assert format_headline(findings).startswith("Keep the logging policy:")


@pytest.mark.parametrize(
    ("lifts", "verdict"),
    [
        ([0.11], "good"),
        ([0.11, *[0] * 20], "open"),
        ([0.05], "open"),
        ([-0.2], "bad"),
        ([math.nan], "unsupported"),
    ],
)
def test_verdict_allows_for_selection(lifts, verdict):
    findings = create_findings(*lifts)
    assert recommend_policy(findings).verdict == verdict
    assert ("more rows</b>" in render_report(findings, "log")) == (verdict == "open")


def test_added_rows_give_a_power_of_80_percent():
    findings = create_findings(0.08)
    (question,) = list_open_questions(findings, recommend_policy(findings))
    standard_error = 0.1 / 1.96 * math.sqrt(1000 / (1000 + question.added_row_count))
    assert 0.08 / standard_error == pytest.approx(1.96 + 0.84, rel=0.02)
