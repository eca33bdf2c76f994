"""Runs an expression that has been compiled to a list of instructions over numbered registers.

One kernel serves every expression, so a study compiles nothing. All values are doubles: NaN is
NULL, and true and false are 1 and 0. A result that is not a finite number is NULL.
"""

from enum import IntEnum

import numpy as np

from manymaps.jit import Array, kernel


class Op(IntEnum):
    """The operations. `scoring.expressions.to_sql` has each one's meaning in SQL."""

    ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, AT_MOST, EQUAL = range(7)
    AND, OR, IS_NULL, IF, COALESCE, GREATEST, LEAST, ABS, SQRT, RINT = range(7, 17)
    FLOOR, ROUND, SIGN, LN, LOG10, LOG2, EXP, ATAN, POWER, MODULO = range(17, 27)


@kernel
def run_program(code: Array, registers: Array) -> None:
    """Carry out each row of `code`: an operation, its result's register, and its operands'."""
    for row in range(len(code)):
        op, a, b = code[row, 0], registers[code[row, 2]], registers[code[row, 3]]
        if op == Op.IF:
            result = b if a == 1 else registers[code[row, 4]]
        else:
            result = _common(op, a, b) if op <= Op.RINT else _rare(op, a, b)
        registers[code[row, 1]] = result if abs(result) < np.inf else np.nan


@kernel
def _common(op: int, a: float, b: float) -> float:
    either_is_null = np.isnan(a) or np.isnan(b)
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.DIVIDE:
        return a / b
    if op == Op.LESS:
        return np.nan if either_is_null else np.float64(a < b)
    if op == Op.AT_MOST:
        return np.nan if either_is_null else np.float64(a <= b)
    if op == Op.EQUAL:
        return np.nan if either_is_null else np.float64(a == b)
    if op == Op.AND:
        return 0.0 if a == 0 or b == 0 else a * b
    if op == Op.OR:
        return 1.0 if a == 1 or b == 1 else a + b
    if op == Op.IS_NULL:
        return np.float64(np.isnan(a))
    if op == Op.COALESCE:
        return b if np.isnan(a) else a
    if op == Op.GREATEST:
        return b if np.isnan(a) or b > a else a
    if op == Op.LEAST:
        return b if np.isnan(a) or b < a else a
    if op == Op.ABS:
        return abs(a)
    if op == Op.SQRT:
        return np.sqrt(a)
    return np.rint(a) if abs(a) < 2.0**62 else np.nan


@kernel
def _rare(op: int, a: float, b: float) -> float:
    if np.isnan(a) or np.isnan(b):
        return np.nan
    if op == Op.FLOOR:
        return np.floor(a)
    if op == Op.ROUND:  # halves go away from zero
        whole = np.trunc(a)
        return whole + np.sign(a) if abs(a - whole) >= 0.5 else whole
    if op == Op.SIGN:
        return np.sign(a)
    if op == Op.LN:
        return np.log(a)
    if op == Op.LOG10:
        return np.log10(a)
    if op == Op.LOG2:
        return np.log2(a)
    if op == Op.EXP:
        return np.exp(a)
    if op == Op.ATAN:
        return np.arctan(a)
    if op == Op.POWER:
        return a**b
    return np.fmod(a, b)
