"""One agent on small problems with known means, in each way of passing their actions.

A cell is the share of the attainable lift over uniform play in the last quarter of the rounds: the
mean over seeds, and the worst seed in parentheses.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import cb_agents
from benchmarks.measure import print_table
from cb_core.arrays import FloatArray
from cb_core.inputs import Candidates

ROUND_COUNT = 20_000
FORMS = "fixed", "ids", "features", "new ids", "noisy features"


class Problem(NamedTuple):
    columns: dict[str, Sequence[object] | FloatArray]  # of the contexts
    means: FloatArray  # rounds × actions; NaN where an action is unavailable
    rewards: FloatArray


def draw_clicks(rng: np.random.Generator, means: FloatArray, **columns: FloatArray) -> Problem:
    return Problem(dict(columns), means, 1.0 * (rng.random(means.shape) < means))


def reward_best(best_actions: FloatArray, action_count: int, low: float, high: float) -> FloatArray:
    return np.where(np.arange(action_count) == best_actions[:, None], high, low)


def format_categories(codes: FloatArray) -> FloatArray:
    return np.char.add("c", codes.astype(str))


def create_segments(rng: np.random.Generator, n: int) -> Problem:
    codes = rng.integers(4, size=n)
    return draw_clicks(rng, reward_best(codes, 4, 0.1, 0.16), segment=format_categories(codes))


def create_constant_rewards(rng: np.random.Generator, n: int) -> Problem:
    means = np.tile(rng.permutation([0.5, 0.6, 0.9]), (n, 1))
    return Problem({"country": ["NO"] * n}, means, means)


def create_new_action(rng: np.random.Generator, n: int) -> Problem:
    means = np.tile([0.5, 0.4, 0.7], (n, 1))
    means[: n // 4, 2] = np.nan
    return draw_clicks(rng, means, hour=rng.integers(24, size=n))


def create_reward_drop(rng: np.random.Generator, n: int) -> Problem:
    means = np.tile([0.2, 0.1, 0.1, 0.1], (n, 1))
    means[n // 2 :, :2] = 0.04, 0.2
    return draw_clicks(rng, means, country=np.full(n, "NO"))


def create_improvement_in_context(rng: np.random.Generator, n: int) -> Problem:
    codes = rng.integers(2, size=n)
    means = reward_best(codes, 2, 0.05, 0.3)
    means[n // 4 :] = reward_best(codes[n // 4 :], 2, 0.7, 0.3)
    return draw_clicks(rng, means, segment=format_categories(codes))


def create_nonlinear(rng: np.random.Generator, n: int) -> Problem:
    x, y = rng.normal(size=(2, n))
    return draw_clicks(rng, reward_best(x * y > 0, 2, 0.2, 0.6), x=x, y=y)


def create_threshold(rng: np.random.Generator, values: FloatArray) -> Problem:
    return draw_clicks(rng, reward_best(values > np.median(values), 2, 0.2, 0.6), x=values)


def create_feature_outlier(rng: np.random.Generator, n: int) -> Problem:
    values = 100 * rng.random(n)
    values[n // 10] = 1.7e9
    return create_threshold(rng, values)


def create_reward_outlier(rng: np.random.Generator, n: int) -> Problem:
    problem = create_threshold(rng, 100 * rng.random(n))
    problem.rewards[n // 10] = rng.choice([-1e3, 1e6])
    return problem


def create_rare_large_rewards(rng: np.random.Generator, n: int) -> Problem:
    columns, rates, clicks = draw_clicks(rng, np.tile([0.5, 0.4, 0.04], (n, 1)), x=np.zeros(n))
    return Problem(columns, rates * [2, 2, 60], clicks * [2, 2, 60])


def create_many_users(rng: np.random.Generator, n: int) -> Problem:
    users = rng.integers(n // 10, size=n)
    means = reward_best(rng.integers(2, size=n // 10)[users], 2, 0.0, 1.0)
    return draw_clicks(rng, means, user=format_categories(users))


def create_text_field(rng: np.random.Generator, n: int) -> Problem:
    """The best action depends on the hour, and on a keyword in text without spaces."""
    words = np.array(["".join(map(chr, pair)) for pair in rng.integers(0x4E00, 0x5E00, (40, 2))])
    keywords, hours = rng.integers(2, size=n), rng.integers(24, size=n)
    indices = rng.permuted(np.column_stack([keywords, rng.integers(2, 40, (n, 5))]), axis=1)
    messages = np.array(list(map("".join, words[indices])))
    means = reward_best(np.where(hours < 8, 2, keywords), 3, 0.2, 0.7)
    return draw_clicks(rng, means, message=messages, hour=hours)


def create_price_grid(rng: np.random.Generator, n: int) -> Problem:
    prices, incomes = np.linspace(2, 24, 12), rng.random(n)
    rates = 1 / (1 + np.exp((prices - 6 - 14 * incomes[:, None]) / 2))
    columns, _, sales = draw_clicks(rng, rates, income=incomes)
    return Problem(columns, prices * rates, prices * sales)


SCENARIOS: dict[str, Callable[[np.random.Generator, int], Problem]] = {
    "segments": create_segments,
    "constant_rewards": create_constant_rewards,
    "new_action": create_new_action,
    "reward_drop": create_reward_drop,
    "improvement_in_context": create_improvement_in_context,
    "nonlinear": create_nonlinear,
    "feature_outlier": create_feature_outlier,
    "heavy_tailed_feature": lambda rng, n: create_threshold(rng, rng.lognormal(0, 4, n)),
    "reward_outlier": create_reward_outlier,
    "rare_large_rewards": create_rare_large_rewards,
    "many_users": create_many_users,
    "text_field": create_text_field,
    "price_grid": create_price_grid,
}


def create_candidates(
    form: str, actions: list[int], round_index: int, rng: np.random.Generator
) -> Candidates:
    """In the last two forms no id recurs. In the last, no feature vector does either."""
    if form == "ids":
        return [f"a{action}" for action in actions]
    suffix = 0 if form == "features" else round_index
    return {
        f"a{action}-{suffix}": {"kind": f"k{action}", "level": action}
        | ({"age": rng.random()} if form == "noisy features" else {})
        for action in actions
    }


def play_problem(agent: cb_agents.Agent, problem: Problem, form: str) -> list[int]:
    rng, choices = np.random.default_rng(0), []
    rows = zip(*(np.asarray(values).tolist() for values in problem.columns.values()), strict=True)
    for t, (row, mask) in enumerate(zip(rows, ~np.isnan(problem.means), strict=True)):
        context, available = (
            dict(zip(problem.columns, row, strict=True)),
            mask.nonzero()[0].tolist(),
        )
        if form == "fixed":
            choices.append(int(action := agent.act(context, mask=mask)))
        else:
            action = agent.act(context, actions=create_candidates(form, available, t, rng))
            choices.append(available[action])
        agent.observe(context, action, problem.rewards[t, choices[-1]])
    return choices


def measure_lift(
    create_agent: Callable[..., cb_agents.Agent],
    scenario: str,
    form: str,
    seed: int,
    round_count: int = ROUND_COUNT,
) -> float:
    problem = SCENARIOS[scenario](np.random.default_rng(seed), round_count)
    action_count = problem.means.shape[1] if form == "fixed" else None
    agent, count = create_agent(action_count, seed=seed, reward_range=None), round_count // 4
    choices, means = play_problem(agent, problem, form)[-count:], problem.means[-count:]
    earned = means[np.arange(count), choices].mean()
    return (earned - means.mean()) / (means.max(axis=1).mean() - means.mean())


def main(
    agent: str = "Auto",
    seeds: int = 5,
    scenarios: Sequence[str] = tuple(SCENARIOS),
    forms: Sequence[str] = FORMS,
) -> None:
    def format_cell(scenario: str, form: str) -> str:
        agent_class = getattr(cb_agents, agent)
        lifts = [measure_lift(agent_class, scenario, form, seed) for seed in range(seeds)]
        return f"{np.mean(lifts):.2f} ({min(lifts):.2f})"

    rows = ([name, *(format_cell(name, form) for form in forms)] for name in scenarios)
    print_table(["Scenario", *forms], rows)
