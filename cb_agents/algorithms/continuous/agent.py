"""An agent whose action is a number."""

from typing import Protocol, overload, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.algorithms.continuous.curve_agent import CurveAgent
from cb_agents.algorithms.delegating_agent import DelegatingAgent, apply_settings
from cb_agents.interface.action import Action
from cb_agents.interface.agent import Agent
from cb_agents.interface.continuous_action import ContinuousAction
from cb_agents.interface.feedback import RewardRange, validate_reward_range
from cb_agents.interface.requests import Request
from cb_agents.interface.warm_start import LoggedRounds
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.inputs import Array, Context
from cb_core.validation import (
    format_value,
    validate_finite_array,
    validate_number,
    validate_positive_number,
)

FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


@runtime_checkable
class LoggedActions(Protocol):
    """The members of a `ContinuousLog` that an agent reads."""

    actions: FloatArray
    densities: FloatArray

    @property
    def rounds(self) -> LoggedRounds: ...


@register_class("continuous")
class ContinuousAgent(DelegatingAgent):
    """Chooses a number in an interval, such as a price, a dose or a bid.

    It learns how the reward depends on the action and the context, and samples near the predicted
    best action. The density narrows as rewards arrive. Neither the units of the action nor those of
    the reward affect it.

    Args:
        low: the lowest action.
        high: the highest action.
        agent: replaces the default model by a grid. Each of its fixed actions is one of equally
            wide intervals, from which the action is drawn uniformly. It is trained in place.
        n_contexts: if given, contexts are the integers below it, and act as one-hot features.
        epsilon: the probability of a uniformly random action, which lets a log evaluate any policy.
        seed: fixes the agent's draws.
        reward_range: the lowest and highest possible reward, or None for any.

    >>> agent = ContinuousAgent(low=5, high=45, seed=0)
    >>> price = agent.act({"member": True})
    >>> 5 <= price <= 45, round(price.density, 6)
    (True, 0.025)
    >>> agent.observe({"member": True}, price, reward=float(price))
    """

    def __init__(
        self,
        low: float,
        high: float,
        *,
        agent: Agent | None = None,
        n_contexts: int | None = None,
        epsilon: float = 0.0,
        seed: int | None = None,
        reward_range: RewardRange | None = None,
    ) -> None:
        self.low, self.high = validate_number("low", low), validate_number("high", high)
        if not self.low < self.high:
            raise ValueError(f"low must be below high, but low={low} and high={high}")
        if agent is None:
            agent = CurveAgent(seed=seed)
        settings: dict[str, object] = {} if n_contexts is None else {"n_contexts": n_contexts}
        if reward_range is not None:
            settings["reward_range"] = validate_reward_range(reward_range)
        super().__init__(apply_settings(agent, settings), epsilon, seed)
        if self.agent.n_actions is None:
            raise ValueError(
                f"agent={agent!r} needs n_actions, the number of intervals of its grid"
            )
        self._edges = np.linspace(self.low, self.high, self.agent.n_actions + 1)
        self._widths = np.diff(self._edges)
        if not (self._widths > np.finfo(float).tiny).all():
            raise ValueError(
                f"low={low} and high={high} are too close for floating-point numbers; "
                "shift or rescale the action"
            )

    @property
    def supports_candidates(self) -> bool:
        return False

    def act(self, context: Context, *, epsilon: float | None = None) -> ContinuousAction:
        """Sample an action.

        Args:
            context: a vector, a dict, a pandas row, a string, a sparse row or None.
            epsilon: replaces the agent's `epsilon` in this call.

        Returns:
            A number from `low` to `high`, with the exact `density` from which it was sampled.
        """
        context, epsilon = {} if context is None else context, self._resolve_epsilon(epsilon)
        with self.lock:
            self._initialize_agent(Request(context))
            probabilities = self._compute_probabilities(context, epsilon)
            cell_draw, offset_draw = self.rng.random(2).tolist()
        cumulative = probabilities.cumsum()
        cell = int(cumulative.searchsorted(cell_draw * cumulative.item(-1), "right"))
        start, stop = self._edges.item(cell), self._edges.item(cell + 1)
        value = start + offset_draw * (stop - start)
        density = probabilities.item(cell) / (stop - start)
        return ContinuousAction(value if value < stop else start, density, (self.low, self.high))

    def observe(
        self,
        context: Context,
        action: float,
        reward: float,
        density: float | None = None,
        weight: float = 1.0,
    ) -> None:
        """Learn from the reward of an action. Rewards may come late, in any order, or never.

        Args:
            context: that of the round.
            action: the action that was taken: the one from `act`, or any other in the range.
            reward: a number within `reward_range`.
            density: that of the action. The default model does not need it.
            weight: an importance weight; 2 counts as much as observing the round twice.
        """
        value = self.validate_action(action)
        density = getattr(action, "density", None) if density is None else density
        cell = Action(int(self._find_cells(value)))
        if density is not None:
            width = self._widths.item(cell)
            cell.probability = min(validate_positive_number("density", density) * width, 1.0)
        with self.lock:
            self.agent.observe({} if context is None else context, cell, reward, weight=weight)

    def warm_start(self, log: LoggedActions) -> None:
        """Learn from every row of `log`, matching features by name."""
        if not isinstance(log, LoggedActions):
            raise TypeError(f"log must be a Log of continuous actions, not {format_value(log)}")
        for row in log.actions.argmin(), log.actions.argmax():
            self.validate_action(log.actions[row], f"log.actions[{row}]")
        rounds, cells = log.rounds, self._find_cells(log.actions)
        with self.lock:
            self.agent.observe_batch(
                rounds.raw_contexts,
                cells,
                rounds.rewards,
                np.minimum(log.densities * self._widths[cells], 1),
                weights=rounds.compute_training_weights(False),
            )
            self._add_training_rows(rounds)

    @overload
    def density(self, context: Context, action: float) -> float: ...

    @overload
    def density(self, context: Context, action: Array | list[float]) -> FloatArray: ...

    def density(self, context: Context, action: ArrayLike) -> float | FloatArray:
        """Return the density from which `act` would sample. The agent does not change.

        Args:
            context: as in `act`.
            action: a number or an array of them. Outside the range, the density is 0.
        """
        values = validate_finite_array("action", np.ravel(action), 1).reshape(np.shape(action))
        densities = self._compute_probabilities(context, self.epsilon) / self._widths
        is_inside = (self.low <= values) & (values <= self.high)
        return (densities[self._find_cells(values)] * is_inside)[()]

    def best_action(self, context: Context) -> float:
        """Return the action with the highest predicted reward in `context`, without exploration."""
        probabilities = self._compute_probabilities(context, 0.0)
        best_cells = np.flatnonzero(probabilities == probabilities.max())
        cell = best_cells[len(best_cells) // 2]
        return float(self._edges[cell] + self._widths[cell] / 2)

    def validate_action(self, action: object, name: str = "action") -> float:
        """Return `action` as a float, or raise an error that calls it `name`.

        An action that rounding to float32 has put outside the range is clipped.
        """
        if isinstance(action, float) and self.low <= action <= self.high:
            return float(action)
        value = validate_number(name, action)
        clipped = min(max(value, self.low), self.high)
        tolerance = min(FLOAT32_EPSILON * abs(clipped), self._widths.item(0))
        if abs(value - clipped) > tolerance:
            raise ValueError(
                f"{name} must be from low={self.low:g} to high={self.high:g}, "
                f"not {format_value(value)}"
            )
        return clipped

    def validate_reward(self, reward: object, name: str = "reward") -> float:
        """Return `reward` as a float, or raise an error that calls it `name`."""
        return self.resolver.validate_reward(reward, name)

    def _compute_probabilities(self, context: Context, epsilon: float) -> FloatArray:
        probabilities = self.agent.probabilities({} if context is None else context)
        if epsilon:
            return (1 - epsilon) * probabilities + epsilon / len(probabilities)
        return probabilities

    def _find_cells(self, values: float | FloatArray) -> Array:
        return self._edges[1:-1].searchsorted(values, "right")
