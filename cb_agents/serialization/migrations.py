"""Conversion of saved agents from earlier format versions."""

import contextlib
import re
from typing import Any

import numpy as np

from cb_agents.serialization.archive import Arrays, Header
from cb_agents.serialization.classes import find_class_name, get_class
from cb_agents.serialization.regression_migration import (
    REGRESSION_AGENTS,
    convert_regression_runtime,
)
from cb_core.parameters import get_signature_parameters

# Version 1 named each array after its field. Each pattern rewrites the start of such a name, in
# this order, to the path of storage keys within the agent's learned state.
VERSION_1_RENAMES = (
    (r"arms\.", "weights."),
    (r"weights\.rate$", "weights.learning_rate"),
    (r"round$", "round_index"),
    (r"ledger\.contexts", "samples.contexts"),
    (r"ledger\.estimates", "samples.rewards"),
    (r"features\.seen", "model.scaler.count"),
    (r"features\.squares", "model.scaler.squared_deviations"),
    (r"features\.", "model.scaler."),
    (r"slopes", "model.coefficients"),
    (r"intercepts", "model.intercepts"),
    (r"plays", "model.action_counts"),
    (r"model\.duals", "model.dual_coefficients"),
    (r"model\.metrics", "model.feature_weights"),
    (r"panel\.scaler\.centres", "panel.scaler.means"),
    (r"panel\.own\.", "panel.ridge."),
    (r"panel\.memory\.", "panel.buffer."),
    (r"panel\.local\.", "panel.local_gp."),
    (r"(panel\.|(?=blend\.|alarm\.|figures$))", "model.version_1."),
    (r"(.*)\.triangles", r"\1.factors"),
)
# Arrays whose elements became separate numbers.
VERSION_1_SPLITS = {
    "weights.status": ("weights.learning_rate", "weights.drift"),
    "weights.learning_rate": ("weights.learning_rate",),
    "round_index": ("round_index",),
    "baseline": ("baseline",),
    "ledger.counts": ("samples.total_count", "samples.pending_count", "samples.next_fit_count"),
    "model.scaler.count": ("model.scaler.count",),
}


def migrate_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Convert settings and field-named arrays to the tree of `objects`."""
    arrays, runtime, last_action = dict(arrays), None, None
    agent_class: type = object
    with contextlib.suppress(ValueError):  # loading reports an unknown name
        agent_class = get_class(header["agent"])  # may be a user's subclass of a regression agent
    names = map(find_class_name, agent_class.__mro__)
    base_name = next((name for name in names if name in REGRESSION_AGENTS), None)
    if header["context_shape"] is not None:
        runtime = {"context_shape": header["context_shape"], **_convert_arrays(arrays)}
        if base_name is not None:
            convert_regression_runtime(base_name, header["settings"], runtime)
    if header["latest"] is not None:
        index, attributes = header["latest"]
        last_action = {"index": index, "probability": attributes["probability"]}
        if "memo" in attributes:
            last_action["sampling_state"] = arrays[attributes["memo"]["array"]]
    state = {
        "rng": header["rng"],
        "labels": None,
        "training_rows": np.empty(0, np.uint64),
        "last_action": last_action,
        "learned": runtime,
    }
    parameters = _convert_settings(header["settings"])
    if base_name == "squarecb" and "averaging" in get_signature_parameters(agent_class):
        parameters["averaging"] = False
    root = {
        "class": header["agent"],
        "parameters": parameters,
        "state": create_nodes(state, arrays),
    }
    return {"root": root}, arrays


def _convert_settings(settings: dict[str, Any]) -> dict[str, Any]:
    parameters = dict(settings)
    for name, value in settings.items():
        if isinstance(value, dict) and "class" in value:
            parameters[name] = {
                "class": f"{value['class']}-policies",
                "parameters": _convert_settings(value["settings"]),
                "state": None,
            }
        elif isinstance(value, dict) and "kind" in value:
            parameters[name] = {"user_object": name, "description": value}
    return parameters


def _convert_arrays(arrays: Arrays) -> dict[str, Any]:
    """Return the learned state as nested dicts."""
    learner = {
        name.removeprefix("state/"): array
        for name, array in arrays.items()
        if name.startswith("state/")
    }
    runtime: dict[str, Any] = {"last_input": learner.pop("latest_row")}
    for prefix, key in ("tally/", "oracle"), ("fit/", "oracle_snapshot"):
        if names := [name for name in learner if name.startswith(prefix)]:
            runtime[key] = {name.removeprefix(prefix): learner.pop(name) for name in names}
    for pattern, replacement in VERSION_1_RENAMES:
        learner = {re.sub(f"^{pattern}", replacement, name): learner[name] for name in learner}
    for name, parts in VERSION_1_SPLITS.items():
        if name in learner:
            learner.update(zip(parts, np.ravel(learner.pop(name)), strict=True))
    if "model.targets" in learner:
        learner["model.sample_weights"] = np.ones_like(learner["model.targets"])
    if any(name.startswith("model.") for name in learner):
        learner["round_count"] = learner.get("model.scaler.count", np.zeros(()))
    return runtime | {"learner": _nest_by_path(learner)}


def _nest_by_path(values: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for path, value in values.items():
        *parents, key = path.split(".")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = value
    return root


def create_nodes(value: Any, arrays: Arrays) -> Any:
    """Convert nested dicts to the tree of `objects`, and add their arrays to `arrays`."""
    if isinstance(value, dict):
        return {"dict": {key: create_nodes(value[key], arrays) for key in value}}
    if isinstance(value, np.ndarray | np.generic):
        arrays[member_name := f"arrays/{len(arrays)}"] = np.asarray(value)
        return {"array": member_name}
    return value
