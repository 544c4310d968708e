"""The types of what users pass as contexts and as candidates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray


class Table(Protocol):
    """A pandas Series or DataFrame, or a SciPy sparse matrix. Neither library is imported."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getattr__(self, name: str) -> Any: ...

    def __getitem__(self, key: Any) -> Any: ...

    def __len__(self) -> int: ...


Array: TypeAlias = NDArray[Any]  # of any dtype
ActionId: TypeAlias = str | int | np.integer | UUID
PolicyFunction: TypeAlias = Callable[[Any], Any]  # from a context to an action or a distribution
NamedFeatures: TypeAlias = Mapping[Any, object]

#: One context: an integer, a vector, named features, text, a pandas row, a sparse row or None.
Context: TypeAlias = (
    float | np.number | Sequence[float] | Array | NamedFeatures | str | Table | None
)
#: One context for each row: a list, an array, a DataFrame or a sparse matrix.
ContextBatch: TypeAlias = Sequence[Context] | Array | Table
#: One round's candidates: a mapping from id to features, a list of ids or of features, or a matrix.
Candidates: TypeAlias = Mapping[Any, Context] | Sequence[ActionId | Context] | Array | Table
