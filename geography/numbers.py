"""Counts stored as text, such as "14,519", "14 519" or "3,5"."""

import numpy as np
import pandas as pd

from manymaps.jit import Array

MARKS = ".,"


def read_numbers(text: pd.Series, decimal: str) -> Array:
    """With that decimal mark, and the other, a space or an apostrophe between thousands; else NaN."""
    between = f"[{MARKS.replace(decimal, '')} '\u2019\u00a0\u2009\u202f]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+)"
    number = f"[+-]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
    text = text.fillna("").astype("string")
    plain = text.where(text.str.fullmatch(number), "nan").str.replace(between, "", regex=True)
    return plain.str.replace(",", ".").to_numpy(object).astype(np.float64)


def decimal_mark(text: pd.Series, delimiter: str | None) -> str | None:
    """The mark under which more of the column is numbers, or None if it could be either.

    Where both fit, as they do "14,519", custom decides: the American one, unless the file's
    `delimiter` is one that spreadsheets use in countries with a decimal comma.
    """
    by_point, by_comma = (read_numbers(text, mark) for mark in MARKS)
    if np.array_equal(by_point, by_comma, equal_nan=True):
        return "."
    if lead := np.isnan(by_comma).sum() - np.isnan(by_point).sum():
        return "." if lead > 0 else ","
    has_fractions = (by_point < by_comma).any()
    return None if delimiter == ";" or (delimiter == "\t" and has_fractions) else "."
