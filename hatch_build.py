"""The build hook that gathers the package from src/manymaps and the top-level folders.

src/manymaps has a link to each top-level folder that holds an `__init__.py`. Git for Windows checks
a link out as a small text file, and an sdist has none, so the build does not follow them.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PackageFiles(BuildHookInterface):
    """Adds the package's files to a wheel or an sdist."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        package = root / "src/manymaps"
        folders = {path.parent.name: path.parent for path in root.glob("*/__init__.py")}
        if version == "editable":
            if unlinked := [name for name in folders if not (package / name).is_dir()]:
                raise RuntimeError(
                    f"src/manymaps/{unlinked[0]} is not a link, which an editable install needs. "
                    "Install without -e, or clone with `git clone -c core.symlinks=true`."
                )
            return
        own = {path.name: path for path in package.iterdir() if path.name != "__pycache__"}
        for name, path in (own | folders).items():
            target = (
                Path("manymaps", name) if self.target_name == "wheel" else path.relative_to(root)
            )
            build_data["force_include"][str(path)] = target.as_posix()
