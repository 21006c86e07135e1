"""The sections of a report. Every sentence and number in them is computed from the run."""
