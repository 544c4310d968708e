"""The action that a `ContinuousAgent` returns."""

from typing import Self


class ContinuousAction(float):
    """A number, with the density from which it was sampled. It survives pickling.

    Args:
        value: the action.
        density: the probability density at `value`, per unit of the action.
        bounds: the lowest and the highest action that could have been sampled.

    >>> ContinuousAction(12.5, density=0.1).density
    0.1
    """

    density: float
    bounds: tuple[float, float] | None

    def __new__(
        cls, value: float, density: float, bounds: tuple[float, float] | None = None
    ) -> Self:
        action = super().__new__(cls, value)
        action.density, action.bounds = density, bounds
        return action

    def __reduce__(self) -> tuple[object, ...]:
        return ContinuousAction, (float(self), self.density), vars(self)
