"""How kernels are compiled and cached."""

import hashlib
import os
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from filelock import FileLock
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels index with unsigned integers, because numba checks a signed index for negative values.
u32: Any = numba.uint32
u64: Any = numba.uint64
i64: Any = numba.int64

# For Intel processors LLVM would turn the kernels' `max` into a branch, which random keys defeat.
if platform.machine().lower() in ("x86_64", "amd64"):
    llvmlite.binding.set_option("", "-x86-cmov-converter=false")


def _cache_folder() -> Path | None:
    """A folder named after all kernel sources: numba alone misses an edit to a callee's file."""
    package = Path(__file__).parent
    sources = [path.read_bytes() for path in sorted(package.glob("*/*.py"))]
    kernels = [source for source in sources if b"@kernel" in source]
    digest = hashlib.sha256(b"".join([Path(__file__).read_bytes(), *kernels])).hexdigest()
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("manymaps")
    folder = Path(base, f"kernels-{digest[:16]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


CACHE = _cache_folder()


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing.

    Without numba's runtime there is no reference counting, which would otherwise cost an atomic
    operation per array per call.
    """
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, str(CACHE)
    try:
        jit = numba.njit(  # type: ignore[call-overload]
            cache=CACHE is not None,
            nogil=True,
            error_model="numpy",
            forceinline=True,
            no_cfunc_wrapper=True,
            _nrt=False,
        )
        dispatcher = jit(function)
    finally:
        config.CACHE_DIR = usual
    if CACHE is not None:
        dispatcher.compile = partial(_compile_once, CACHE, function, dispatcher.compile)
    return cast(Function, dispatcher)


def _compile_once(cache: Path, function: Any, compile_: Callable[..., Any], signature: Any) -> Any:
    """With a cold cache, let one process on a machine compile while the others wait to load."""
    if any(cache.glob(f"*/*.{function.__name__}-*.nbc")):
        return compile_(signature)
    with FileLock(cache / "lock", is_singleton=True):
        return compile_(signature)


def frozen(values: Any, dtype: Any) -> Array:
    """A read-only array, as Ray's object store gives, so that one compilation serves both."""
    array = np.ascontiguousarray(values, dtype=dtype).view()
    array.flags.writeable = False
    return array
