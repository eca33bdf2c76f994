"""Sets the largest input that is accepted. Texas has 670,000 blocks; no chamber has 500 seats."""

from manymaps.errors import InputError

MAX_UNITS = 2_000_000
MAX_DISTRICTS = 2000
MAX_UNZIPPED_BYTES = 10 * 10**9
MAX_TOTAL = 1e14  # of a column, so that its sums are exact


def check_units(units: int, source: str) -> None:
    """Refuse a state that has too few or too many units."""
    if units < 2:
        raise InputError(f"{source} has fewer than two units.", "Give a row for each unit.")
    if units > MAX_UNITS:
        raise InputError(
            f"{source} has {units:,} units, and the limit is {MAX_UNITS:,}.",
            "Use one state at a time, or larger units.",
        )
