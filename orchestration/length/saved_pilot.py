"""Saves the rounds of an ensemble that has no plans yet, so that a killed run need not redraw them."""

import numpy as np
from pydantic import TypeAdapter

from manymaps.sampler.chain import Checkpoint
from manymaps.store.backends.folder import Folder
from manymaps.store.records import Round
from manymaps.store.shards import read_arrays, write_arrays

FOLDER, ROUNDS = "pilot", "rounds.json"
PLAN, COUNTS = "present plan", "moves and steps"  # beside the arrays that the method saves
_ROUNDS = TypeAdapter(list[Round])


class SavedPilot:
    """The saved rounds, and where each chain stood after each. If lost, they are drawn again."""

    def __init__(self, ensemble: Folder, stamp: str) -> None:
        """`stamp` is a digest of all that the burn-in's plans depend on."""
        self._ensemble, self._folder = ensemble, ensemble / FOLDER / stamp

    def rounds(self) -> list[Round]:
        """Read the rounds, if any are saved."""
        return _ROUNDS.validate_json(self._folder.read(ROUNDS)) if self._folder.has(ROUNDS) else []

    def checkpoints(self, burned: int) -> dict[int, Checkpoint]:
        """Read, by chain, the checkpoints that were saved after so many steps of burn-in."""
        folder, found = self._folder / str(burned), {}
        for name in folder.names():
            if (chain := name.removesuffix(".parquet")).isdigit():
                saved = read_arrays(folder, name)
                plan, (moves, steps) = saved.pop(PLAN), saved.pop(COUNTS).tolist()
                found[int(chain)] = Checkpoint(plan, 0, moves, steps, saved)
        return found

    def save_checkpoint(self, chain: int, at: Checkpoint) -> None:
        """Save where a chain stands at the end of a pilot round."""
        arrays = at.saved | {PLAN: at.assignment, COUNTS: np.array([at.moves, at.burned])}
        write_arrays(self._folder / str(at.burned), f"{chain}.parquet", arrays)

    def save_rounds(self, rounds: list[Round]) -> None:
        """Save the rounds."""
        self._folder.write(ROUNDS, _ROUNDS.dump_json(rounds))

    def delete(self) -> None:
        """Delete all that is saved, under earlier settings too."""
        self._ensemble.delete(FOLDER)
