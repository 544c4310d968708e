"""Who may call the server, and how large a request may be."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cb_agents.serving.http.responses import create_error_response

API_KEY_VARIABLE = "CBGYM_API_KEY"
AUTHORITY_PATTERN = re.compile(r"(?:\[(?P<ipv6>[^]]+)]|(?P<name>[^:]+))(?P<port>:\d+)?")


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    """The rules for a server that listens on `host`.

    Attributes:
        allowed_hosts: the names besides loopback ones that a `Host` header may have on loopback.
    """

    host: str
    api_key: str | None = field(repr=False)
    max_body_bytes: int
    allowed_hosts: Collection[str] = ()

    def __post_init__(self) -> None:
        if not self.api_key and not is_loopback(self.host):
            raise ValueError(
                f"--host {self.host!r} is not a loopback address, so other machines could call the "
                f"server; set the environment variable {API_KEY_VARIABLE} to a long random string"
            )


class AccessMiddleware:
    """Refuses a request before its body is read, or as soon as the body exceeds the limit."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy, self._checks_host = app, policy, is_loopback(policy.host)
        self._allowed_hosts = {host.lower() for host in policy.allowed_hosts} | {"127.0.0.1"}
        self._size_message = f"body is larger than the limit of {policy.max_body_bytes:,} bytes"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refusal := self._find_refusal(scope["path"], Headers(scope=scope)):
            return await refusal(scope, receive, send)
        byte_count = 0

        async def receive_within_limit() -> Message:
            nonlocal byte_count
            message = await receive()
            byte_count += len(message.get("body", b""))
            if byte_count > self._policy.max_body_bytes:
                raise HTTPException(413, self._size_message)
            return message

        await self._app(scope, receive_within_limit, send)

    def _find_refusal(self, path: str, headers: Headers) -> Response | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # Otherwise a web page could reach a loopback server under its own name (DNS rebinding).
        if self._checks_host and not self._is_own_host(host):
            detail = f"Host {host!r} is not this server's; name it with --allow-host"
            return create_error_response(403, detail, "Host")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            return create_error_response(403, f"Origin {origin!r} is not this server", "Origin")
        if self._policy.api_key and path != "/health" and not self._has_api_key(headers):
            detail = "Authorization must have the API key, as a bearer token or a Basic password"
            challenge = {"WWW-Authenticate": 'Basic realm="cbgym", charset="UTF-8"'}
            return create_error_response(401, detail, "Authorization", challenge)
        if int(headers.get("content-length", 0)) > self._policy.max_body_bytes:
            return create_error_response(413, self._size_message, "body")
        return None

    def _is_own_host(self, authority: str) -> bool:
        if not (match := AUTHORITY_PATTERN.fullmatch(authority.lower())):
            return False
        name = match["ipv6"] or match["name"]
        return name in self._allowed_hosts or is_loopback(name)

    def _has_api_key(self, headers: Headers) -> bool:
        scheme, _, text = headers.get("authorization", "").partition(" ")
        credentials = text.strip().encode("latin-1")
        if scheme.lower() == "basic":
            try:
                credentials = base64.b64decode(credentials).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(credentials, str(self._policy.api_key).encode())
