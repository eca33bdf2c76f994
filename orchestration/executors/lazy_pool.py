"""`LazyPool`, which starts Ray only when a run first needs a worker."""

from contextlib import ExitStack

from manymaps.orchestration.executors.pool import InProcess, Pool
from manymaps.orchestration.executors.ray_pool import ray_pool
from manymaps.orchestration.executors.ray_session import caller_has_ray
from manymaps.store.backends.folder import Folder

SECONDS_WORTH_RAY = 6  # a private Ray and its workers take about as long to start


class LazyPool(ExitStack):
    """Holds a run's pool of workers. `private` says whether that is on a Ray of the run's own."""

    def __init__(
        self, out: Folder, workers: int | None, address: str | None, in_process: bool
    ) -> None:
        super().__init__()
        self._out, self._workers, self._address = out, workers, address
        self._pool: Pool | None = InProcess() if in_process else None
        self.private = not (in_process or address or caller_has_ray())

    def pool(self) -> Pool:
        """Return the pool, which the first call starts."""
        if self._pool is None:
            pool = self.enter_context(ray_pool(self._workers, self._address, self.private))
            if not self.private:
                self.enter_context(pool.checking_nodes(self._out))
            self._pool = pool
        return self._pool

    def pool_for(self, seconds: float) -> Pool:
        """Return the pool, or this process if so much CPU time is not worth starting Ray for."""
        is_brief = self._pool is None and self.private and seconds < SECONDS_WORTH_RAY
        return InProcess() if is_brief or not seconds else self.pool()
