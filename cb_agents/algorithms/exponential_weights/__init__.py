"""Exp3, Exp4 and their variants."""
