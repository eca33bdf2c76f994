"""Ray actors as the pool of workers, on a private local Ray or on a cluster."""

import logging
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from manymaps.errors import InputError, RunError
from manymaps.orchestration.pool import Call, outcome

log = logging.getLogger(__name__)
DEATHS_PER_CALL = 20
PATIENCE = 900  # seconds without any worker, as while a cluster starts its nodes

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` moves the workers to a copy of the folder
}
PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on every system: listen on loopback only


class Worker:
    """Holds no state, so any worker can take any call."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return outcome(function, *arguments)


def _load_kernels() -> None:
    import manymaps.orchestration.segments  # noqa: F401


class RayPool:
    def __init__(self, workers: int) -> None:
        import ray

        self._ray = ray
        self._actor: Any = ray.remote(num_cpus=1)(Worker)
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, tuple[int, Call] | None]] = {}  # None: still starting
        self._again: list[tuple[int, Call]] = []
        self._deaths: Counter[int] = Counter()
        self._shared: dict[int, tuple[Any, Any]] = {}
        self._last_result = time.monotonic()
        for _ in range(workers):
            self._hire()

    def _hire(self) -> None:
        # It gets work only once it answers: an actor past the cluster's CPUs waits for ever.
        worker = self._actor.remote()
        self._busy[worker.call.remote(_load_kernels)] = worker, None

    def share(self, value: Any) -> Any:
        if id(value) not in self._shared:
            self._shared[id(value)] = value, self._ray.put(value)
        return self._shared[id(value)][1]

    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, key: int, call: Call) -> None:
        worker = self._idle.pop()
        self._busy[worker.call.remote(call.function, *call.arguments)] = worker, (key, call)

    def finished(self) -> list[tuple[int, Any]]:
        done, _ = self._ray.wait(list(self._busy), timeout=5)
        if done or any(task for _, task in self._busy.values()):
            self._last_result = time.monotonic()
        elif time.monotonic() - self._last_result > PATIENCE:
            raise RunError(f"Ray has given no worker a CPU for {PATIENCE} seconds.")
        results = [result for reference in done if (result := self._collect(reference))]
        while self._again and self._idle:
            self.submit(*self._again.pop())
        return results

    def _collect(self, reference: Any) -> tuple[int, Any] | None:
        worker, task = self._busy.pop(reference)
        try:
            result = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            self._ray.kill(worker)
            key = task[0] if task else -1
            self._deaths[key] += 1
            if self._deaths[key] > DEATHS_PER_CALL + (0 if task else len(self._busy)):
                raise RunError(f"workers keep dying: {error}") from error
            log.info("A worker was lost; another takes over.")
            self._again += [task] if task else []
            self._hire()
            return None
        self._idle.append(worker)
        self._deaths[task[0] if task else -1] = 0
        if task is None and isinstance(result, Exception):
            raise RunError(f"a worker cannot load manymaps: {result}") from result
        return task and (task[0], result)

    def close(self) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            self._ray.kill(worker)


@contextmanager
def ray_pool(workers: int | None, address: str | None, tasks: int) -> Iterator[RayPool]:
    """By default, a worker for each CPU, and no more than there are tasks."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, QUIET))
        if address is None:
            stack.enter_context(_private_ray(workers))
        else:
            stack.enter_context(_cluster(address))
        import ray

        cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
        pool = RayPool(min(workers or cpus, tasks))
        stack.callback(pool.close)
        yield pool


@contextmanager
def _private_ray(workers: int | None) -> Iterator[None]:
    # A token of its own keeps other users of the machine out, and Ray out of the home folder.
    with patch.dict(os.environ, PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        import ray
        from ray._private import node, ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        if ray.is_initialized():  # the caller's own
            yield
            return
        with (
            # In case Ray was imported before the environment was set.
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # That server asks cloud metadata addresses who it is, even with usage reports off.
            patch.object(node.Node, "start_api_server"),
        ):
            tokens = AuthenticationTokenLoader.instance()  # remembers the process's last token
            try:
                tokens.reset_cache()
                ray.init(
                    address="local",
                    num_cpus=workers,
                    num_gpus=0,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
                yield
            finally:
                ray.shutdown()
                tokens.reset_cache()


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"there is no Ray cluster to join at that address: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
