"""Features followed by a scikit-learn classifier."""
