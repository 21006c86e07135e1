"""Cascades: a second model answers the texts of which the first is least certain."""
