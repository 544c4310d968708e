"""JSON responses, and the status of each error."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from cb_agents.serialization.archive import DamagedFileError
from cb_agents.serving.storage.calls import EventConflictError

logger = logging.getLogger("cb_agents.serving")

FIELD_PATTERN = re.compile(
    r"(context|actions|mask|event_id|subject_id|baseline|reward|report_id)\b"
)
INPUT_ERRORS = TypeError, ValueError, OverflowError, RecursionError
MAX_DETAIL_LENGTH = 1000


class RequestError(Exception):
    """A request that is refused because of `field`."""

    def __init__(self, status: int, field: str, message: str) -> None:
        super().__init__(message if message.startswith(field) else f"{field}: {message}")
        self.status, self.field = status, field


def create_response(
    body: Mapping[str, object], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """ASCII escapes let the body hold any string that a request can, a lone surrogate included."""
    return Response(json.dumps(body), status, headers, "application/json")


def create_error_response(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    return create_response({"detail": detail[:MAX_DETAIL_LENGTH], "field": field}, status, headers)


@contextmanager
def refuse_invalid_input(default_field: str) -> Iterator[None]:
    """Raise the service's errors as `RequestError`, for the field that starts their message."""
    try:
        yield
    except DamagedFileError:
        raise
    except EventConflictError as error:
        raise RequestError(409, "event_id", str(error)) from error
    except INPUT_ERRORS as error:
        match = FIELD_PATTERN.match(str(error))
        field = match[1] if match else "actions" if "actions=" in str(error) else default_field
        raise RequestError(422, field, str(error)) from error


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def handle_request_error(request: Request, error: RequestError) -> Response:
        return create_error_response(error.status, str(error), error.field)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_body(request: Request, error: RequestValidationError) -> Response:
        [first, *_] = error.errors()
        source, *path = first["loc"]
        if first["type"] == "json_invalid":
            detail = f"body is not valid JSON at character {path[0]}: {first['ctx']['error']}"
        elif path:
            return create_error_response(422, f"{path[0]}: {first['msg']}", str(path[0]))
        else:
            detail = "body must be a JSON object, sent with Content-Type: application/json"
        return create_error_response(422, detail, source)

    @app.exception_handler(OSError)
    @app.exception_handler(DamagedFileError)
    async def handle_unavailable_store(request: Request, error: Exception) -> Response:
        """The cause goes only to the log, because `/health` needs no key."""
        logger.warning("%s", error)
        detail = "the store is unavailable; repeat the request with the same ids"
        return create_error_response(503, detail, headers={"Retry-After": "1"})
