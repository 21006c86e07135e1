"""Corpora, and the splits that every model shares."""
