"""Conversion of the encoders in a file of format version 2."""

from typing import Any

from cb_agents.serialization.archive import Arrays, Header


def migrate_encoders(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Unwrap the two classes that wrapped a `FeatureEncoder`, and complete its vocabulary."""
    return header | {"root": _convert_node(header["root"])}, arrays


def _convert_node(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_convert_node, node))
    if not isinstance(node, dict) or "user_object" in node:
        return node
    if "dict" in node:
        return {"dict": {key: _convert_node(value) for key, value in node["dict"].items()}}
    if "class" not in node:
        return node
    if node["class"] == "growing-encoder":
        return _convert_node(node["parameters"]["feature_encoder"])
    if node["class"] in ("feature-encoder", "candidate-encoder"):
        node["state"]["dict"]["vocabulary"]["dict"] |= {
            "rare_fit_count": 0,
            "has_format_2_values": True,
        }
        return node | {"class": "feature-encoder"}
    parameters = {name: _convert_node(value) for name, value in node["parameters"].items()}
    return node | {"parameters": parameters, "state": _convert_node(node["state"])}
