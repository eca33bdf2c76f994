"""Keeps a sum over districts that gathers no rounding error as its terms are replaced.

Each term is split into a whole part and a fraction, which are summed as integers.
"""

import numpy as np

from manymaps.jit import Array, i64, kernel
from manymaps.sampler.core.precision import FRACTION, LARGEST_TERM

WHOLE, PARTS, MISSING = range(3)  # the entries of a total


@kernel
def add_term(total: Array, value: float, times: int) -> None:
    """Add a district's term to a total, or with `times` = -1 take it away again."""
    is_known = abs(value) < LARGEST_TERM
    known = value if is_known else 0.0
    whole = i64(known)
    total[WHOLE] += times * whole
    total[PARTS] += times * i64((known - whole) * FRACTION)
    total[MISSING] += times * i64(not is_known)


@kernel
def total_value(total: Array) -> float:
    """The sum of the terms; NaN if any is NaN or too large."""
    return np.nan if total[MISSING] else total[WHOLE] + total[PARTS] / FRACTION
