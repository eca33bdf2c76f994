"""The decorator that compiles a function to a kernel, and the types that kernels share."""

import platform
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from filelock import FileLock
from numba.core.registry import CPUDispatcher
from numpy.typing import NDArray

from manymaps.kernel_cache import FOLDER, Locator, short_hash

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels index with unsigned integers, because numba checks a signed index for negative values.
u32: Any = numba.uint32
u64: Any = numba.uint64
i64: Any = numba.int64

# For Intel processors LLVM would turn the kernels' `max` into a branch, which random keys defeat.
if platform.machine().lower() in ("x86_64", "amd64"):
    llvmlite.binding.set_option("", "-x86-cmov-converter=false")

OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
LONGEST_WAIT = 600  # seconds, for another process to compile


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing.

    Without numba's runtime there is no reference counting, which would otherwise cost an atomic
    operation per array per call.
    """
    config: Any = numba.config
    if config.DISABLE_JIT:
        return function
    dispatcher = _Kernel(function, targetoptions=dict(OPTIONS))
    usual = config.CACHE_LOCATOR_CLASSES  # which the caller's own numba functions keep
    config.CACHE_LOCATOR_CLASSES = f"{Locator.__module__}.{Locator.__name__}"
    with suppress(RuntimeError):  # the folder is read-only, so each process compiles for itself
        dispatcher.enable_caching()
    config.CACHE_LOCATOR_CLASSES = usual
    return cast(Function, dispatcher)


def kernel_part(function: Function) -> Function:
    """Make a function whose text is copied into the kernels that call it, and is not compiled alone.

    A kernel is compiled once for itself and again inside each caller. For the outer layers of a
    large step, which pass hundreds of arrays along, that takes most of the time.
    """
    options: dict[str, Any] = OPTIONS | {"inline": "always"}
    return cast(Function, numba.jit(**options)(function))


class _Kernel(CPUDispatcher):
    """A numba function that one process compiles, while the others wait to load the result."""

    def compile(self, sig: Any) -> Any:
        if self.stats.cache_path is None:
            return super().compile(sig)
        name = short_hash(self.py_func.__qualname__, str(sig))
        compiled = Path(self.stats.cache_path, f"{name}.compiled")
        if compiled.exists():
            return super().compile(sig)
        # A marker file in place of flock would outlive a kill, so there it goes without a lock.
        lock = FileLock(FOLDER / "lock", LONGEST_WAIT, is_singleton=True, fallback_to_soft=False)
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(lock)
            entry_point = super().compile(sig)
            compiled.touch()
        return entry_point


def frozen(values: Any, dtype: Any) -> Array:
    """A read-only array, as Ray's object store gives, so that one compilation serves both."""
    array = np.ascontiguousarray(values, dtype=dtype).view()
    array.flags.writeable = False
    return array
