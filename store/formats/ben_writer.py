"""Writes BEN files of the `mkv_chain` variant, byte for byte as binary-ensemble does.

That library takes each plan as a Python list, which costs more than encoding it. The format is in
its `docs/ben-format-spec.md`: a banner, and then a frame for each plan and its immediate repeats.
"""

import struct
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np

from manymaps.jit import Array, kernel, u64

BANNER = b"MKVCHAIN BEN FILE"
LARGEST = 2**16 - 1  # district number, length of a run, and count of repeats


def write_ben(batches: Iterable[Array], path: Path) -> None:
    """Write batches of [plan, unit] districts as a BEN file."""
    plans = (plan.tobytes() for batch in batches for plan in batch.astype(np.uint16, order="C"))
    with path.open("wb") as file:
        file.write(BANNER)
        for plan, repeats in groupby(plans):
            frame, count = _frame(np.frombuffer(plan, np.uint16)), sum(1 for _ in repeats)
            for left in range(count, 0, -LARGEST):
                file.write(frame + struct.pack(">H", min(left, LARGEST)))


def _frame(plan: Array) -> bytes:
    """Encode a plan as runs of units in one district, behind a header that gives their widths."""
    starts = np.empty(len(plan) + 1, np.uint32)
    runs = _find_runs(plan, starts)
    starts = starts[: runs + 1]
    district_bits = max(1, int(plan.max()).bit_length())
    length_bits = int(np.diff(starts).max()).bit_length()
    size = (runs * (district_bits + length_bits) + 7) // 8
    words = np.empty(size // 4 + 1, np.uint32)
    _pack_runs(plan, starts, district_bits, length_bits, words)
    header = struct.pack(">BBI", district_bits, length_bits, size)
    return header + words.astype(">u4").tobytes()[:size]


@kernel
def _find_runs(plan: Array, starts: Array) -> int:
    """Fill `starts` with the first unit of each run, and then the end; return how many runs."""
    runs, length, starts[0] = u64(1), 1, 0
    for unit in range(1, len(plan)):
        # Without a branch, since runs end unpredictably.
        is_new = (plan[unit] != plan[unit - 1]) | (length == LARGEST)
        starts[runs] = unit
        runs += u64(is_new)
        length = 1 if is_new else length + 1
    starts[runs] = len(plan)
    return int(runs)


@kernel
def _pack_runs(
    plan: Array, starts: Array, district_bits: int, length_bits: int, words: Array
) -> None:
    """Fill 32-bit `words` with each run's district and length, from the highest bit down."""
    width = u64(district_bits + length_bits)
    bits, waiting, word = u64(0), u64(0), u64(0)
    for run in range(len(starts) - 1):
        length = u64(starts[run + 1] - starts[run])
        bits = bits << width | u64(plan[starts[run]]) << u64(length_bits) | length
        waiting += width
        words[word] = bits >> waiting % u64(32)  # it stays only if it is full
        word += waiting // u64(32)
        waiting %= u64(32)
    words[word] = bits << u64(32) - waiting
