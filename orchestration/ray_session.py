"""Start a private Ray that calls nothing and listens only on loopback, or join a cluster."""

import logging
import os
import re
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    # Workers reuse one segment's memory for the next, and do not ask the system for it again.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Not `patch.dict`, which would also undo the settings that keep MLflow from calling out."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in set(values) - set(before):
            os.environ.pop(name, None)
        os.environ.update(before)


def caller_has_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def ray_session(
    address: str | None, cpus: int | None, meanwhile: Callable[[], object]
) -> Iterator[None]:
    """A Ray that the caller has started is used as it is, and left running.

    A private one calls `meanwhile` in the second that it would spend waiting for its node.
    """
    if caller_has_ray():
        yield
        return
    with environment(QUIET), _cluster(address) if address else _private(cpus, meanwhile):
        yield


def _init(**options: Any) -> None:
    """Ray takes over SIGTERM, and would exit before the ledgers are brought up to date."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _private(cpus: int | None, meanwhile: Callable[[], object]) -> Iterator[None]:
    with ExitStack() as stack:
        # A token of its own keeps other users of the machine out, and Ray out of the home folder.
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(environment(PRIVATE | token))
        import ray
        from ray._private import node, ray_constants, utils
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        start_raylet = node.Node.start_raylet

        def start_and_go_on(head: Any, *arguments: Any, **options: Any) -> None:
            start_raylet(head, *arguments, **options)
            meanwhile()
            for _ in range(200):  # Ray would look only once a second to see whether it is up
                if head.get_gcs_client().get_all_node_info():
                    break
                time.sleep(0.02)

        for each in (
            patch.object(node.Node, "start_raylet", start_and_go_on),
            # In case Ray was imported before the environment was set.
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # That server asks cloud metadata addresses who it is, even with usage reports off.
            patch.object(node.Node, "start_api_server"),
            # Seconds of start-up for an autoscaler, a log relay and metrics that nothing here uses.
            patch.object(node.Node, "start_monitor"),
            patch.object(node.Node, "start_log_monitor"),
            patch.object(utils, "get_dashboard_dependency_error", ImportError),
        ):
            stack.enter_context(each)
        tokens = AuthenticationTokenLoader.instance()  # remembers the process's last token
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(ray.shutdown)
        _init(address="local", num_cpus=cpus, num_gpus=0, include_dashboard=False)
        yield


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
