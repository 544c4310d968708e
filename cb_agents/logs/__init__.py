"""Logs of decisions, and their readers."""

from cb_agents.logs.log import Log
from cb_agents.logs.reading import read_log
from cb_agents.logs.vw_log import read_vw_log

__all__ = ["Log", "read_log", "read_vw_log"]
