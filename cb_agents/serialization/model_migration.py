"""Conversion of the regression agents' learned state from format version 2."""

import contextlib

import numpy as np

from cb_agents.serialization.archive import Arrays, Header
from cb_agents.serialization.classes import find_class_name, get_class
from cb_agents.serialization.encoder_migration import migrate_encoders
from cb_agents.serialization.migrations import create_nodes
from cb_agents.serialization.regression_migration import Tree

# The sizes of the arrays that version 3 adds.
EXTREME_COUNT, NAMESPACE_COUNT = 16, 128
WARMUP_COUNT = 20.0  # of the outlier filter
DETECTOR_WARMUP_ROUNDS = 250.0


def migrate_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Convert the encoders, add the new statistics, and mark `Auto`'s earlier models."""
    header, arrays = migrate_encoders(header, dict(arrays))
    _convert_node(header["root"], arrays)
    return header, arrays


def _convert_node(node: object, arrays: Arrays) -> None:
    if not isinstance(node, dict | list):
        return
    for child in node.values() if isinstance(node, dict) else node:
        _convert_node(child, arrays)
    if isinstance(node, list):
        return
    if isinstance(node.get("dict"), dict):
        node["dict"] |= create_nodes(_create_new_fields(node["dict"], arrays), arrays)["dict"]
    elif _is_auto(node.get("class")) and (runtime := node["state"]["dict"]["learned"]):
        learner = runtime["dict"]["learner"]["dict"]
        learner["model"] = {
            "dict": {"earlier_format": learner["model"], "round_count": learner["round_count"]}
        }
        learner.pop("prober", None)


def _is_auto(class_name: object) -> bool:
    with contextlib.suppress(ValueError):  # loading reports an unknown name
        return "auto" in map(find_class_name, get_class(str(class_name)).__mro__)
    return False


def _create_new_fields(fields: Tree, arrays: Arrays) -> Tree:
    """Recognize a state by its keys, since models nest in each other."""

    def read_array(node: Tree | float) -> np.ndarray:
        return arrays[node["array"]] if isinstance(node, dict) else np.array(node)

    if fields.keys() == {"count", "means", "squared_deviations", "scales"}:
        zeros = np.zeros_like(read_array(fields["means"]))
        return {"recent_count": 0.0, "recent_means": zeros, "recent_squared_deviations": zeros}
    if "max_run_length" in fields:
        return {"max_step": 0.0, "warmup_length": DETECTOR_WARMUP_ROUNDS}
    if fields.keys() == {"table", "context", "candidate"}:
        return {"novelty": {"mean_novelties": np.ones(NAMESPACE_COUNT)}}
    if fields.keys() >= {"model", "reward_scaler", "round_count"}:
        scaler = fields["reward_scaler"]["dict"]
        count, low, high = (
            float(read_array(scaler[key])) for key in ("count", "minimum", "maximum")
        )
        extremes = np.repeat([[high], [-low]], EXTREME_COUNT, axis=1)
        count = count and max(count, WARMUP_COUNT)  # the saved range counts as confirmed
        return {"outlier_filter": {"count": count, "extremes": extremes, "low": low, "high": high}}
    return {}
