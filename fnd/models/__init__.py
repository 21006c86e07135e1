"""The `Model` and `ModelFactory` interfaces, and a package for each built-in kind of model."""
