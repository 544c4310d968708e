"""A service's tables, and every query on them. Each query runs on SQLite and on PostgreSQL."""
