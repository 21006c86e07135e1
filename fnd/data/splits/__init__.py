"""Splitting a corpus into train, validation and test rows."""
