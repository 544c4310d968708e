"""The bodies of requests and responses, from which the OpenAPI schema is generated."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

# The agent validates these values as it would in Python; their types here are for the schema.
Key = Annotated[str | int, SkipValidation]
Features = dict[str, Any] | list[float] | str
ContextValue = Annotated[Features | int | None, SkipValidation]
CandidateValues = Annotated[
    dict[str, Features | None] | list[str | int] | list[Features] | None, SkipValidation
]
ActionValue = str | int | float | list[str | int]


class DecisionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    context: ContextValue = Field(
        None, description="What is known before the decision", examples=[{"country": "NO"}]
    )
    actions: CandidateValues = Field(
        None,
        description="The candidates: features by id, or a list of ids or of features",
        examples=[{"a17": {"topic": "sport"}, "a52": {"topic": "food"}}],
    )
    mask: Annotated[list[bool] | None, SkipValidation] = Field(
        None, description="Whether each action is available"
    )
    event_id: Key | None = Field(None, description="A repeated one returns the first decision")
    subject_id: Key | None = Field(None, description="The user, for the holdout and for deletion")
    baseline: Annotated[ActionValue | None, SkipValidation] = Field(
        None, description="The action of your old rule, which the holdout group gets"
    )


class DecisionResponse(BaseModel):
    event_id: str
    action: ActionValue = Field(
        description="Its id, else its index; a list of those for a slate; or a continuous action"
    )
    probability: float = Field(description="The propensity; a density for a continuous action")
    is_holdout: bool


class RewardRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reward: Annotated[float | list[float | None], SkipValidation] = Field(
        description="For a slate, its total or one for each position, with null where unseen"
    )
    report_id: Key | None = Field(None, description="A repeated one is counted once")


class RewardResponse(BaseModel):
    status: Literal["accepted", "duplicate", "late", "canceled"]


class CancelResponse(BaseModel):
    status: Literal["canceled", "late"] = Field(description="late if it was learned already")


class DeletionResponse(BaseModel):
    deleted_count: int


class HealthResponse(BaseModel):
    status: Literal["ready"]


class ErrorResponse(BaseModel):
    detail: str
    field: str | None = Field(None, description="The part of the request that is invalid")
