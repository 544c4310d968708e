"""The result of an evaluation."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from cb_agents.algorithms import env_adapter
from cb_agents.algorithms.env_adapter import Env
from cb_agents.evaluation.intervals import format_interval
from cb_agents.evaluation.run import Run
from cb_agents.logs.log import Log
from cb_agents.policies.base import PolicyClass
from cb_core.arrays import FloatArray, IntArray
from cb_envs import BanditEnv

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Curve: TypeAlias = Any  # an array by seed, or None if it is unknown

CONSTANT_ACTIONS = "evenly spaced constant actions"


class RunMetadata(NamedTuple):
    """The labels and properties that the runs of one result share."""

    agent: str
    env: str
    against: str  # a description of the comparator class; empty if there is none
    action_count: int
    is_exact: bool
    is_adaptive: bool
    reward_range: tuple[float, float] | None = None  # None if unknown; it is not stored

    @classmethod
    def from_env(
        cls, agent_label: str, env_label: str, env: Env, comparator: PolicyClass | None
    ) -> Self:
        against = ""
        if comparator is not None and env_adapter.get_action_bounds(env):
            against = f"{comparator.size_description} {CONSTANT_ACTIONS}"
        elif comparator is not None:
            against = f"{comparator!r} ({comparator.size_description} policies)"
        return cls(
            agent_label,
            env_label,
            against,
            env_adapter.get_action_count(env),
            is_exact=comparator is None or bool(comparator.exact),
            is_adaptive=getattr(env.unwrapped, "kind", None) == "adaptive",
            reward_range=_get_reward_range(env),
        )

    def format_comparator(self) -> str:
        accuracy = "exact" if self.is_exact else "a lower bound, because the oracle is approximate"
        rewards = ", on the realized rewards of the adaptive adversary" if self.is_adaptive else ""
        return f"against the best of {self.against}{rewards}; {accuracy}"


class Result:
    """The runs of one agent on one environment. Arrays have one entry, or one row, per seed.

    Args:
        metadata: the labels of the agent, the environment and the comparator.
        runs: one for each seed.

    Attributes:
        rounds: the checkpoints, as round counts from 1 to the horizon.
        total_reward: the agent's cumulative reward; `reward_curve` has it at each checkpoint, and
            likewise `regret_curve`, `upper_regret_curve`, `pseudo_regret_curve` and `bound_curve`.
        regret: the cumulative reward of the best policy in the comparator class, minus the agent's.
            None if `why_no_regret` gives a reason.
        exact: False if the oracle is approximate, so that `regret` is a lower bound.
        upper_regret: if not `exact`, the regret against each round's best action.
        pseudo_regret: the regret in mean rewards against each round's best available action.
            None if the environment does not report means.
        bound: the agent's proven regret bound, or None if none applies.
        actions: seeds × rounds (× positions, for slates), with `record=True`.
    """

    def __init__(self, metadata: RunMetadata, runs: list[Run]) -> None:
        self.metadata, self.runs = metadata, runs
        self.agent, self.env, self.exact = metadata.agent, metadata.env, metadata.is_exact
        self.seeds = [run.seed for run in runs]
        self.rounds: IntArray = runs[0].rounds
        if any(len(run.rounds) != len(self.rounds) for run in runs):
            raise ValueError(
                f"the seeds of {self.agent} have policy classes with different checkpoints; "
                "pass one comparator class as against="
            )
        self.horizon = int(self.rounds[-1])
        self.why_no_regret = next((run.why_no_regret for run in runs if run.why_no_regret), None)
        self.reward_curve: FloatArray = self._stack_field("reward")
        self.regret_curve = self._compute_regret("best_policy_reward")
        self.upper_regret_curve = self._compute_regret("best_action_reward")
        self.pseudo_regret_curve = self._stack_field("pseudo_regret")
        bounds = self._stack_field("bound")  # by seed, as a bound may depend on the best policy
        self.bound_curve: Curve = None if bounds is None else bounds.mean(axis=0)
        self.bound = None if bounds is None else float(bounds[:, -1].mean())
        self.total_reward = _get_final_values(self.reward_curve)
        self.regret = _get_final_values(self.regret_curve)
        self.upper_regret = _get_final_values(self.upper_regret_curve)
        self.pseudo_regret = _get_final_values(self.pseudo_regret_curve)
        self.actions = self._stack_field("actions")

    def _stack_field(self, name: str) -> Curve:
        rows = [getattr(run, name) for run in self.runs]
        return None if any(row is None for row in rows) else np.array(rows)

    def _compute_regret(self, comparator_field: str) -> Curve:
        comparator_curve = self._stack_field(comparator_field)
        return None if comparator_curve is None else comparator_curve - self.reward_curve

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per seed and checkpoint."""
        import pandas as pd

        curves = {
            "regret": self.regret_curve,
            "total_reward": self.reward_curve,
            "upper_regret": self.upper_regret_curve,
            "pseudo_regret": self.pseudo_regret_curve,
            "bound": self._stack_field("bound"),
        }
        keys = {
            "agent": self.agent,
            "env": self.env,
            "seed": np.repeat(np.array(self.seeds), len(self.rounds)),
            "round": np.tile(self.rounds, len(self.seeds)),
        }
        values = {name: curve.ravel() for name, curve in curves.items() if curve is not None}
        return pd.DataFrame(keys | {"regret": np.nan} | values)

    def to_log(self, seed: int | None = None) -> Log:
        """Return the decisions of the run for `seed`, or of the first. Requires `record=True`."""
        if seed is not None and seed not in self.seeds:
            raise ValueError(f"seed must be one of the evaluated seeds {self.seeds}, not {seed}")
        run: Any = self.runs[0 if seed is None else self.seeds.index(seed)]
        if run.actions is None:
            raise ValueError("the rounds were not recorded; call evaluate with record=True")
        if run.decisions is not None:
            sources = {"candidates": run.candidates, "masks": run.masks}
            if run.candidates is None and run.actions.ndim == 2:
                sources["n_actions"] = self.metadata.action_count
            return Log(run.contexts, list(run.decisions), run.feedback, **sources)
        if np.isnan(run.probabilities).any():
            raise ValueError(
                f"the actions of {self.agent} have no .probability, which a log requires; "
                "return cb_agents.Action(index, probability=...) from act()"
            )
        return Log(
            run.contexts,
            run.actions,
            run.rewards,
            run.probabilities,
            self.metadata.action_count,
            candidates=run.candidates,
            masks=run.masks,
        )

    def plot(
        self,
        ax: "Axes | None" = None,
        label: str | None = None,
        *,
        metric: str | None = None,
        bound: bool | None = None,
        log: bool = False,
    ) -> "Axes":
        """Plot the mean over seeds with its 95% confidence band, and return the axes.

        Args:
            ax: existing axes. All the results on them show the same metric.
            label: the legend entry; by default the agent's.
            metric: "regret", "pseudo_regret" or "reward" (the mean per round so far). The default
                is the first of these that is known, except that regret is skipped if an agent
                outperforms the comparator.
            bound: True shows the regret bounds in full and False hides them. By default they are
                drawn but do not extend the y-axis.
            log: use logarithmic axes.
        """
        from cb_agents.evaluation.plots import PlotOptions, plot_result

        return plot_result(self, ax, label or self.agent, PlotOptions(metric, bound, log))

    def format_comparator(self) -> str:
        """Return a description of what `regret` is measured against."""
        if not self.metadata.against.endswith(CONSTANT_ACTIONS):
            return self.metadata.format_comparator()
        reward = (self.regret + self.total_reward).mean() / self.horizon
        return f"against the best of {self.metadata.against}, which earns {reward:.3f} per round"

    def format_size(self) -> str:
        seed_count = len(self.seeds)
        seeds = "1 seed" if seed_count == 1 else f"{seed_count} seeds (mean ± 95% interval)"
        return f"{self.horizon:,} rounds, {seeds}"

    def __repr__(self) -> str:
        lines = {"total reward": format_interval(self.total_reward)}
        if self.regret is None:
            lines["regret"] = f"unknown, because {self.why_no_regret}"
        else:
            regret = format_interval(self.regret)
            if self.upper_regret is not None:
                regret = f"at least {regret}, at most {format_interval(self.upper_regret)}"
            lines |= {"regret": regret, "": self.format_comparator()}
        if self.pseudo_regret is not None:
            lines["pseudo-regret"] = format_interval(self.pseudo_regret)
        if self.bound is not None:
            note = "; vacuous, because it exceeds the horizon" if self.bound > self.horizon else ""
            lines["bound"] = f"{self.bound:,.1f} {self.runs[0].bound_type}{note}"
        title = f"{self.agent} on {self.env}: {self.format_size()}"
        return "\n".join([title, *(f"  {name:<14}{text}" for name, text in lines.items())])


def _get_reward_range(env: Env) -> tuple[float, float] | None:
    """A wrapper, or another library's environment, may give any reward."""
    while type(env) in env_adapter.PASS_THROUGH_WRAPPERS:
        env = env.env  # type: ignore[attr-defined]
    is_bundled = isinstance(env, BanditEnv)
    return (0.0, float(env_adapter.get_slate_size(env) or 1)) if is_bundled else None


def _get_final_values(curves: FloatArray | None) -> Curve:
    return None if curves is None else curves[:, -1].copy()
