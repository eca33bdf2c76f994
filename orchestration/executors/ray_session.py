"""Starts a private Ray that makes no outside calls and listens on loopback, or joins a cluster."""

import logging
import os
import re
import secrets
import shutil
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from manymaps.errors import InputError

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` moves the workers to a copy of the folder
}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system: listen on loopback only
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program all but stops the chains
    "RAY_enable_autoscaler_v2": "1",  # the older one, though idle, takes a second to stop
    # Workers reuse one segment's memory for the next, and do not ask the system for it again.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
HOME = "USERPROFILE" if sys.platform == "win32" else "HOME"
# In bytes. A socket's path may have 103, and Ray adds up to 68 to its temporary folder.
LONGEST_TMPDIR = 35


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while. Unlike `patch.dict`, it undoes no other change."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in set(values) - set(before):
            os.environ.pop(name, None)
        os.environ.update(before)


def caller_has_ray() -> bool:
    """Whether this process has already started or joined a Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def ray_session(address: str | None, cpus: int | None) -> Iterator[None]:
    """Join the cluster at `address`, or else start a private Ray on `cpus` CPUs.

    A Ray that the caller has started is used as it is, and left running.
    """
    if caller_has_ray():
        yield
        return
    with environment(QUIET), _cluster(address) if address else _private(cpus):
        yield


def _init(**options: Any) -> None:
    """Call `ray.init`, but keep our SIGTERM handler: Ray's exits before the ledgers are saved."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _private(cpus: int | None) -> Iterator[None]:
    import joblib
    import ray
    from ray._private import ray_constants

    cpus = cpus or joblib.cpu_count()  # Ray's count heeds cgroups, but not affinity
    with ExitStack() as stack:
        # A token of its own keeps other users of the machine out, and Ray out of the home folder.
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.callback(_reread_authentication)
        stack.enter_context(environment(PRIVATE | token))
        _reread_authentication()
        # Ray reads these two settings only on import, which the caller may have done before.
        for setting in "ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV":
            stack.enter_context(patch.object(ray_constants, setting, False))

        # Even with usage reports off, a head asks cloud metadata addresses where it is, unless
        # this file is in its home folder. So it gets a home folder of its own.
        home = tempfile.mkdtemp(prefix="manymaps-")
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        head = {HOME: home, "PYTHONUSERBASE": site.getuserbase()}
        head["RAY_TMPDIR"] = stack.enter_context(_short_temporary_folder())
        removal = stack.enter_context(ExitStack())
        stack.callback(ray.shutdown)
        with environment(head):
            _init(address="local", num_cpus=cpus, num_gpus=0, include_dashboard=False)
        # Only now: a head whose start was interrupted may live on, and look for the file.
        removal.callback(shutil.rmtree, home, ignore_errors=True)
        yield


def _reread_authentication() -> None:
    """Make Ray read its mode of authentication and its token again: it remembers both."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _short_temporary_folder() -> Iterator[str]:
    """A folder for Ray's sockets and logs: the user's, unless its path is too long for a socket."""
    usual = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if sys.platform == "win32" or len(os.fsencode(usual)) <= LONGEST_TMPDIR:
        yield usual
        return
    with tempfile.TemporaryDirectory(
        prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
    ) as short:
        yield short


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    import ray

    if address.startswith("http"):
        raise InputError("that address is a job server's.", "Use `manymaps submit` for it.")
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            if place := re.fullmatch(r"([\w.-]+):(\d+)", address):  # Ray would retry for minutes
                socket.create_connection((place[1], int(place[2])), timeout=10).close()
            _init(address=address)
        except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(
                f"the Ray cluster at that address cannot be joined: {error}",
                "Run this on one of its nodes, with its token, or use `manymaps submit`.",
            ) from error
        yield
