"""Removing a deleted subject's text from the feature names of a saved agent."""

import functools
import io
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cb_agents.serialization.archive import DamagedFileError
from cb_agents.serialization.objects import FORMAT
from cb_core.features.records import is_pandas

NAME_SEPARATORS = r"=.\[ "  # around the parts of a feature name such as "user.city=Oslo"


def find_strings(value: Any) -> set[str]:
    """Return the strings within a context, the keys of its mappings included."""
    if isinstance(value, str | uuid.UUID):
        return {str(value).strip()} - {""}
    if isinstance(value, Mapping) or is_pandas(value, "Series") or is_pandas(value, "DataFrame"):
        value = list(value.items())
    if isinstance(value, list | tuple | frozenset):
        return set().union(*map(find_strings, value))
    return set()


def redact_agent(agent: bytes, texts: set[str], is_private: Callable[[str], bool]) -> bytes:
    """Return the saved `agent`, with random names in its vocabularies for the private `texts`."""
    try:
        header, arrays = FORMAT.read_stream(io.BytesIO(agent), "the deployed agent")
    except DamagedFileError:
        return b""  # it cannot be loaded, so nothing is lost
    is_private, is_changed = functools.cache(is_private), False
    for text in sorted(texts, key=len, reverse=True):
        pattern = re.compile(f"(?<![^{NAME_SEPARATORS}]){re.escape(text)}(?![^{NAME_SEPARATORS}])")
        replacement = f"deleted-{uuid.uuid4().hex}"
        for names, index in _iterate_feature_names(header):
            if text in names[index] and pattern.search(names[index]) and is_private(text):
                names[index], is_changed = pattern.sub(replacement, names[index]), True
    if not is_changed:
        return agent
    FORMAT.write_stream(stream := io.BytesIO(), header, arrays)
    return stream.getvalue()


def _iterate_feature_names(node: object) -> Iterator[tuple[list[str], int]]:
    """Yield the list and the index of each name in the vocabularies of an archive's header."""
    if isinstance(node, dict) and {"fields", "column_names"} <= node.keys():
        yield from ((field, 0) for field in node["fields"])
        yield from ((node["column_names"], index) for index in range(len(node["column_names"])))
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iterate_feature_names(child)
