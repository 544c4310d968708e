"""Loading saved agents and policies."""

from typing import Any

from cb_agents.policies.base import adapt_policy_class
from cb_agents.policies.estimator import EstimatorPolicies
from cb_agents.policies.finite import FinitePolicies
from cb_agents.serialization import find_user_objects, load_object
from cb_core.atomic import FilePath
from cb_core.saved_state import SavedState


def load(
    path: FilePath, policies: object = None, *, like: object = None, **user_objects: object
) -> Any:
    """Read what `save` wrote. An agent continues exactly as the saved one would have.

    A file stores no code, so objects that contain yours are passed again.

    Args:
        path: the file.
        policies: the policy class, or just its list of callables or its estimator.
        like: an agent that is constructed as the saved one was, from which all your objects are
            taken. It is needed if one parameter name has several, as in a `Corral`.
        user_objects: others by parameter name, such as `model=` or `exploration=`.

    Returns:
        The agent or the policy.

    Raises:
        DamagedFileError: if the file is truncated, corrupt or of another format.
    """
    user_objects |= {} if policies is None else {"policies": policies}
    return load_object(path, find_user_objects(like) | user_objects, _adapt_user_object)


def _adapt_user_object(name: str, value: Any, description: SavedState) -> object:
    if name != "policies":
        return value
    if isinstance(value, list | tuple):
        return FinitePolicies(value, description["n_actions"])
    if hasattr(value, "fit"):
        return EstimatorPolicies(value, description["n_actions"])
    return adapt_policy_class(name, value)
