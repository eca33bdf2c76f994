"""Phrases that name units in errors and in the log of repairs."""

from manymaps.errors import counted, listing
from manymaps.jit import Array


def name_units(ids: Array) -> str:
    """Count the units and name the first few, as in "7 units: a, b, c, d, e and 2 more"."""
    return f"{counted(len(ids), 'unit')}: {listing(sorted(ids))}"


def name_every_unit(ids: Array) -> str:
    """Count the units and name them all, as the log of repairs does."""
    return f"{counted(len(ids), 'unit')}: {', '.join(sorted(ids))}"
