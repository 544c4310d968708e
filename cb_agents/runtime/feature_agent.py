"""The base class of agents that read every context as a vector of features."""

from typing import Any

from cb_agents.interface.feedback import RewardRange
from cb_agents.runtime.compiled_agent import CompiledAgent
from cb_core.features import FeatureEncoder, is_sparse
from cb_core.features.encoders import (
    ContextEncoder,
    DenseEncoder,
    OneHotEncoder,
    has_names,
    infer_context_shape,
)
from cb_core.features.named_encoders import GrowingEncoder, get_raw_context
from cb_core.validation import check_array_size, format_value, validate_positive_integer


class FeatureAgent(CompiledAgent):
    """Takes vectors, named features, text, sparse rows, or the integers below `n_contexts`."""

    def __init__(
        self,
        n_actions: int | None,
        n_contexts: int | None,
        seed: int | None,
        reward_range: RewardRange | None,
    ) -> None:
        super().__init__(n_actions, seed, reward_range)
        self.n_contexts = (
            None if n_contexts is None else validate_positive_integer("n_contexts", n_contexts)
        )
        check_array_size("the one-hot model", self.n_actions or 1, self.n_contexts or 1)

    def create_feature_encoder(self, context: Any) -> FeatureEncoder:
        """Return the encoder of named, text and sparse contexts like this first one."""
        return FeatureEncoder.create_dense()

    def create_context_encoder(self, context: Any) -> ContextEncoder:
        if self.n_contexts is not None:
            return OneHotEncoder(self.n_contexts)
        context = get_raw_context(context)
        if has_names(context) or is_sparse(context):
            feature_encoder = self.create_feature_encoder(context)
            if is_sparse(context) or isinstance(context, str):  # their layout is known at once
                feature_encoder.fit_row(context if is_sparse(context) else "")
            return GrowingEncoder(feature_encoder)
        if context is None:
            raise TypeError(
                f"{type(self).__name__} reads features, but the context is None; pass {{}} for a "
                "round without features"
            )
        if not (shape := infer_context_shape(context)):
            raise TypeError(
                f"{type(self).__name__} reads features, but the context is the integer "
                f"{format_value(context)}; build it with n_contexts= to one-hot encode integers, "
                "as cb_agents.make does, or pass a list of features"
            )
        return DenseEncoder(*shape)

    def has_integer_contexts(self) -> bool:
        return self.n_contexts is not None
