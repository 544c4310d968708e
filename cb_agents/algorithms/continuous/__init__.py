"""Actions that are numbers in an interval."""

from cb_agents.algorithms.continuous.agent import ContinuousAgent

__all__ = ["ContinuousAgent"]
