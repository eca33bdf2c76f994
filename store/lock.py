"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from manymaps.errors import InputError
from manymaps.store.folder import Folder


def in_use(out: Folder) -> InputError:
    return InputError(f"another run is writing to {out}.", "Wait for it, or use another OUT.")


@contextmanager
def writer_lock(out: Folder) -> Iterator[None]:
    """The system releases the lock when its holder dies."""
    lock = FileLock(Path(out.root, ".lock"), blocking=False)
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
