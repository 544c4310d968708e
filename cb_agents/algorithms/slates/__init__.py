"""Several actions a round."""

from cb_agents.algorithms.slates.agent import SlateAgent

__all__ = ["SlateAgent"]
