"""Kernels that apply a round's mask to per-action values."""

from cb_agents.backend.arithmetic import normalize_weights
from cb_agents.backend.decorators import jit
from cb_core.arrays import FloatArray, IntArray


@jit
def fill_masked(available_actions: IntArray, values: FloatArray, value: float) -> None:
    """Set the entries of the actions that are not available."""
    if len(available_actions) < len(values):
        position = 0
        for action in range(len(values)):
            if position < len(available_actions) and available_actions[position] == action:
                position += 1
            else:
                values[action] = value


@jit
def restrict_probabilities(available_actions: IntArray, probabilities: FloatArray) -> None:
    """Condition on the available actions, or play them uniformly if they have probability 0."""
    if len(available_actions) < len(probabilities):
        fill_masked(available_actions, probabilities, 0.0)
        if normalize_weights(probabilities) == 0:
            for action in available_actions:
                probabilities[action] = 1 / len(available_actions)
