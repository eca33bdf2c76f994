"""The writer's lock on S3: an object that its holder keeps rewriting, by conditional puts.

No two machines' clocks are compared. A lease's age is by the server's own clock.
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
from manymaps.store.backends.s3 import Bucket, Overtaken, fences

log = logging.getLogger(__name__)
# Seconds: between renewals; that a holder trusts its last one; until another may take over.
BEAT, TRUST, EXPIRY = 2, 10, 20


class Sighting(NamedTuple):
    etag: str
    age: float


def look(out: Bucket) -> Sighting | None:
    try:
        head = out.request("head_object", Key=out.key(LOCK))
    except FileNotFoundError:
        return None
    now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
    return Sighting(head["ETag"], now.timestamp() - head["LastModified"].timestamp())


class Lease:
    def __init__(self, out: Bucket) -> None:
        self._out, self._holder = out, uuid.uuid4().hex.encode()
        self._etag, self._renewed = "", 0.0
        self._mutex = threading.Lock()

    def acquire(self) -> None:
        """Watch an existing lease until it is renewed, released or too old."""
        first, deadline = look(self._out), time.monotonic() + EXPIRY
        seen = first
        while seen and seen.age <= EXPIRY and time.monotonic() < deadline:
            time.sleep(BEAT / 4)
            if (seen := look(self._out)) and first and seen.etag != first.etag:
                raise in_use(self._out)
        if not self._put(**({"IfMatch": seen.etag} if seen else {"IfNoneMatch": "*"})):
            raise in_use(self._out)

    def _put(self, **condition: str) -> bool:
        began, key = time.time(), self._out.key(LOCK)
        body = self._holder + uuid.uuid4().hex.encode()  # so that the ETag changes
        try:
            self._etag = self._out.request("put_object", Key=key, Body=body, **condition)["ETag"]
        except FileNotFoundError:
            return False
        except Overtaken:
            # Perhaps by ourselves, if an earlier put succeeded and its answer was lost.
            seen = look(self._out)
            if seen is None or not self._out.read(LOCK).startswith(self._holder):
                return False
            self._etag = seen.etag
            return True
        self._renewed = began
        return True

    def renew(self, if_older: float = 0) -> None:
        if 0 <= time.time() - self._renewed < if_older:  # wall time, which counts a laptop's sleep
            return
        with self._mutex:
            if not self._put(IfMatch=self._etag):
                self._renewed = 0
                raise StoreError(
                    f"another run took over {self._out} while this one was out of touch with S3."
                )

    def beat(self, stop: threading.Event) -> None:
        while not stop.wait(BEAT):
            with suppress(StoreError):  # the next write reports it, if it lasts
                self.renew()

    def release(self) -> None:
        try:
            self.renew()
            self._out.request("delete_object", Key=self._out.key(LOCK))
        except OSError as error:
            log.warning("The lock was not released, and lapses in %d s: %s", EXPIRY, error)


@contextmanager
def leased(out: Bucket) -> Iterator[None]:
    lease, stop = Lease(out), threading.Event()
    lease.acquire()
    heart = threading.Thread(target=lease.beat, args=(stop,), daemon=True)
    heart.start()
    fences[out.root] = lambda: lease.renew(if_older=TRUST)
    try:
        yield
    finally:
        stop.set()
        heart.join()
        del fences[out.root]
        lease.release()
