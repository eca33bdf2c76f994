"""Compiled kernels are never stale, and only one process at a time compiles."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import manymaps

CALLER = """
from manymaps.jit import kernel
{statement}

@kernel
def answer(x):
    return x + {name}
"""
# Prints, for each compilation, whether some process held the lock.
WATCH = """
import os, pathlib, filelock, numba.core.event

class Watch(numba.core.event.Listener):
    def on_start(self, event):
        (folder,) = pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).iterdir()
        try:
            with filelock.FileLock(folder / "lock", blocking=False):
                print("unlocked")
        except (filelock.Timeout, RuntimeError):
            print("locked")

    def on_end(self, event):
        pass

numba.core.event.register("numba:compile", Watch())
"""


class Checkout:
    """A copy of the package with one more top-level folder, `extra`, linked as the others are."""

    def __init__(self, root):
        self.root, self.package = root, root / "src/manymaps"
        source = Path(manymaps.__file__).parent
        shutil.copytree(source, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        (root / "extra").mkdir()
        (self.package / "extra").symlink_to(root / "extra")

    def write(self, name, text):
        path = self.root / "extra" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def python(self, script, cache="cache"):
        settings = {"PYTHONPATH": str(self.root / "src"), "NUMBA_CACHE_DIR": str(self.root / cache)}
        command = [sys.executable, "-B", "-P", "-c", script]
        return subprocess.check_output(command, env=os.environ | settings, text=True).split()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("from manymaps.extra.a.b import VALUE", "VALUE"),
        ("from ..b import constants", "constants.VALUE"),
    ],
)
def test_an_edit_to_what_a_kernel_imports_takes_effect(checkout, statement, name):
    checkout.write("a/b/__init__.py", "from .constants import VALUE")
    checkout.write("a/c/caller.py", CALLER.format(statement=statement, name=name))
    for value in "12":
        checkout.write("a/b/constants.py", f"VALUE = {value}")
        script = "from manymaps.extra.a.c.caller import answer; print(answer(0))"
        assert checkout.python(script) == [value]


def test_each_compilation_holds_the_lock_and_is_done_once(checkout):
    for module in "one", "two":
        checkout.write(f"{module}.py", CALLER.format(statement="", name=1))
    script = WATCH + "from manymaps.extra import one, two\n"
    script += "one.answer(0); two.answer(0); two.answer(0.5)"
    assert checkout.python(script) == ["locked"] * 3
    with (checkout.package / "__main__.py").open("a") as unrelated:
        unrelated.write("# an edit\n")
    assert checkout.python(script) == []


def test_kernels_run_without_a_writable_cache(checkout):
    checkout.write("one.py", CALLER.format(statement="", name=1))
    script = "from manymaps.extra.one import answer; print(answer(1))"
    assert checkout.python(script, cache="extra/one.py/cache") == ["2"]
