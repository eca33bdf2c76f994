"""Sets MLflow's environment variables while manymaps uses it, and then restores the caller's."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from manymaps.orchestration.executors.ray_session import environment

NO_OUTSIDE_CALLS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
DEFAULTS = {
    # Left alone, one call to a server that is down takes four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# MLflow keeps a pool for the life of the process, and so would write to a file since replaced.
NO_POOL = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
POOL_SIZES = {"MLFLOW_SQLALCHEMYSTORE_POOL_SIZE", "MLFLOW_SQLALCHEMYSTORE_MAX_OVERFLOW"}

_lock, _undo = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Keep MLflow quiet, quick to give up, and from calling out. Import it only in here.

    The settings belong to the whole process, so of runs that overlap, the last to end undoes them.
    """
    global _users
    with _lock:
        if _users == 0:
            _apply(_undo)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _undo.close()


def _apply(undo: ExitStack) -> None:
    unset = {name: value for name, value in DEFAULTS.items() if name not in os.environ}
    undo.enter_context(environment(unset | NO_OUTSIDE_CALLS | NO_POOL))
    sizes = {name: os.environ.pop(name) for name in POOL_SIZES if name in os.environ}
    undo.callback(os.environ.update, sizes)
    if "MLFLOW_LOGGING_LEVEL" not in os.environ:  # whoever sets it wants MLflow's log
        undo.enter_context(environment({"MLFLOW_CONFIGURE_LOGGING": "false"}))
        for name in ("mlflow", "alembic"):
            undo.enter_context(_silenced(logging.getLogger(name)))


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
