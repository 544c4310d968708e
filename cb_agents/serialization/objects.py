"""Saving registered objects as a JSON tree whose arrays are members of an archive.

{"class": name, "parameters": {...}, "state": ...}    a registered object
{"user_object": parameter name, "description": {...}} user code, which the reader supplies
{"array": member name}, {"dict": {...}}, lists and JSON scalars
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from cb_agents.serialization.archive import ArchiveFormat, Arrays, Header
from cb_agents.serialization.classes import find_class_name, get_class
from cb_agents.serialization.migrations import migrate_version_1
from cb_agents.serialization.model_migration import migrate_version_2
from cb_core.atomic import FilePath
from cb_core.parameters import get_parameters
from cb_core.saved_state import SavedState

FORMAT = ArchiveFormat("saved agent", (migrate_version_1, migrate_version_2))
JSON_SCALARS = type(None), bool, int, float, str
DATA_TYPES = *JSON_SCALARS, np.generic, np.ndarray, list, tuple, dict

NodePath = tuple[str, ...]  # the parameter names and list indices that lead to a value
# Takes a parameter's name, the supplied object and its saved description; returns the argument.
UserObjectAdapter = Callable[[str, object, SavedState], object]


def save_object(instance: object, path: FilePath) -> None:
    """Write a registered object to one file, atomically."""
    FORMAT.write(path, *_serialize_root(instance))


def dump_bytes(instance: object) -> bytes:
    """Return the contents of the file that `save_object` would write."""
    stream = io.BytesIO()
    FORMAT.write_stream(stream, *_serialize_root(instance))
    return stream.getvalue()


def load_object(
    path: FilePath,
    user_objects: Mapping[str, object] | None = None,
    adapt_user_object: UserObjectAdapter | None = None,
) -> Any:
    """Read what `save_object` wrote.

    Args:
        user_objects: by path or parameter name, the objects with user code that the file refers to.
        adapt_user_object: converts each of those before it is compared with its description.
    """
    return _deserialize_root(*FORMAT.read(path), path, user_objects or {}, adapt_user_object)


def load_bytes(data: bytes, user_objects: Mapping[str, object] | None = None) -> Any:
    """Read what `dump_bytes` returned."""
    header, arrays = FORMAT.read_stream(io.BytesIO(data), "data")
    return _deserialize_root(header, arrays, "data", user_objects or {}, None)


def find_user_objects(instance: object) -> dict[str, object]:
    """Return the `user_objects` with which a saved copy of `instance` can be loaded.

    Each is listed under its path, such as "agents.0.model", and also under its parameter's name
    unless that name has different objects.
    """
    by_path = dict(_iterate_user_objects(instance, ()))
    ambiguous_names = _find_ambiguous_names(by_path)
    by_name = {
        path[-1]: value for path, value in by_path.items() if path[-1] not in ambiguous_names
    }
    return by_name | {".".join(path): value for path, value in by_path.items()}


def _iterate_user_objects(value: object, path: NodePath) -> Iterator[tuple[NodePath, object]]:
    if isinstance(value, list | tuple):
        for index, element in enumerate(value):
            yield from _iterate_user_objects(element, (*path, str(index)))
    elif find_class_name(type(value)) is not None:
        for name, parameter in get_parameters(value).items():
            if _is_user_object(parameter):
                yield (*path, name), parameter
            else:
                yield from _iterate_user_objects(parameter, (*path, name))


def _find_ambiguous_names(user_objects: dict[NodePath, object]) -> set[str]:
    """Return the names of the parameters that are given objects with different settings."""
    settings: defaultdict[str, set[str]] = defaultdict(set)
    for path, value in user_objects.items():
        settings[path[-1]].add(repr((type(value), getattr(value, "__dict__", value))))
    return {name for name in settings if len(settings[name]) > 1}


def _is_user_object(value: object) -> bool:
    return not isinstance(value, DATA_TYPES) and find_class_name(type(value)) is None


def _describe_user_object(value: object) -> SavedState:
    """Return enough to notice that the reader has supplied a different object."""
    if hasattr(value, "describe_user_code"):
        return value.describe_user_code()
    return {"kind": type(value).__name__}


def _serialize_root(instance: object) -> tuple[Header, Arrays]:
    arrays: Arrays = {}
    ambiguous_names = _find_ambiguous_names(dict(_iterate_user_objects(instance, ())))
    root = _serialize_value(instance, arrays)
    for _, node in _iterate_nodes(root, ()):
        if node.get("user_object") in ambiguous_names:
            node["is_ambiguous"] = True
    return {"root": root}, arrays


def _serialize_value(value: object, arrays: Arrays) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, JSON_SCALARS):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        member_name = f"arrays/{len(arrays)}"  # written after its owner's lock is released
        arrays[member_name] = value.copy() if value.flags.writeable else value
        return {"array": member_name}
    if isinstance(value, list | tuple):
        return [_serialize_value(element, arrays) for element in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _serialize_value(value[key], arrays) for key in value}}
    if (class_name := find_class_name(type(value))) is None:
        raise TypeError(
            f"cannot save a {type(value).__name__}, because files store no code; register an agent "
            "with cb_agents.register, and give a model get_state() and set_state(state)"
        )
    with getattr(value, "lock", None) or nullcontext():  # another thread may be training it
        parameters = {
            name: {"user_object": name, "description": _describe_user_object(parameter)}
            if _is_user_object(parameter)
            else _serialize_value(parameter, arrays)
            for name, parameter in get_parameters(value).items()
        }
        state = _serialize_value(value.get_state(), arrays) if hasattr(value, "get_state") else None
    return {"class": class_name, "parameters": parameters, "state": state}


def _deserialize_root(
    header: Header,
    arrays: Arrays,
    source: FilePath,
    user_objects: Mapping[str, object],
    adapt_user_object: UserObjectAdapter | None,
) -> Any:
    with FORMAT.translate_errors(source):
        nodes = list(_iterate_nodes(header["root"], ()))
    for path, node in nodes:  # errors here are the caller's, and do not mean a damaged file
        if "class" in node:
            get_class(node["class"])
        elif "user_object" in node:
            node["value"] = _resolve_user_object(
                node, path, source, user_objects, adapt_user_object
            )
    with FORMAT.translate_errors(source):
        return _deserialize_value(header["root"], arrays)


def _iterate_nodes(value: object, path: NodePath) -> Iterator[tuple[NodePath, SavedState]]:
    children = dict(enumerate(value)) if isinstance(value, list) else {}
    if isinstance(value, dict):
        yield path, value
        yield from _iterate_nodes(value.get("state"), (*path, "<state>"))
        children = value.get("dict") or value.get("parameters") or {}
    for key, child in children.items():
        yield from _iterate_nodes(child, (*path, str(key)))


def _resolve_user_object(
    node: SavedState,
    path: NodePath,
    source: FilePath,
    user_objects: Mapping[str, object],
    adapt_user_object: UserObjectAdapter | None,
) -> object:
    name, expected = node["user_object"], node["description"]
    value = user_objects.get(".".join(path))
    if value is None and node.get("is_ambiguous"):
        raise ValueError(
            f"{source} refers to several different objects as {name}=; pass a newly constructed "
            "agent that has the same ones, as in load(path, like=agent)"
        )
    if value is None and (value := user_objects.get(name)) is None:
        raise ValueError(
            f"{source} refers to your own code ({expected['kind']}), which it does not store; "
            f"pass it again, as in load(path, {name}=...)"
        )
    if adapt_user_object is not None:
        value = adapt_user_object(name, value, expected)
    actual = _describe_user_object(value)
    for key in "kind", "n_actions", "size":
        if actual.get(key) != expected.get(key):
            raise ValueError(
                f"{name} has {key} {actual.get(key)}, but {source} was saved with "
                f"{expected.get(key)}; pass the same {name}"
            )
    actual_names, expected_names = actual.get("names", []), expected.get("names", [])
    if actual_names != expected_names and sorted(actual_names) == sorted(expected_names):
        raise ValueError(f"{name} must be in the saved order: {', '.join(expected_names)}")
    return value


def _deserialize_value(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [_deserialize_value(element, arrays) for element in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "user_object" in value:
        return value["value"]
    if "dict" in value:
        return {key: _deserialize_value(node, arrays) for key, node in value["dict"].items()}
    instance = get_class(value["class"])(
        **_deserialize_value({"dict": value["parameters"]}, arrays)
    )
    if value["state"] is not None:
        instance.set_state(_deserialize_value(value["state"], arrays))
    return instance
