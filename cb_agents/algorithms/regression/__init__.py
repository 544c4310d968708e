"""Agents that combine a reward model with an exploration rule."""
