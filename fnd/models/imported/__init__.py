"""Predictions that were made outside fnd."""
