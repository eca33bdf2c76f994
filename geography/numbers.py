"""Reads counts that are stored as text, such as "14,519", "14 519" or "3,5"."""

import numpy as np
import pandas as pd

from manymaps.jit import Array

MARKS = ".,"


def read_numbers(text: pd.Series, decimal: str) -> Array:
    """Read text as numbers with the given decimal mark, and as NaN where that fails.

    Thousands may be set apart by the other mark, a space or an apostrophe.
    """
    between = f"[{MARKS.replace(decimal, '')} '\u2019\u00a0\u2009\u202f]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+)"
    number = f"[+-]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
    text = text.fillna("").astype("string")
    plain = text.where(text.str.fullmatch(number), "nan").str.replace(between, "", regex=True)
    return plain.str.replace(",", ".").to_numpy(object).astype(np.float64)


def decimal_mark(text: pd.Series, delimiter: str | None) -> str | None:
    """Work out a column's decimal mark, or return None if it could be either.

    Both marks fit "14,519". Cells that only one mark fits decide, unless they are so few that they
    may be typing errors. Then the American point is assumed, if the CSV's `delimiter` leaves no
    doubt.
    """
    by_point, by_comma = (read_numbers(text, mark) for mark in MARKS)
    is_point, is_comma = np.isfinite(by_point), np.isfinite(by_comma)
    doubtful = (is_point & is_comma & (by_point != by_comma)).sum()
    lead = is_point.sum() - is_comma.sum()
    if lead >= doubtful:
        return "."
    if delimiter in (",", None):
        return "," if -lead > len(text) / 2 else "."
    if -lead >= doubtful:
        return ","
    # A column with a fixed three decimals has no whole number, but one with thousands often has.
    is_thousands = not lead and not (by_point < by_comma).any() and doubtful < is_point.sum()
    return "." if is_thousands and delimiter != ";" else None
