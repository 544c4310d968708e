import numpy as np
import pytest
from simulated_logs import simulate_candidate_log, simulate_table

import cb_agents
from cb_agents import estimate, read_log


def test_result_equals_a_plain_loop_and_leaves_the_agent_unchanged():
    frame, agent = simulate_table(0, 300), cb_agents.LinUCB(2)
    result = estimate(agent, read_log(frame), "ips", learn=True)
    assert (agent.labels, agent.input_names or None) == (None, None)
    terms = []
    for row in frame.to_dict("records"):
        context, action = (
            {k: row[k] for k in ("city", "age", "score")},
            int(row["action"] == "push"),
        )
        terms.append(agent.probabilities(context)[action] / 0.5 * row["reward"])
        agent.observe(context, action, row["reward"])
    assert result.value == pytest.approx(np.mean(terms))


def test_agents_are_compared_on_candidates():
    log = simulate_candidate_log(0)
    assert estimate(cb_agents.LinUCB(), log, learn=True, baseline=cb_agents.Uniform()).low > 0


def test_actions_that_the_log_lacks_are_masked():
    result = estimate(cb_agents.LinUCB(5), read_log(simulate_table(0)), learn=True)
    assert result.value > 0.9


def test_learning_needs_an_agent():
    with pytest.raises(TypeError, match="learn=True needs an agent"):
        estimate("push", read_log(simulate_table(0)), learn=True)
