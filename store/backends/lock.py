"""The lock that lets only one run at a time write to an OUT."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from filelock import Timeout

from manymaps.errors import InputError
from manymaps.store.backends.disk_lock import acquire, in_use, marker_note
from manymaps.store.backends.folder import Folder

if TYPE_CHECKING:
    from manymaps.store.backends.s3 import Bucket

log = logging.getLogger(__name__)


@contextmanager
def writer_lock(out: Folder) -> Iterator[None]:
    """Hold OUT's lock. A disk's lock ends when its holder dies, and a lease on S3 expires."""
    if not out.is_local:
        from manymaps.store.backends.lease import leased

        with leased(cast("Bucket", out)):
            yield
        return
    try:
        lock = acquire(out, timeout=0.5)  # `has_writer` holds it for an instant
    except Timeout:
        raise in_use(out) from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{out} cannot be used as OUT: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def has_writer(out: Folder) -> bool:
    """Tell whether a run may be writing to OUT. It is False only if none can be alive."""
    if not out.is_local:
        from manymaps.store.backends.lease import EXPIRY, lease_status

        seen = lease_status(cast("Bucket", out))
        return seen is not None and seen.age <= EXPIRY
    try:
        acquire(out, timeout=0.1).release()  # time to take over a dead process's marker
    except OSError:  # held, or not ours to open
        if note := marker_note(out):
            log.warning(note)
        return True
    return False
