"""The interface of an exploration rule."""

import copy
from typing import Any

import numpy as np

from cb_agents.backend import FLOAT, FLOAT_VECTOR, VOID, Interface, State
from cb_agents.models import Model
from cb_agents.policies.policy import validate_distributions
from cb_core.arrays import FloatArray
from cb_core.parameters import format_constructor_call
from cb_core.rounds import RoundLayout
from cb_core.validation import format_value

RULE_INTERFACE = Interface(
    "Rule", compute_probabilities=VOID(FLOAT_VECTOR, FLOAT_VECTOR, FLOAT, FLOAT_VECTOR)
)


class Rule(State):
    """An exploration rule. It learns nothing, and sees only the available actions.

    A subclass implements `compute_probabilities(means, deviations, round_count, probabilities)`,
    as a `@kernel` or in plain Python. It writes `probabilities`, and may overwrite the predictions.
    `round_count` is the number of rewards observed so far.

    Attributes:
        needs_deviations: whether it reads `deviations`, which is otherwise empty.
        has_fixed_scale: whether its parameters refer to rewards mapped to [0, 1] by the agent's
            `reward_range`. Otherwise the agent maps them by the range observed so far.
    """

    needs_deviations = False
    has_fixed_scale = False

    def check_model(self, model: Model) -> None:
        """Raise `TypeError` if the rule cannot work with `model`."""
        if self.needs_deviations and not model.has_deviations:
            raise TypeError(
                f"exploration={self!r} needs standard deviations, which model={model!r} does not "
                "predict; use a model such as Ridge() or Kernel(), or a rule such as SquareCB()"
            )

    def create_state(self, layout: RoundLayout) -> Any:
        """Return the object whose `compute_probabilities` an agent with `layout` calls."""
        return copy.copy(self)

    def __repr__(self) -> str:
        return format_constructor_call(self)


class PythonRule(Rule):
    """Adapts a user's rule, and validates its distributions."""

    def __init__(self, rule: Any) -> None:
        self.rule, self.needs_deviations = rule, bool(getattr(rule, "needs_deviations", False))

    def compute_probabilities(
        self,
        means: FloatArray,
        deviations: FloatArray,
        round_count: float,
        probabilities: FloatArray,
    ) -> None:
        probabilities[:] = np.nan
        self.rule.compute_probabilities(means, deviations, round_count, probabilities)
        name = f"{type(self.rule).__name__}.compute_probabilities()'s probabilities"
        probabilities[:] = validate_distributions(name, probabilities, 1)


def adapt_rule(rule: Any) -> Rule:
    has_method = hasattr(rule, "compute_probabilities")
    if isinstance(rule, type) or not (has_method or isinstance(rule, Rule)):
        raise TypeError(
            "exploration must be an instance of a rule, such as exploration.SquareCB(), or an "
            f"object with compute_probabilities, not {format_value(rule)}"
        )
    if isinstance(rule, Rule) and (not has_method or "compute_probabilities" in rule.get_kernels()):
        return rule
    return PythonRule(rule)
