"""Off-policy evaluation and offline policy learning."""

from cb_agents.offline.estimation import estimate
from cb_agents.offline.learning import learn_policy
from cb_agents.offline.result import Estimate

__all__ = ["Estimate", "estimate", "learn_policy"]
