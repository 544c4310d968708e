"""The inputs of the two stackers, and their priors."""

from cb_agents.models.stacked.dense_models import DENSE_FEATURE_COUNT, RIDGE

# The inputs of the arms' stacker that follow those of `DenseModels`.
FOREST_FINE, FOREST_COARSE, FOREST_POSTERIOR, TOKENS, SHARED = range(DENSE_FEATURE_COUNT, 16)
ARM_PRIOR_WEIGHTS = (
    *(0.55, 0.0, 0.15, 0.1, 0.1, 1.0, -0.5, 0.0, -0.2, 0.0, 0.0),
    *(0.0, 0.0, 0.0, 0.0, 0.0),
)
ARM_EXPERTS = {RIDGE: -1.0, TOKENS: -1.0, SHARED: -3.0}
# The inputs of the shared stacker.
CROSSED, POOLED_FINE, POOLED_COARSE, INTERCEPT = range(4)
SHARED_PRIOR_WEIGHTS, SHARED_EXPERTS = (0.7, 0.1, 0.2, 0.0), {CROSSED: 0.0}
