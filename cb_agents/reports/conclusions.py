"""From the findings on a log to a recommendation, and to the rows that would settle the rest."""

import math
from typing import Literal, NamedTuple

from cb_agents.offline.findings import LOGGING_POLICY_NAME, Findings, PolicyResult
from cb_agents.offline.intervals import Z_SCORE
from cb_agents.offline.learning import is_positive_among
from cb_agents.offline.result import Estimate

POWER_Z_SCORE = 0.84  # of a power of 80%
MIN_RELATIVE_EFFECT = 0.05  # of the baseline's value; smaller gains are not worth detecting


class Recommendation(NamedTuple):
    """The best alternative to the baseline, if there is one, and what the log says about it."""

    verdict: Literal["good", "open", "bad", "unsupported"]
    name: str
    result: PolicyResult | None
    choice_count: int = 1  # among which it was selected on the same rows


class OpenQuestion(NamedTuple):
    """A gain that the log neither shows nor rules out."""

    subject: Literal["lift", "personalization"]
    effect: float  # the gain to detect
    added_row_count: int


def recommend_policy(findings: Findings) -> Recommendation:
    """Return the policy with the highest lower bound on its lift."""
    results, counts = dict(findings.results), dict.fromkeys(findings.results, 1)
    if findings.learned_name is None:
        counts = dict.fromkeys(results, len(results) - 1)
    else:
        results = {
            name: result for name, result in results.items() if name not in findings.constant_names
        }
        name = findings.best_constant_name
        if not findings.is_personalized and name in findings.constant_names:
            del results[findings.learned_name]
            results[name], counts[name] = findings.results[name], findings.selection_count
    names = [
        n for n, result in results.items() if n != findings.baseline_name and result.lift.reliable
    ]
    if not names:
        is_baseline_best = (
            findings.baseline_name in results and findings.baseline_name != LOGGING_POLICY_NAME
        )
        return Recommendation("bad" if is_baseline_best else "unsupported", "", None)
    name = max(names, key=lambda name: (results[name].lift.high >= 0, results[name].lift.low))
    lift = results[name].lift
    if is_positive_among(lift, counts[name]):
        return Recommendation("good", name, results[name], counts[name])
    return Recommendation("bad" if lift.high <= 0 else "open", name, results[name], counts[name])


def get_baseline_value(findings: Findings) -> float:
    """Return the baseline's mean reward, or NaN if it is unknown."""
    result = findings.results.get(findings.baseline_name)
    return math.nan if result is None else result.value.value


def list_open_questions(findings: Findings, recommendation: Recommendation) -> list[OpenQuestion]:
    """Return how many more rows would detect each uncertain gain with a power of 80%."""
    lifts: dict[Literal["lift", "personalization"], Estimate] = {}
    if recommendation.verdict == "open" and recommendation.result is not None:
        lifts["lift"] = recommendation.result.lift
    if (lift := findings.personalization) is not None and lift.reliable and lift.low <= 0:
        lifts["personalization"] = lift
    baseline_value = get_baseline_value(findings)
    min_effect = 0.0 if math.isnan(baseline_value) else MIN_RELATIVE_EFFECT * abs(baseline_value)
    questions = []
    for subject, lift in lifts.items():
        if 0 < (effect := max(lift.value, min_effect)) < lift.high:
            standard_error = (lift.high - lift.low) / (2 * Z_SCORE)
            total = findings.row_count * ((Z_SCORE + POWER_Z_SCORE) * standard_error / effect) ** 2
            # A selected winner must be confirmed on new rows alone.
            added = (
                total if lift.low > 0 or total <= findings.row_count else total - findings.row_count
            )
            questions.append(OpenQuestion(subject, effect, int(float(f"{math.ceil(added):.2g}"))))
    return questions
