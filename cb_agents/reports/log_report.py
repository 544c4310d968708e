"""The HTML report on a log."""

import html
import re

from cb_agents.offline.findings import LOGGING_POLICY_NAME, Findings
from cb_agents.reports.conclusions import get_baseline_value, list_open_questions, recommend_policy
from cb_agents.reports.rendering import render_page

METHOD_NAMES = {
    "ips": "inverse propensity",
    "snips": "self-normalized inverse propensity",
    "dm": "direct method",
    "dr": "doubly robust",
    "dr-shrinkage": "doubly robust (shrinkage)",
}


def render_report(findings: Findings, title: str, reward_name: str = "reward") -> str:
    """Return one page, with no script or outside resource."""
    recommendation = recommend_policy(findings)
    results = dict(findings.results)
    if not findings.is_personalized and findings.best_constant_name in results:
        results.pop(findings.learned_name or "", None)  # it would repeat that constant
    names = sorted(
        results, key=lambda name: (not results[name].lift.reliable, -results[name].lift.value)
    )
    notes: dict[str, list[str]] = {}
    for name in names:
        if note := results[name].value.note or results[name].lift.note:
            notes.setdefault(note, []).append(name)
    return render_page(
        "log_report.html",
        findings=findings,
        title=title,
        reward_name=reward_name,
        recommendation=recommendation,
        baseline_value=get_baseline_value(findings),
        questions=list_open_questions(findings, recommendation),
        results={name: results[name] for name in names},
        lifts=[(name, *results[name].lift[:3]) for name in names if name != findings.baseline_name],
        notes=notes,
        method_name=METHOD_NAMES.get(findings.method, findings.method),
        logging_name=LOGGING_POLICY_NAME,
    )


def format_headline(findings: Findings, reward_name: str = "reward") -> str:
    """Return the report's first sentence, as plain text."""
    return html.unescape(
        " ".join(
            re.sub(
                r"</?b>",
                "",
                render_page(
                    "headline.html",
                    findings=findings,
                    reward_name=reward_name,
                    recommendation=recommend_policy(findings),
                    baseline_value=get_baseline_value(findings),
                ),
            ).split()
        )
    )
