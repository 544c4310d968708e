"""The compilable form of `cb_core.rounds.Round`."""

from cb_agents.backend.compiler import VOID
from cb_agents.backend.noinline import TYPES_BY_ANNOTATION
from cb_agents.backend.state import State, variable
from cb_agents.backend.state_types import get_state_type
from cb_core.arrays import FloatArray, IntArray
from cb_core.rounds import Round


class RoundView(Round, State):
    """A round whose fields a kernel can point at the rows of a batch, without copying them."""

    context: FloatArray = variable()
    context_indices: IntArray = variable()
    context_values: FloatArray = variable()
    actions: IntArray = variable()
    candidate_features: FloatArray = variable()
    candidate_offsets: IntArray = variable()
    candidate_indices: IntArray = variable()
    candidate_values: FloatArray = variable()


_table = RoundView().get_field_table()
ROUND = VOID if _table is None else get_state_type(_table.format)  # unused without the JIT
TYPES_BY_ANNOTATION[Round] = ROUND
