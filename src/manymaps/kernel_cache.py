"""The folder in which compiled kernels are kept between processes.

numba notices an edit only to a kernel's own file, and would run stale code after an edit to a
function, constant or named tuple that the kernel imports. So the folder is named after all of them.
"""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs
from numba.core.caching import UserWideCacheLocator


def kernel_sources(package: Path) -> dict[str, bytes]:
    """The text of each module that defines a kernel, and of all that those import, by module."""
    files = {}
    for folder, _, names in os.walk(package, followlinks=True):  # a checkout's folders are links
        for path in (Path(folder, name) for name in names if re.fullmatch(r"\w+\.py", name)):
            files[".".join(path.relative_to(package.parent).with_suffix("").parts)] = path
    texts = {name: path.read_bytes() for name, path in files.items()}
    waiting = [name for name, text in texts.items() if b"@kernel" in text]
    found = {}
    while waiting:
        name = waiting.pop()
        if name in texts and name not in found:
            found[name] = texts[name]
            for imported in _imports(ast.parse(texts[name]), name.rpartition(".")[0]):
                waiting += [imported, f"{imported}.__init__"]
    return found


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    """The full name of everything that the statements under `node` import."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)


def short_hash(*values: object) -> str:
    """A file name that is unique to `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _folder() -> Path:
    compiler = sys.version, numba.__version__, llvmlite.binding.get_host_cpu_name()
    sources = sorted(kernel_sources(Path(__file__).parent).items())
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("manymaps")
    return Path(base, f"kernels-{short_hash(compiler, sources)}").absolute()


FOLDER = _folder()


class Locator(UserWideCacheLocator):
    """Tells numba to keep each module's kernels in a subfolder of FOLDER."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self.module = function.__module__

    def get_cache_path(self) -> str:
        return str(FOLDER / self.module)
