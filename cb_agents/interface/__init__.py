"""The interface of an agent, and the parsing of its arguments."""
