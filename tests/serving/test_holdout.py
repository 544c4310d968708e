"""The holdout group, and the interval of the lift over it."""

import math

import numpy as np
import pytest
from service_helpers import HistoryAgent

from cb_agents.serving.holdout import BUCKET_COUNT, assign_group, estimate_lift


def test_subjects_stay_in_their_group_and_only_the_agents_is_learned(open_service, clock):
    services, groups = [open_service(HistoryAgent(), holdout=0.4), open_service(None)], {}
    for index in range(240):
        service, subject = services[index // 120], index % 120
        decision = service.decide(subject, subject_id=subject, baseline=2)
        assert groups.setdefault(subject, decision.is_holdout) == decision.is_holdout
        assert not decision.is_holdout or decision.action == 2
        if not decision.is_holdout:
            service.report_reward(decision.event_id, subject % 4 > 0)
    assert not service.decide(0).is_holdout
    clock.now += 10
    log, stats = service.read_log(), service.get_stats()
    agent_subjects = [subject for subject, is_holdout in groups.items() if not is_holdout]
    assert log.contexts.tolist() == [context for context, _ in service.agent.history]
    assert log.contexts.tolist() == [*agent_subjects * 2, 0]
    assert stats["holdout_group_count"] == 240 - 2 * len(agent_subjects)
    assert stats["lift"] == pytest.approx(np.mean([subject % 4 > 0 for subject in agent_subjects]))
    assert 0 < stats["lift_low"] < stats["lift"] < stats["lift_high"]


def test_share_of_the_holdout_and_its_growth():
    small, large = (
        np.array([assign_group("home", f"u{index}", share)[0] for index in range(20_000)])
        for share in (0.1, 0.2)
    )
    assert (small.mean(), large.mean()) == pytest.approx((0.1, 0.2), abs=0.01)
    assert large[small].all()


def test_little_data_gives_no_interval():
    totals = np.array([[1.0, 1.0], [1.0, 0.0]])
    assert estimate_lift(totals, totals[:0]) is None
    assert estimate_lift(totals, totals)[2:] == (-math.inf, math.inf)
    assert estimate_lift(np.ones((99, 2)), np.ones((99, 2)))[2:] == (-math.inf, math.inf)


REWARDS = {
    "clicks": lambda rng, rates: rng.random(len(rates)) < rates,
    "rare clicks": lambda rng, rates: rng.random(len(rates)) < rates / 30,
    "revenue": lambda rng, rates: (
        (rng.random(len(rates)) < rates) * rng.lognormal(0, 1, len(rates))
    ),
}


@pytest.mark.parametrize("name", REWARDS)
def test_interval_covers_at_every_reading_although_subjects_return(name):
    """Each subject has its own rate, a few make most decisions, and the true lift is 0."""
    rng, miss_count, run_count = np.random.default_rng(0), 0, 100
    widths = []
    for _ in range(run_count):
        rates, weights = rng.choice([0.1, 0.5], 2000), rng.pareto(2, 2000) + 0.1
        cells = rng.integers(BUCKET_COUNT, size=2000) + BUCKET_COUNT * (rng.random(2000) < 0.1)
        totals, is_missed = np.zeros((2 * BUCKET_COUNT, 2)), False
        for size in np.geomspace(50, 5000, 25).astype(int):
            subjects = rng.choice(2000, size, p=weights / weights.sum())
            totals[:, 0] += np.bincount(cells[subjects], minlength=len(totals))
            rewards = REWARDS[name](rng, rates[subjects])
            totals[:, 1] += np.bincount(cells[subjects], rewards, len(totals))
            lift = estimate_lift(*(group[group[:, 0] > 0] for group in np.split(totals, 2)))
            is_missed |= lift is not None and not lift.low <= 0 <= lift.high
        miss_count += is_missed
        widths.append((lift.high - lift.low) / lift.agent_mean)
    assert np.median(widths) < 2.5
    assert miss_count <= 0.05 * run_count
