"""Agents that call a policy class's optimization oracle."""
