"""Frozen sentence embeddings as the features of a classifier."""
