"""Logs of decisions, and their readers."""

from cb_agents.logs.continuous_log import ContinuousLog
from cb_agents.logs.log import Log
from cb_agents.logs.reading import read_log
from cb_agents.logs.slate_log import SlateLog
from cb_agents.logs.vw_log import read_vw_log

__all__ = ["ContinuousLog", "Log", "SlateLog", "read_log", "read_vw_log"]
