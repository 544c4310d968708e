"""Loading saved agents and policies."""

from typing import Any

from cb_agents.policies.base import adapt_policy_class
from cb_agents.policies.estimator import EstimatorPolicies
from cb_agents.policies.finite import FinitePolicies
from cb_agents.serialization import load_object
from cb_core.atomic import FilePath


def load(path: FilePath, policies: Any = None, **user_objects: Any) -> Any:
    """Read what `save` wrote. An agent continues exactly as the saved one would have.

    A file stores no code, so objects that contain yours are passed again.

    Args:
        policies: the policy class, or just its list of callables or its estimator.
        user_objects: others by parameter name, such as `model=` or `exploration=`.
    """
    return load_object(path, user_objects | {"policies": policies}, _adapt_user_object)


def _adapt_user_object(name: str, value: Any, description: dict[str, Any]) -> Any:
    if name != "policies":
        return value
    if isinstance(value, list | tuple):
        return FinitePolicies(value, description["n_actions"])
    if hasattr(value, "fit"):
        return EstimatorPolicies(value, description["n_actions"])
    return adapt_policy_class(name, value)
