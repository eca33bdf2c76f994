"""The rows of the view `matches`, which gives each sampled district its label under `cores`."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from manymaps.store.backends.folder import Folder
from manymaps.store.records import EnsembleRecord, StateRecord
from manymaps.store.scan import Array, MakeRows, StepRange, StepScan, shard_plans
from manymaps.store.shards import read_base

if TYPE_CHECKING:
    from manymaps.geography.state import State

BATCH_CELLS = 2_000_000  # plans times units that are in memory at once


class MatchScan(StepScan):
    """An Arrow dataset with a row for every step and district, matched when it is read."""

    def __init__(
        self, out: Folder, record: EnsembleRecord, state: StateRecord, parts: Sequence[StepRange]
    ) -> None:
        columns = {"district": "int32", "label": "string"}
        folder = out / record.folder / "assignments"
        super().__init__(folder, parts, columns, "district", record.settings.districts)
        self._out, self._record, self._state = out, record, state

    @cached_property
    def _stored_state(self) -> "State":
        from manymaps.store.states import read_state

        return read_state(self._out, self._state)

    def _open(self, part: StepRange, needed: list[str]) -> MakeRows:
        from manymaps.scoring.cores import CoreMatcher  # numba is slow to import

        plans, base = shard_plans(self._folder, part.file), read_base(self._out, self._record)
        matcher = CoreMatcher(self._stored_state, self._width)
        node = slice(None) if base is None else base
        size = max(1, BATCH_CELLS // self._state.units)

        def make_rows(steps: Array) -> dict[str, Any]:
            batches = (plans(steps[at : at + size]) for at in range(0, len(steps), size))
            found = np.concatenate([matcher.matches(batch[:, node] - 1) for batch in batches])
            return {
                "district": np.tile(np.arange(1, self._width + 1, dtype=np.int32), len(steps)),
                "label": pa.array(matcher.labels).take(found.ravel()),
            }

        return make_rows
