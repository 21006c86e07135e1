"""The measurements for a paper's scaling and streaming claims, as stored in a cell's entry of `details.parquet`."""

from fnd.config import StrictModel

FAILURE_KEY = "failure"  # a measurement that failed is stored as this key, with the reason


class ScalingMeasurement(StrictModel):
    """The CPU time in which `solver` fitted a sample of each of `row_counts`, which are in ascending order."""

    solver: str
    row_counts: tuple[int, ...]
    cpu_seconds: tuple[float, ...]


class StreamingMeasurement(StrictModel):
    """One pass over a recipe's train rows, which were read from disk in batches.

    Attributes:
        text_mb: The size of the train texts in UTF-8.
        peak_memory_mb: The rise of the process's resident memory during the pass.
        halfway_memory_mb: The same during the first half of the batches.
        misclassified_rows: The corpus index of each test row that the resulting model misclassifies.
    """

    batch_size: int
    text_mb: float
    peak_memory_mb: float
    halfway_memory_mb: float
    misclassified_rows: tuple[int, ...]
