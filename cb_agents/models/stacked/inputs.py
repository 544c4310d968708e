"""The inputs of the two stackers, and their priors."""

from cb_agents.models.stacked.dense_models import DENSE_FEATURE_COUNT, RIDGE

MAX_WEIGHT = 1e6  # of a round, and its reciprocal; keeps covariances and float32 sums finite

# The inputs of the arms' stacker that follow those of `DenseModels`.
FOREST_FINE, FOREST_COARSE, FOREST_POSTERIOR, TOKENS, SHARED = range(DENSE_FEATURE_COUNT, 16)
ARM_PRIOR_WEIGHTS = (
    *(0.35, 0.0, 0.1, 0.05, 0.05, 0.75, -0.4, 0.0, -0.15, 0.0, 0.0),
    *(0.25, 0.0, 0.1, 0.0, 0.0),
)
ARM_EXPERTS = {RIDGE: -1.0, TOKENS: -1.0, SHARED: -3.0}  # initial log-odds

# The inputs of the stacker that all candidates share.
CROSSED, POOLED_FINE, POOLED_COARSE, INTERCEPT = range(4)
SHARED_PRIOR_WEIGHTS, SHARED_EXPERTS = (0.7, 0.1, 0.2, 0.0), {CROSSED: 0.0}
