"""OUT on S3, or on a server that speaks its protocol. An object appears whole or not at all.

Each process finds its own endpoint and credentials, as any AWS client does, so none travels with
a `Bucket` to a worker.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import boto3
import pyarrow as pa
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from manymaps.errors import InputError, StoreError
from manymaps.store.folder import Folder

SETTINGS = Config(
    connect_timeout=5,
    read_timeout=30,
    max_pool_connections=32,
    retries={"mode": "standard", "total_max_attempts": 5},
)
ABSENT = {"404", "NoSuchKey"}
OVERTAKEN = {"412", "PreconditionFailed", "ConditionalRequestConflict"}
# By OUT, while this process holds its lease: a check to pass before any change there.
fences: dict[str, Callable[[], None]] = {}


class Overtaken(StoreError):
    """A conditional request found that someone else had changed the object."""


def bucket_at(uri: str) -> "Bucket":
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
    def request(self, operation: str, **parameters: Any) -> Any:
        environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            method = getattr(_client(environment), operation)
            response = method(Bucket=self.root.split("/")[2], **parameters)
            return response["Body"].read() if "Body" in response else response
        except (BotoCoreError, ClientError) as error:
            # Only the kind of error: its text can quote the endpoint, and so a password.
            code = type(error).__name__
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else code
        if code in ABSENT:
            raise FileNotFoundError(parameters.get("Key"))
        if code in OVERTAKEN:
            raise Overtaken(f"another writer has changed {self}.")
        if code == "NoSuchBucket":
            raise InputError(f"the bucket of {self} does not exist.", "Create it first.")
        raise StoreError(
            f"S3 gave {code} for {self}. Check the credentials, the region and AWS_ENDPOINT_URL."
        )

    def key(self, name: str) -> str:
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
        """By a listing, whose errors say their cause. Those of a HEAD request do not."""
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
        return pa.BufferReader(self.request("get_object", Key=self.key(name)))

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        self._pass_fence()
        self.request("put_object", Key=self.key(name), Body=bytes(data))

    def delete(self, name: str) -> None:
        keys = [self.key(name), *(self.key(f"{name}/{each}") for each in (self / name).sizes())]
        for start in range(0, len(keys), 1000):  # the most that one request takes
            self._pass_fence()
            objects = [{"Key": key} for key in keys[start : start + 1000]]
            self.request("delete_objects", Delete={"Objects": objects, "Quiet": True})

    def _pass_fence(self) -> None:
        for out, confirm in list(fences.items()):
            if f"{self.root}/".startswith(f"{out}/"):
                confirm()
