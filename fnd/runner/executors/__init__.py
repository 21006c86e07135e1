"""The `Executor` interface, and its inline, local and Dask implementations."""
