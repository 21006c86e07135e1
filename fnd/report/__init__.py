"""A format-independent document about a run, and its renderers."""
