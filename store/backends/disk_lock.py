"""Locks an OUT that is on a disk, and words the error that a second writer gets."""

import errno
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock

from manymaps.errors import InputError
from manymaps.store.backends.folder import Folder

LOCK = ".lock"
MARKER = ".writer"  # in place of LOCK, on a disk that has no locks, as Lustre may be mounted
NO_LOCKS = {errno.ENOSYS, errno.EOPNOTSUPP}


def in_use(out: Folder) -> InputError:
    """Return the error that a second writer gets."""
    return InputError(
        f"another run is writing to {out}.", "Wait for it, or use another OUT.", marker_note(out)
    )


def marker_note(out: Folder) -> str:
    """Explain the marker file, if OUT has one in place of a lock. Otherwise return no text."""
    if not (out.is_local and out.has(MARKER)):
        return ""
    return (
        f"This disk has no locks, so the file {out}/{MARKER} marks a writer, and it outlives a run "
        "that was killed on another machine. If no run is alive, delete it."
    )


def acquire(out: Folder, timeout: float) -> BaseFileLock:
    """Lock a folder on a disk. filelock's own fallback would take an unheld LOCK for a marker."""
    lock: BaseFileLock = FileLock(Path(out.root, LOCK), fallback_to_soft=False)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        lock = SoftFileLock(Path(out.root, MARKER))
        lock.acquire(timeout)
    return lock
