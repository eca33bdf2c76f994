"""Packs the lengths of districts' runs into bytes, as the shards hold them.

It is apart from `shards.py`, which unpacks them, because numba is slow to import.
"""

import numpy as np
import pyarrow as pa

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.changes import Changes

MOST_BYTES = 5  # of one length


def packed_lengths(changes: Changes) -> pa.BinaryArray:
    """Return each row's lengths, which alternately skip and take units.

    A length is written in base 128, highest digit first, with 128 added to all but its last digit.
    """
    data, stops = (
        np.empty(MOST_BYTES * len(changes.runs), np.uint8),
        np.zeros_like(changes.offset, np.int32),
    )
    _pack(frozen(changes.offset, np.int32), frozen(changes.runs, np.int32), data, stops)
    buffers = [None, pa.py_buffer(stops), pa.py_buffer(data[: stops[-1]])]
    return pa.Array.from_buffers(pa.binary(), len(changes.district), buffers)


@kernel
def _pack(offset: Array, runs: Array, data: Array, stops: Array) -> None:
    at = u64(0)
    for row in range(1, len(offset)):
        previous = 0
        for bound in runs[offset[row - 1] : offset[row]]:
            length, previous = u32(bound - previous), bound
            if length >> 14:
                for shift in (28, 21, 14):
                    data[at] = length >> shift | 128
                    at += u64(length >> shift > 0)
            # Lengths of one digit and of two come in no order, so a branch would often mispredict.
            data[at] = length >> 7 | 128
            at += u64(length > 127)
            data[at] = length & 127
            at += u64(1)
        stops[row] = at
