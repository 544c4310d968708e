"""The slate that a `SlateAgent` returns."""

from cb_agents.interface.action import Action


class Slate(tuple[Action, ...]):
    """Distinct actions, first position first.

    Each action's `probability` is conditional on the actions at the earlier positions.

    >>> Slate([Action(2, probability=0.5), Action(0, probability=0.25)])[1].probability
    0.25
    """
