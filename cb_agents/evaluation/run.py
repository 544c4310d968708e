"""The data of one run."""

from dataclasses import dataclass

from cb_core.arrays import BoolArray, FloatArray, IntArray
from cb_core.inputs import Array
from cb_envs.rounds import Contexts


@dataclass
class Run:
    """Cumulative reward and regret of one seed. Each curve has one entry per checkpoint."""

    seed: int | None
    rounds: IntArray  # the checkpoints
    reward: FloatArray
    best_policy_reward: FloatArray | None = None
    best_action_reward: FloatArray | None = None  # only if the oracle is approximate
    pseudo_regret: FloatArray | None = None
    bound: FloatArray | None = None
    bound_type: str = ""
    why_no_regret: str = ""

    # With record=True, one entry per round.
    contexts: Contexts = None
    actions: Array | None = None
    rewards: FloatArray | None = None
    probabilities: FloatArray | None = None
    candidates: FloatArray | None = None
    masks: BoolArray | None = None
    # Of slates and continuous actions: what `act` returned, and the rewards that `observe` got.
    decisions: Array | None = None  # of objects
    feedback: FloatArray | None = None
