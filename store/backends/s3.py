"""`Bucket`, a `Folder` on S3 or on a server that speaks its protocol.

Each process finds its own endpoint and credentials, as any AWS client does, so none travels with a
`Bucket` to a worker.
"""

import base64
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import boto3
import pyarrow as pa
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError
from urllib3.exceptions import SSLError

from manymaps.errors import InputError, StoreError
from manymaps.store.backends.folder import Folder

ATTEMPTS = 5
SETTINGS = Config(
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=32,
    retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
    # Some servers, such as Google's, refuse boto3's checksums. `write` sends an MD5 instead.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
PERMISSIONS = {
    "list_objects_v2": "s3:ListBucket",
    "get_object": "s3:GetObject",
    "head_object": "s3:GetObject",
    "put_object": "s3:PutObject",
    "delete_object": "s3:DeleteObject",
}
DENIED = {"403", "AccessDenied"}
ABSENT = {"404", "NoSuchKey"}
CONDITION_FAILED = {"412", "PreconditionFailed", "ConditionalRequestConflict"}
# By OUT, while this process holds its lease: a check to pass before any change there.
lease_checks: dict[str, Callable[[], None]] = {}


class ConditionFailed(StoreError):
    """A conditional request found that someone else had changed the object."""


def bucket_at(uri: str) -> "Bucket":
    """Return the bucket and prefix at an s3:// URI."""
    if not re.fullmatch(r"s3://[\w.-]+(/[^?]*)?", uri):  # not quoted, since it may hold a key
        raise InputError(
            "an OUT on S3 is s3://BUCKET/PREFIX, with no keys or options in it.",
            "Give those as for any AWS client: AWS_ENDPOINT_URL, AWS_PROFILE, AWS_ACCESS_KEY_ID.",
        )
    return Bucket(uri.rstrip("/"))


@cache
def _client(_environment: object) -> Any:
    return boto3.Session().client("s3", config=SETTINGS)


class Bucket(Folder):
    """A prefix in an S3 bucket, used as a folder."""

    def request(self, operation: str, **parameters: Any) -> Any:
        """Call a method of boto3's client on this bucket, and give its response."""
        environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            method = getattr(_client(environment), operation)
            return method(Bucket=self.root.split("/")[2], **parameters)
        except (BotoCoreError, ClientError) as error:
            failure = self._explain(error, operation, parameters.get("Key"))
        raise failure  # with no context, whose text can quote the endpoint, and so a password

    def _explain(self, error: Exception, operation: str, key: str | None) -> Exception:
        code, advice = (
            type(error).__name__,
            "Check the credentials, the region and AWS_ENDPOINT_URL.",
        )
        if isinstance(error, ClientError):
            code = error.response["Error"].get("Code")
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                advice = "The server is busy or at fault. Try again."
        if code in ABSENT:
            return FileNotFoundError(key)
        if code in CONDITION_FAILED:
            return ConditionFailed(f"another writer has changed {self}.")
        if code == "NoSuchBucket":
            return InputError(f"the bucket of {self} does not exist.", "Create it first.")
        if code in DENIED:
            advice = f"Check that the credentials have {PERMISSIONS[operation]} there."
        elif isinstance(error, ConnectionError | HTTPClientError):
            advice = "Check the network and AWS_ENDPOINT_URL, and try again."
        return StoreError(f"S3 gave {code} for {self}. {advice}")

    def key(self, name: str) -> str:
        """Return the S3 key of a file in this folder."""
        return f"{self.root}/{name}".split("/", 3)[3]

    def _pages(self, prefix: str, **options: str) -> Iterator[dict[str, Any]]:
        page = self.request("list_objects_v2", Prefix=prefix, **options)
        yield page
        while token := page.get("NextContinuationToken"):
            page = self.request(
                "list_objects_v2", Prefix=prefix, ContinuationToken=token, **options
            )
            yield page

    def has(self, name: str) -> bool:
        """Tell whether an object exists, by a listing: a HEAD request's errors give no cause."""
        page = self.request("list_objects_v2", Prefix=self.key(name), MaxKeys=1)
        return any(each["Key"] == self.key(name) for each in page.get("Contents", ()))

    def names(self) -> list[str]:
        prefix, keys = self.key(""), []
        for page in self._pages(prefix, Delimiter="/"):
            keys += [each["Key"] for each in page.get("Contents", ())]
            keys += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
        return sorted({key.removeprefix(prefix).rstrip("/") for key in keys} - {""})

    def sizes(self) -> dict[str, int]:
        prefix = self.key("")
        found = (each for page in self._pages(prefix) for each in page.get("Contents", ()))
        return {each["Key"].removeprefix(prefix): each["Size"] for each in found}

    def _open(self, name: str) -> pa.NativeFile:
        """Download an object. boto3 retries only until the headers arrive, so this does the rest."""
        for attempt in range(ATTEMPTS):
            time.sleep(0.05 * (2**attempt - 1))
            body = self.request("get_object", Key=self.key(name))["Body"]
            try:
                return pa.BufferReader(body.read())
            except (BotoCoreError, SSLError):
                body.close()
        raise StoreError(
            f"its download was cut short {ATTEMPTS} times. Check the network, and try again."
        )

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        body = bytes(data)
        checksum = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        self._check_lease()
        self.request("put_object", Key=self.key(name), Body=body, ContentMD5=checksum)

    def delete(self, name: str) -> None:
        """Delete an object, or a folder with all that it holds.

        Each object takes a request of its own, since a batch needs a checksum that some servers
        refuse, and has the status of a success even when it is denied.
        """
        names = [name, *(f"{name}/{each}" for each in (self / name).sizes())]
        with ThreadPoolExecutor(SETTINGS.max_pool_connections) as threads:
            list(threads.map(self._delete_object, names))

    def _delete_object(self, name: str) -> None:
        self._check_lease()
        with suppress(FileNotFoundError):
            self.request("delete_object", Key=self.key(name))

    def _check_lease(self) -> None:
        for out, confirm in list(lease_checks.items()):
            if f"{self.root}/".startswith(f"{out}/"):
                confirm()
