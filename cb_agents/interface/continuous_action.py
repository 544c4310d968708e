"""The action that a `ContinuousAgent` returns."""

from typing import Self


class ContinuousAction(float):
    """A number, with the density from which it was sampled.

    Args:
        value: the action.
        density: the probability density at `value`, per unit of the action.

    >>> ContinuousAction(12.5, density=0.1).density
    0.1
    """

    density: float

    def __new__(cls, value: float, density: float) -> Self:
        action = super().__new__(cls, value)
        action.density = density
        return action

    def __reduce__(self) -> tuple[object, ...]:
        return ContinuousAction, (float(self), self.density), vars(self)
