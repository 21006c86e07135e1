"""Scores, statistics and verdicts, from predictions alone."""
