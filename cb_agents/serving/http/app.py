"""The routes."""

import importlib.metadata
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from cb_agents.serving.dashboard import render_dashboard
from cb_agents.serving.http import messages
from cb_agents.serving.http.access import AccessMiddleware, AccessPolicy
from cb_agents.serving.http.committer import AsyncCommitter
from cb_agents.serving.http.metrics import Metrics, TimingMiddleware
from cb_agents.serving.http.responses import (
    INPUT_ERRORS,
    RequestError,
    add_error_handlers,
    create_response,
    refuse_invalid_input,
)
from cb_agents.serving.service import DecisionService
from cb_agents.serving.storage.calls import Call
from cb_core.features import validate_candidates

ERROR_DESCRIPTIONS = {
    400: "The body cannot be parsed",
    401: "The API key is missing or wrong",
    403: "The Host or Origin is foreign",
    404: "No decision has this event_id",
    409: "The event_id was used with other arguments",
    413: "The body is too large",
    422: "A field is invalid",
    503: "The store is unavailable",
}
PAGE_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}


def create_app(service: DecisionService, policy: AccessPolicy) -> FastAPI:
    """Return the application, which closes `service` when it shuts down."""

    @asynccontextmanager
    async def close_at_shutdown(app: FastAPI) -> AsyncIterator[None]:
        with service:
            yield

    errors: dict[int | str, dict[str, Any]] = {
        status: {"description": description, "model": messages.ErrorResponse}
        for status, description in ERROR_DESCRIPTIONS.items()
    }
    app = FastAPI(
        title="Decision service",
        version=importlib.metadata.version("contextual-bandit-gym"),
        responses=errors,
        docs_url=None,  # both pages would load scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=close_at_shutdown,
    )
    metrics = Metrics(service.get_stats)
    _add_decision_routes(app, service)
    _add_status_routes(app, service, metrics)
    add_error_handlers(app)
    app.add_middleware(AccessMiddleware, policy=policy)
    app.add_middleware(TimingMiddleware, durations=metrics.durations)
    return app


def _add_decision_routes(app: FastAPI, service: DecisionService) -> None:
    """The agent acts on the event loop, and only commits run on another thread."""
    worker = service.worker
    committer = AsyncCommitter(worker.commit_calls)

    async def commit_call(call: Call) -> None:
        await committer.commit(call)
        if isinstance(call.error, KeyError):
            raise RequestError(404, "event_id", f"event_id={call.event_id!r} has no decision")
        if call.error is not None:
            with refuse_invalid_input("body"):
                raise call.error

    @app.post("/v1/decisions", response_model=messages.DecisionResponse)
    async def create_decision(body: messages.DecisionRequest) -> Response:
        """Choose an action. The decision is stored before the response is sent."""
        context = {} if body.context is None else body.context
        try:
            with refuse_invalid_input("context"):
                call = worker.prepare_decision(
                    context, body.actions, body.mask, body.event_id, body.subject_id, body.baseline
                ).call
        except RequestError as error:
            if error.field == "context" and (cause := _find_candidate_error(body.actions)):
                raise RequestError(422, "actions", str(cause)) from error
            raise
        await commit_call(call)
        return create_response(
            {
                "event_id": call.event_id,
                "action": json.loads(call.action.action_id),
                "probability": call.action.probability,
                "is_holdout": call.is_holdout,
            }
        )

    @app.post("/v1/decisions/{event_id:path}/rewards", response_model=messages.RewardResponse)
    async def report_reward(event_id: str, body: messages.RewardRequest) -> Response:
        """Store a report of a decision's reward."""
        with refuse_invalid_input("reward"):
            call = worker.prepare_reward(event_id, body.reward, body.report_id)
        await commit_call(call)
        return create_response({"status": call.status})

    @app.post("/v1/decisions/{event_id:path}/cancel", response_model=messages.CancelResponse)
    async def cancel_decision(event_id: str) -> Response:
        """Withdraw a decision that was never shown."""
        with refuse_invalid_input("event_id"):
            call = worker.prepare_cancellation(event_id)
        await commit_call(call)
        return create_response({"status": "canceled" if call.is_in_time else "late"})

    @app.delete("/v1/subjects/{subject_id:path}", response_model=messages.DeletionResponse)
    def delete_subject(subject_id: str, vacuum: bool = True) -> Response:
        """Delete a subject's data. Other requests wait while `vacuum` erases the free space."""
        with refuse_invalid_input("subject_id"):
            count = service.delete_subject(subject_id, vacuum=vacuum)
        return create_response({"deleted_count": count})


def _find_candidate_error(actions: Any) -> Exception | None:
    """An error about a feature does not say whether it is the context's or a candidate's."""
    try:
        if actions is not None:
            validate_candidates(actions)
    except INPUT_ERRORS as error:
        return error
    return None


def _add_status_routes(app: FastAPI, service: DecisionService, metrics: Metrics) -> None:
    @app.get("/health", response_model=messages.HealthResponse)
    def check_health() -> Response:
        """Report whether the agent is compiled and the store answers."""
        with service.worker.database.read() as transaction:
            transaction.execute("SELECT deployment FROM {service}")
        return create_response({"status": "ready"})

    @app.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(metrics.format_text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", response_class=HTMLResponse)
    def get_dashboard() -> Response:
        """Return the dashboard."""
        page = render_dashboard(service.worker).encode(errors="backslashreplace")
        return HTMLResponse(page, headers=PAGE_HEADERS)
