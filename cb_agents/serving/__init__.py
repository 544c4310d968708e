"""Serving an agent in production: stored decisions, late rewards, and a log to learn from."""

from cb_agents.serving.location import format_store
from cb_agents.serving.service import Decision, DecisionService
from cb_agents.serving.service_log import is_service_file, open_service_log, read_service_log

__all__ = [
    "Decision",
    "DecisionService",
    "format_store",
    "is_service_file",
    "open_service_log",
    "read_service_log",
]
