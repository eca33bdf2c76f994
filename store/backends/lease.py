"""Locks an OUT on S3 with a lease: an object that its holder keeps rewriting.

Every write of it is conditional. No two machines' clocks are compared, since a lease's age is by
the server's own clock.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from manymaps.errors import StoreError
from manymaps.store.backends.disk_lock import LOCK, in_use
from manymaps.store.backends.s3 import Bucket, ConditionFailed, lease_checks

log = logging.getLogger(__name__)
RENEW_EVERY = 2  # seconds
TRUST = 10  # seconds after a renewal for which the holder writes without renewing first
EXPIRY = 20  # seconds without a renewal, after which another run may take over


class LeaseStatus(NamedTuple):
    """A lease as the server has it: its ETag, and the seconds since it was renewed."""

    etag: str
    age: float


def lease_status(out: Bucket) -> LeaseStatus | None:
    """Ask the server about OUT's lease. Return None if there is none."""
    try:
        head = out.request("head_object", Key=out.key(LOCK))
    except FileNotFoundError:
        return None
    now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
    return LeaseStatus(head["ETag"], now.timestamp() - head["LastModified"].timestamp())


class Lease:
    """One run's claim to be the only writer of an OUT on S3."""

    def __init__(self, out: Bucket) -> None:
        self._out, self._holder = out, uuid.uuid4().hex.encode()
        self._etag, self._renewed = "", 0.0
        self._mutex = threading.Lock()

    def acquire(self) -> None:
        """Take the lease. An existing one is watched until it is renewed, released or too old."""
        first, deadline = lease_status(self._out), time.monotonic() + EXPIRY
        seen = first
        while seen and seen.age <= EXPIRY and time.monotonic() < deadline:
            time.sleep(RENEW_EVERY / 4)
            if (seen := lease_status(self._out)) and first and seen.etag != first.etag:
                raise in_use(self._out)
        condition = {"IfMatch": seen.etag} if seen else {"IfNoneMatch": "*"}
        if not self._put(**condition):
            raise in_use(self._out)

    def _put(self, **condition: str) -> bool:
        """Write the lease if `condition` holds, and tell whether it is now ours."""
        began, key = time.time(), self._out.key(LOCK)
        body = self._holder + uuid.uuid4().hex.encode()  # so that the ETag changes
        try:
            self._etag = self._out.request("put_object", Key=key, Body=body, **condition)["ETag"]
        except FileNotFoundError:
            return False
        except ConditionFailed:
            # Perhaps by ourselves, if an earlier put succeeded and its answer was lost.
            seen = lease_status(self._out)
            if seen is None or not self._out.read(LOCK).startswith(self._holder):
                return False
            self._etag = seen.etag
            return True
        self._renewed = began
        return True

    def renew(self, if_older: float = 0) -> None:
        """Renew the lease if it is older than so many seconds. Raise if another run has taken it."""
        if 0 <= time.time() - self._renewed < if_older:  # wall time, which counts a laptop's sleep
            return
        with self._mutex:
            if not self._put(IfMatch=self._etag):
                self._renewed = 0
                raise StoreError(
                    f"another run took over {self._out} while this one was out of touch with S3."
                )

    def keep_renewing(self, stop: threading.Event) -> None:
        """Renew the lease every few seconds, until `stop` is set."""
        while not stop.wait(RENEW_EVERY):
            with suppress(StoreError):  # the next write reports it, if it lasts
                self.renew()

    def release(self) -> None:
        """Delete the lease, if it is still ours."""
        try:
            self.renew()
            self._out.request("delete_object", Key=self._out.key(LOCK))
        except OSError as error:
            log.warning("The lock was not released, and lapses in %d s: %s", EXPIRY, error)


@contextmanager
def leased(out: Bucket) -> Iterator[None]:
    """Hold OUT's lease, renew it in a thread, and have every change to OUT check it first."""
    lease, stop = Lease(out), threading.Event()
    lease.acquire()
    renewer = threading.Thread(target=lease.keep_renewing, args=(stop,), daemon=True)
    renewer.start()
    lease_checks[out.root] = lambda: lease.renew(if_older=TRUST)
    try:
        yield
    finally:
        stop.set()
        renewer.join()
        del lease_checks[out.root]
        lease.release()
