"""The domain of a web address, which identifies the source of an article."""

import polars as pl

_SCHEME_PATTERN = r"(?:[a-z]+:/+)?"
_WAYBACK_PREFIX_PATTERN = rf"{_SCHEME_PATTERN}web\.archive\.org/web/[^/]+/"
_HOST_PATTERN = rf"^(?:{_WAYBACK_PREFIX_PATTERN})*{_SCHEME_PATTERN}([^/:?#\s]*)"
_REGISTERED_DOMAIN_PATTERN = r"[^.]+\.(?:(?:ac|co|com|edu|gov|net|org)\.[a-z]{2}|[a-z][^.]*)$"


def extract_domains(urls: pl.Expr) -> pl.Expr:
    """Return the registered domain of each of `urls`, such as `bbc.co.uk`, or an empty string for a blank one.

    The scheme is optional. Subdomains are removed, so that the sections of a site count as one source. An address of
    the Wayback Machine gives the domain of the archived page, and an IP address is returned unchanged.
    """
    hosts = urls.str.strip_chars().str.to_lowercase().str.extract(_HOST_PATTERN)
    return pl.coalesce(hosts.str.extract(_REGISTERED_DOMAIN_PATTERN, 0), hosts, pl.lit(""))
