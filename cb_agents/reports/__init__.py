"""HTML pages and figures for people to read."""
