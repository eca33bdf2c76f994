"""Turns the OUT that a user gives into a folder on a disk or on S3."""

import os
from pathlib import Path

from manymaps.errors import InputError
from manymaps.store.backends.folder import Folder


def folder_at(out: str | os.PathLike[str]) -> Folder:
    """Return the folder at a path, or at an s3:// URI."""
    if str(out).startswith("s3://"):
        from manymaps.store.backends.s3 import bucket_at  # boto3 is slow to import

        return bucket_at(str(out))
    if "://" in str(out):  # not quoted, since it may hold a password
        raise InputError("OUT must be a folder, or s3://BUCKET/PREFIX.")
    return Folder(Path(out).expanduser().resolve().as_posix())
