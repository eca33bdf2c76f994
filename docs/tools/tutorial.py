"""Follows the tutorial as a reader would. Run as a script, it renews the page's output and pictures.

A `toml` block is the study, and a `diff` block edits it. `python` and `sh` blocks are run, and a
`text` block is what the block before it printed. The `bash` block, which installs, is passed over.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PICTURE = re.compile(r"\]\(images/tutorial/(.+?)\)")


def follow(page: str, folder: Path) -> str:
    """Carry out a page's blocks in a folder, and return the page with what they printed."""
    study, printed = folder / "study.toml", ""

    def carry_out(block: re.Match[str]) -> str:
        nonlocal printed
        language, text = block.groups()
        if language == "text":
            return f"```text\n{_wrapped(printed)}\n```"
        if language == "toml":
            study.write_text(text, "utf-8")
        elif language == "diff":
            old, new = ("".join(re.findall(rf"(?m)^[ {sign}](.*\n)", text)) for sign in "-+")
            study.write_text(study.read_text("utf-8").replace(old, new), "utf-8")
        elif language != "bash":
            printed = _run({"python": [sys.executable], "sh": ["sh", "-e"]}[language], text, folder)
        return block[0]

    return BLOCK.sub(carry_out, page)


def _wrapped(printed: str) -> str:
    """Break long sentences to fit the page. Rows of tables end in no full stop, and stay whole."""
    return re.sub(r"(?m)^.*\.$", lambda line: textwrap.fill(line[0], 100), printed)


def _run(interpreter: list[str], program: str, folder: Path) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [*interpreter, "-c", program],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
        timeout=600,
    ).stdout.rstrip()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        renewed = follow(PAGE.read_text("utf-8"), Path(scratch))
        PAGE.write_text(renewed, "utf-8")
        for name in PICTURE.findall(renewed):
            shutil.copy(Path(scratch, name), PAGE.parent / "images/tutorial")
