"""Parsing a corpus's dates, in the formats in which day and month are unambiguous."""

import polars as pl

from fnd.data.corpus import Corpus
from fnd.errors import UnavailableError

DATE_COLUMNS = ("date", "publish_date", "published", "published_at", "created_at", "timestamp")
_TIME_OF_DAY_PATTERN = r"[T ]\d{1,2}:\d\d.*$"
# The two-digit year comes first, since %Y would read 18 as the year 18.
_DATE_FORMATS = ("%d-%b-%y", "%Y-%m-%d", "%Y/%m/%d", "%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y")
MIN_PARSED_DATE_FRACTION = 0.9
MIN_DATE_OVERLAP = 0.5


def parse_dates(values: pl.Series) -> pl.Series:
    """Parse ISO dates and dates with the month's name. Anything else, 01/02/2024 included, becomes null."""
    date_text = pl.first().str.strip_chars().str.replace(_TIME_OF_DAY_PATTERN, "")
    candidates = [date_text.str.to_date(date_format, strict=False) for date_format in _DATE_FORMATS]
    first_valid_date = pl.coalesce(pl.when(date.dt.year() > 1000).then(date) for date in candidates)
    return values.to_frame().select(first_valid_date).to_series()


def read_dates(corpus: Corpus) -> pl.Series:
    """Return each row's date from the first of `DATE_COLUMNS` that `corpus` has, or null where it cannot be parsed.

    Raises:
        UnavailableError: There is no such column, or less than `MIN_PARSED_DATE_FRACTION` of it can be parsed.
    """
    name = corpus.info.name
    column = next((column for column in DATE_COLUMNS if column in corpus.metadata.columns), None)
    if column is None:
        raise UnavailableError(f"{name} has no dates: temporal needs a column called {' or '.join(DATE_COLUMNS)}.")
    dates = parse_dates(corpus.metadata[column])
    if dates.count() < MIN_PARSED_DATE_FRACTION * len(dates):
        example = corpus.metadata[column].filter(dates.is_null())[0]
        raise UnavailableError(
            f"{dates.null_count():,} of the {len(dates):,} dates in {name} are unreadable or ambiguous, such as "
            f"{example[:30]!r}. Write them as 2024-01-31."
        )
    return dates


def compute_date_overlap(frame: pl.DataFrame, class_count: int) -> float:
    """Return the minimum, over the classes, of the fraction of rows in the period that every class covers.

    A class covers the range from its 1st to its 99th percentile, which excludes outliers.

    Args:
        frame: The columns `label` and `date`.
        class_count: The number of classes. If `frame` has fewer, the result is 0.
    """
    day_number = pl.col("date").cast(pl.Int32)
    spans = frame.group_by("label").agg(start=day_number.quantile(0.01), end=day_number.quantile(0.99))
    if len(spans) < class_count:
        return 0.0
    is_in_common_period = day_number.is_between(spans["start"].max(), spans["end"].min())
    class_fractions = frame.group_by("label").agg(fraction=is_in_common_period.mean())
    return float(class_fractions.select(pl.min("fraction")).item())
