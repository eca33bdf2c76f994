"""The lock that lets only one run at a time write to an OUT."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from manymaps.errors import InputError
from manymaps.store.folder import Folder

if TYPE_CHECKING:
    from manymaps.store.s3 import Bucket

log = logging.getLogger(__name__)
LOCK = ".lock"
MARKER = ".writer"  # in place of LOCK, on a disk that has no locks, as Lustre may be mounted
NO_LOCKS = {errno.ENOSYS, errno.EOPNOTSUPP}


def in_use(out: Folder) -> InputError:
    """The refusal that a second writer gets."""
    return InputError(
        f"another run is writing to {out}.", "Wait for it, or use another OUT.", _marker_note(out)
    )


def _marker_note(out: Folder) -> str:
    if not (out.is_local and out.has(MARKER)):
        return ""
    return (
        f"This disk has no locks, so the file {out}/{MARKER} marks a writer, and it outlives a run "
        "that was killed on another machine. If no run is alive, delete it."
    )


def _acquire(out: Folder, timeout: float) -> BaseFileLock:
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


@contextmanager
def writer_lock(out: Folder) -> Iterator[None]:
    """Hold OUT's lock. A disk's lock ends when its holder dies, and a lease on S3 expires."""
    if not out.is_local:
        from manymaps.store.lease import leased

        with leased(cast("Bucket", out)):
            yield
        return
    try:
        lock = _acquire(out, timeout=0.5)  # `has_writer` holds it for an instant
    except Timeout:
        raise in_use(out) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{out} cannot be used as OUT: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def has_writer(out: Folder) -> bool:
    """Whether a run may be writing to OUT. False only where it is known that none is alive."""
    if not out.is_local:
        from manymaps.store.lease import EXPIRY, look

        seen = look(cast("Bucket", out))
        return seen is not None and seen.age <= EXPIRY
    try:
        _acquire(out, timeout=0.1).release()  # time to take over a dead process's marker
    except OSError:  # held, or not ours to open
        if note := _marker_note(out):
            log.warning(note)
        return True
    return False
