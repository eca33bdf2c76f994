"""`RayPool`, a pool of Ray actors. A worker that dies is replaced, and its call is made again."""

import gc
import logging
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from manymaps.errors import InputError, RunError
from manymaps.orchestration.executors.pool import Call, outcome
from manymaps.orchestration.executors.ray_session import HOME, ray_session
from manymaps.store.backends.folder import Folder
from manymaps.store.cleanup import PROBE

log = logging.getLogger(__name__)
DEATHS_PER_CALL = 20
WAIT_FOR_WORKER = 900  # seconds without any worker, as while a cluster starts its nodes
KEEP_IDLE = 60  # seconds that a spare worker is kept, before its node may go
MOST_WORKERS = 1000  # by default, on a cluster
STARTING = -1  # the key of a new worker's first call, which belongs to no task


class Worker:
    """A Ray actor that makes calls. It holds no state, so any worker can take any call."""

    def __init__(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)  # as a Ray runtime environment, this would cost seconds
        gc.set_threshold(100_000)  # as in the command line, to start sooner

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return outcome(function, *arguments)


def _load_kernels() -> None:
    import numpy as np

    import manymaps.orchestration.segments  # noqa: F401
    from manymaps.sampler.core.changes import one_plan

    one_plan(np.zeros(1, int))  # numba sets itself up at its first call


def _release() -> str:
    from manymaps.sampler.core.streams import STREAM_VERSION
    from manymaps.scoring.engine import definitions_digest

    return f"{version('manymaps')} (stream {STREAM_VERSION}, scores {definitions_digest()[:8]})"


def _check_node(out: Folder, probe: str, release: str) -> None:
    """Refuse a node that has another release than the driver, or that cannot write to OUT."""
    import ray

    node = f"the node {ray.util.get_node_ip_address()}"
    if _release() != release:
        raise InputError(
            f"{node} has manymaps {_release()}, and the driver has {release}.",
            "Install the same release on every node.",
        )
    try:
        (out / probe).write("node", (out / probe).read("driver"))
    except OSError as error:
        raise InputError(
            f"{node} does not share {out} with the driver: {error}",
            "Put OUT on S3, or on a disk that every node mounts at that path."
            if out.is_local
            else "Give every node the same endpoint, and credentials that can write there.",
        ) from None


class RayPool:
    """A pool of at most `most` Ray actors, each of which sets the variables in `environment`."""

    def __init__(self, most: int, environment: dict[str, str]) -> None:
        import ray

        self._ray, self._most, self._environment = ray, most, environment
        self._actor: Any = ray.remote(num_cpus=1)(Worker)
        self._first_call = Call(_load_kernels, ())
        self._idle: list[tuple[Any, float]] = []  # each worker, and when it became idle
        self._starting: dict[Any, Any] = {}  # by the reference to its first_call
        self._busy: dict[Any, tuple[Any, int, Call]] = {}
        self._to_retry: list[tuple[int, Call]] = []
        self._deaths: Counter[int] = Counter()
        self._shared: dict[int, tuple[Any, Any]] = {}
        self._last_work = time.monotonic()

    @contextmanager
    def checking_nodes(self, out: Folder) -> Iterator[None]:
        """Check every node that has a CPU now, and each later one as it gets a worker."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        probe = PROBE + uuid.uuid4().hex
        (out / probe).write("driver", b"")
        try:
            self._first_call = Call(_check_node, (out, probe, _release()))
            check: Any = self._ray.remote(num_cpus=0, max_retries=0, max_calls=1)(outcome)
            checks = [
                check.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                ).remote(_check_node, *self._first_call.arguments)
                for node in self._ray.nodes()
                if node["Alive"] and node["Resources"].get("CPU")
            ]
            for each in self._ray.wait(checks, num_returns=len(checks), timeout=120)[0]:
                with suppress(self._ray.exceptions.RayError):  # its workers will tell, if it lives
                    _raise_if_failed(self._ray.get(each))
            yield
        finally:
            with suppress(OSError):
                out.delete(probe)

    def share(self, value: Any) -> Any:
        if id(value) not in self._shared:
            self._shared[id(value)] = value, self._ray.put(value)
        return self._shared[id(value)][1]

    def scale_to(self, calls: int) -> None:
        """Start or stop actors. One that waits for a CPU makes an autoscaling cluster grow."""
        lacking = min(calls, self._most) - len(self._starting) - len(self._idle) - len(self._busy)
        for _ in range(lacking):
            # It gets work only once it answers: an actor past the cluster's CPUs waits for ever.
            worker = self._actor.remote(self._environment)
            function, arguments = self._first_call
            self._starting[worker.call.remote(function, *arguments)] = worker
        for _ in range(-lacking):
            if self._starting:
                self._ray.kill(self._starting.popitem()[1])
            elif self._idle and time.monotonic() - self._idle[0][1] > KEEP_IDLE:
                self._ray.kill(self._idle.pop(0)[0])

    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, key: int, call: Call) -> None:
        worker = self._idle.pop()[0]
        self._busy[worker.call.remote(call.function, *call.arguments)] = worker, key, call

    def finished(self) -> list[tuple[int, Any]]:
        references = [*self._starting, *self._busy]
        done, _ = self._ray.wait(references, timeout=5)
        if done or self._busy:
            self._last_work = time.monotonic()
        elif time.monotonic() - self._last_work > WAIT_FOR_WORKER:
            raise RunError(f"Ray has given no worker a CPU for {WAIT_FOR_WORKER} seconds.")
        results = [result for reference in done if (result := self._collect(reference))]
        while self._to_retry and self._idle:
            self.submit(*self._to_retry.pop())
        return results

    def _collect(self, reference: Any) -> tuple[int, Any] | None:
        if reference in self._starting:
            worker, key, call = self._starting.pop(reference), STARTING, self._first_call
        else:
            worker, key, call = self._busy.pop(reference)
        try:
            result = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            self._ray.kill(worker)
            return self._lost(key, call, error)
        self._idle.append((worker, time.monotonic()))
        self._deaths.pop(key, None)
        if key != STARTING:
            return key, result
        _raise_if_failed(result)
        return None

    def _lost(self, key: int, call: Call, error: Exception) -> tuple[int, Any] | None:
        """Queue a dead worker's call again. One that keeps killing workers fails its own task."""
        self._deaths[key] += 1
        if key == STARTING:
            if self._deaths[key] > DEATHS_PER_CALL + len(self._starting):
                raise RunError(f"workers keep dying as they start: {error}") from error
        elif self._deaths[key] > DEATHS_PER_CALL:
            return key, RunError(f"its workers keep dying: {error}")
        else:
            log.info("A worker was lost; another takes over.")
            self._to_retry.append((key, call))
        return None

    def close(self) -> None:
        """Stop every worker."""
        workers = [each[0] for each in self._idle] + [each[0] for each in self._busy.values()]
        for worker in [*self._starting.values(), *workers]:
            self._ray.kill(worker)


def _raise_if_failed(first_call: Any) -> None:
    if isinstance(first_call, InputError):
        raise first_call
    if isinstance(first_call, Exception):
        raise RunError(f"a worker cannot load manymaps: {first_call!r}") from first_call


@contextmanager
def ray_pool(workers: int | None, address: str | None, private: bool) -> Iterator[RayPool]:
    """Open a pool. By default it has a worker for each CPU, or on a cluster for each chain."""
    with ray_session(address, workers):
        import ray

        most = int(ray.cluster_resources().get("CPU", 1)) if private else MOST_WORKERS
        # A private Ray has a home folder of its own, without the user's kernels and AWS keys.
        pool = RayPool(workers or most, {HOME: str(Path.home())} if private else {})
        try:
            yield pool
        finally:
            pool.close()
