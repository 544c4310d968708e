"""Off-policy evaluation and offline policy learning."""

from cb_agents.offline.estimators import Estimate, estimate
from cb_agents.offline.learning import learn_policy

__all__ = ["Estimate", "estimate", "learn_policy"]
