"""The type of what `get_state` returns."""

from typing import Any, TypeAlias

#: By key: JSON values, arrays and registered objects, in nested lists and dicts.
SavedState: TypeAlias = dict[str, Any]
