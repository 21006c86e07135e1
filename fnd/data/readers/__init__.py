"""Readers that convert files, archives, frames and downloads to labelled rows."""
