"""The majority-class baseline."""
