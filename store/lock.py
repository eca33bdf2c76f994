"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from filelock import FileLock, Timeout

from manymaps.errors import InputError
from manymaps.store.folder import Folder

if TYPE_CHECKING:
    from manymaps.store.s3 import Bucket

LOCK = ".lock"


def in_use(out: Folder) -> InputError:
    return InputError(f"another run is writing to {out}.", "Wait for it, or use another OUT.")


@contextmanager
def writer_lock(out: Folder) -> Iterator[None]:
    """The system releases a disk's lock when its holder dies. A lease on S3 expires."""
    if not out.is_local:
        from manymaps.store.lease import leased

        with leased(cast("Bucket", out)):
            yield
        return
    lock = FileLock(Path(out.root, LOCK), timeout=0.5)  # `has_writer` holds it for an instant
    try:
        lock.acquire()
    except Timeout:
        raise in_use(out) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{out} cannot be used as OUT: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def has_writer(out: Folder) -> bool:
    """False only where it is known that no run is alive."""
    if not out.is_local:
        from manymaps.store.lease import EXPIRY, look

        seen = look(cast("Bucket", out))
        return seen is not None and seen.age <= EXPIRY
    try:
        with FileLock(Path(out.root, LOCK), blocking=False):
            return False
    except OSError:  # held, or not ours to open
        return True
