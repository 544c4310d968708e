"""The interface between the round loop and an algorithm's learned state."""

from cb_agents.backend import BOOL, FLOAT, FLOAT_VECTOR, INT, ROUND, VOID, Interface

LEARNER_INTERFACE = Interface(
    "Learner",
    optional_methods=("record_sampling_state",),
    compute_probabilities=VOID(ROUND, FLOAT_VECTOR),
    update=BOOL(ROUND, INT, FLOAT, FLOAT, FLOAT),
    record_sampling_state=VOID(ROUND, INT, FLOAT_VECTOR),
)
