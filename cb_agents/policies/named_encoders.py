"""The encoders of a policy class for dicts, pandas rows and strings."""

import numpy as np

from cb_agents.policies.encoders import ContextEncoder, Contexts, DenseEncoder
from cb_agents.serialization import register_class
from cb_core.arrays import FloatArray
from cb_core.features import FeatureEncoder, RowBuffer, count_rows, get_row, has_names, split_rows
from cb_core.features.records import RawRecord, convert_to_dict, is_pandas
from cb_core.inputs import Array, Context, ContextBatch
from cb_core.validation import format_value, validate_number


@register_class("fixed-width-encoder", read_only=False)
class FixedWidthEncoder(DenseEncoder):
    """Pads a dense `FeatureEncoder`'s features with zeros, for a class that cannot grow."""

    is_positional = False

    def __init__(self, feature_encoder: FeatureEncoder, width: int, is_adaptive: bool) -> None:
        super().__init__(width)
        self.feature_encoder, self.width, self.is_adaptive = feature_encoder, width, is_adaptive

    @property
    def input_names(self) -> list[str]:
        return self.feature_encoder.input_names

    def validate_context(self, context: Context) -> FloatArray:
        return self._pad_features(self.feature_encoder.encode_row(context)[0])

    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        return self._pad_features(self.feature_encoder.encode_batch(contexts).dense)

    def write_context(self, context: Context, buffer: RowBuffer) -> bool:
        buffer.rows.dense[0] = self.validate_context(context)
        return self.is_adaptive

    def fit(self, contexts: ContextBatch) -> None:
        if self.is_adaptive:
            self.feature_encoder.fit(contexts)

    def _pad_features(self, features: FloatArray) -> FloatArray:
        if features.shape[-1] > self.width:
            raise ValueError(
                f"the contexts have {features.shape[-1]:,} features, above the limit of "
                f"{self.width:,} for this policy class; use a regression agent"
            )
        padded = np.zeros((*features.shape[:-1], self.width))
        padded[..., : features.shape[-1]] = features
        return padded


@register_class("column-encoder", read_only=False)
class ColumnEncoder(DenseEncoder):
    """Puts named numbers in the order of `column_names`, for a class that reads by position."""

    is_positional = False

    def __init__(self, column_names: list[str]) -> None:
        super().__init__(len(column_names))
        self.column_names = self.input_names = column_names

    def to_vector(self, context: Context) -> Array:
        if not has_names(context):
            return super().to_vector(context)
        features = {str(name): value for name, value in convert_to_dict(context).items()}
        self._check_names(list(features))
        try:
            return np.array([validate_number(name, features[name]) for name in self.column_names])
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"context feature {error}; for categories and missing values, build the policy "
                "class with from_contexts(table)"
            ) from error

    def to_matrix(self, contexts: ContextBatch) -> Array:
        if is_pandas(contexts, "DataFrame") and has_names(contexts):
            self._check_names(list(map(str, contexts.columns)))
            contexts = contexts.rename(columns=str)[self.column_names]
        elif count_rows(contexts) and has_names(get_row(contexts, 0)):
            contexts = list(map(self.to_vector, split_rows(contexts)))
        return super().to_matrix(contexts)

    def _check_names(self, names: list[str]) -> None:
        if missing_names := set(self.column_names).difference(names):
            raise ValueError(
                f"context lacks the feature {min(missing_names)!r}; expected the features "
                f"{format_value(self.column_names)}, as in earlier rounds"
            )


@register_class("raw-encoder", read_only=False)
class RawEncoder(ContextEncoder):
    """Leaves named contexts as they are, for users' functions. It produces no features."""

    is_positional = False

    def validate_context(self, context: Context) -> RawRecord | str:
        return context if isinstance(context, str) else convert_to_dict(context)

    def validate_batch(self, contexts: ContextBatch) -> Contexts:
        return np.fromiter(map(self.validate_context, split_rows(contexts)), object)
