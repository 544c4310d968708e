"""Policy classes by name, built from a sample of contexts."""

import numpy as np
from numpy.typing import ArrayLike

from cb_agents.policies.base import PolicyClass
from cb_agents.policies.constant import ConstantPolicies
from cb_agents.policies.linear import LinearPolicies
from cb_agents.policies.stump import StumpPolicies
from cb_agents.policies.tabular import TabularPolicies
from cb_agents.policies.tree import TreePolicies

POLICY_CLASS_NAMES = "constant", "tabular", "stumps", "trees", "linear"


def create_named_policy_class(name: str, contexts: ArrayLike, n_actions: int) -> PolicyClass:
    """Build the class called `name` for integer `contexts` (rows,) or rows × features."""
    sample = np.asarray(contexts)
    match name:
        case "constant":
            return ConstantPolicies(n_actions)
        case "tabular" if sample.ndim == 1:
            return TabularPolicies(sample.max() + 1, n_actions)
        case "tabular":
            raise ValueError(
                "the class 'tabular' needs integer contexts, not feature vectors; "
                "use 'stumps', 'trees' or 'linear'"
            )
        case "stumps":
            return StumpPolicies.from_contexts(sample, n_actions)
        case "trees":
            return TreePolicies.from_contexts(sample, n_actions)
        case "linear":
            return LinearPolicies(sample[0].size, n_actions)
    raise ValueError(
        f"no policy class is named {name!r}; the names are {', '.join(POLICY_CLASS_NAMES)}"
    )
