"""Feature extraction: cleaning, tokenising and vectorising texts."""
