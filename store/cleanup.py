"""Deletes what a killed run left behind. Only the writer may, and only files that manymaps made."""

import re
from collections.abc import Collection

from manymaps.store.backends.folder import PARTIAL, Folder
from manymaps.store.records import Ledger, Manifest, plan_files, score_files

PROBE = ".probe-"
_TEMPORARY = rf"(\.[0-9a-f]{{32}}{re.escape(PARTIAL)}|{re.escape(PROBE)}[0-9a-f]{{32}})"
_SHARD = r"(assignments|saved|scores-[0-9a-f]{12}/\w+)/chain=\d+/\d{10}-\d{10}\.parquet"


def clean_out(out: Folder, manifest: Manifest) -> None:
    """Delete OUT's temporary files, and earlier versions of its states."""
    for name in out.names():
        if re.fullmatch(_TEMPORARY, name):
            out.delete(name)
    current = {state.folder for state in manifest.states.values()}
    stems = {folder.rpartition("-")[0] for folder in current}
    for folder in {f"states/{name}" for name in (out / "states").names()} - current:
        stem, _, code = folder.rpartition("-")
        if stem in stems and re.fullmatch("[0-9a-f]{12}", code):
            out.delete(folder)


def clean_ensemble(folder: Folder, ledger: Ledger, found: Collection[str]) -> None:
    """Delete the uncommitted shards and temporary files among those `found` in a folder.

    A reader's glob would wrongly take them for the ensemble's.
    """
    committed = {
        name for shard in ledger.shards() for name in plan_files(shard) + score_files(ledger, shard)
    }
    stale = set()
    for name in set(found) - committed:
        if re.fullmatch(f"{_SHARD}|(.*/)?{_TEMPORARY}", name):
            top = name.partition("/")[0]
            stale.add(top if top.startswith("scores-") and top != ledger.scores else name)
    for name in stale:
        folder.delete(name)
