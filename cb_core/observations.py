"""The observation of an environment whose contexts are text or sparse."""

from typing import Any, Self

import numpy as np

from cb_core.inputs import Context


def get_raw_context(context: Any) -> Any:
    """Unwrap a `HashedObservation`, and return any other context as it is."""
    return getattr(context, "raw_context", context) if isinstance(context, np.ndarray) else context


class HashedObservation(np.ndarray):
    """A fixed-width feature vector that also carries the context from which it was hashed.

    Reinforcement-learning libraries read the vector. This library's agents read `raw_context`,
    which loses nothing to hash collisions. Copies and pickles keep `raw_context`; slices and the
    results of arithmetic are plain arrays.
    """

    raw_context: Context  # a string, a dict or a sparse row

    def __new__(cls, features: np.ndarray, raw_context: Context) -> "HashedObservation":
        observation = np.asarray(features).view(cls)
        observation.raw_context = raw_context
        return observation

    def __array_wrap__(
        self, array: Any, context: object = None, return_scalar: bool = False
    ) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def copy(self, order: Any = "C") -> Any:
        if not hasattr(self, "raw_context"):  # a view that NumPy created, as in `reshape`
            return np.array(self, order=order)
        return HashedObservation(np.array(self, order=order), self.raw_context)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> Any:
        if not hasattr(self, "raw_context"):
            return np.asarray(self).__reduce__()
        return HashedObservation, (np.asarray(self), self.raw_context)
