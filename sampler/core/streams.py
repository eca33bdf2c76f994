"""Counter-based random numbers: the n-th number of a stream is a function of its key and n.

Each step has its own key, so a chain's whole random state is its step number, and a loop that
draws a number per edge has no dependency to stop it vectorising.
"""

import hashlib
import json
from typing import Any

import numpy as np

from manymaps.jit import kernel, u64

# Raise this with any change that gives other plans for the same seed: stored chains then refuse
# to be extended.
STREAM_VERSION = 1


def stream_key(*names: object) -> Any:
    """The key of the stream that `names` (JSON values) identify."""
    digest = hashlib.sha256(json.dumps(names).encode()).digest()
    return np.uint64(int.from_bytes(digest[:8], "little"))


@kernel
def draw(key: int, n: int) -> int:
    """The n-th 64 bits of SplitMix64 (Steele, Lea and Flood, 2014). They can key a substream."""
    z = u64(key) + (u64(n) + u64(1)) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@kernel
def below(bits: int, limit: int) -> int:
    """An integer uniform on [0, limit), for a limit under 2³²: the top word of bits × limit."""
    low = ((bits & u64(0xFFFFFFFF)) * u64(limit)) >> u64(32)
    return ((bits >> u64(32)) * u64(limit) + low) >> u64(32)


@kernel
def uniform(bits: int) -> float:
    """A number uniform on (0, 1)."""
    return float(np.int64(bits >> u64(12)) + 0.5) * 2.0**-52
