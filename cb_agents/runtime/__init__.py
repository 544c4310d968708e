"""The compiled round loop, and the agents that run in it."""
