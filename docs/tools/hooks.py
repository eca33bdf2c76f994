"""MkDocs hooks that write the reference, and bring into the site what lies outside docs/."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from reference import write_reference

ROOT = Path(__file__).parents[2]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()[^):#]+(?=[)#])")  # the path of a link within the repository


def on_pre_build(config: MkDocsConfig) -> None:
    """Write the reference afresh, so that the site never lags behind the code."""
    write_reference(ROOT / "docs/reference")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README, the changelog, and a page for each source file that the manual links to."""
    sources: set[str] = set()
    for page in files.documentation_pages():
        page.content_string = _relinked(f"docs/{page.src_uri}", sources)
    for path, name in TOP_PAGES.items():
        files.append(File.generated(config, name, content=_relinked(path, sources)))
    for path in sorted(sources):
        listing, unlisted = _listing(path), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _in_site(path), content=listing, inclusion=unlisted))
    return files


def _in_site(path: str) -> str:
    """Where a path of the repository is in the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return TOP_PAGES.get(path, f"source/{path}.md")


def _relinked(page: str, sources: set[str]) -> str:
    """A page's text, with its links as the site needs them. Linked source joins `sources`."""

    def relink(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page), link[0]))
        if _in_site(path).startswith("source/") and (ROOT / path).exists():
            sources.add(path)
        return posixpath.relpath(_in_site(path), posixpath.dirname(_in_site(page)) or ".")

    return LINK.sub(relink, (ROOT / page).read_text("utf-8"))


def _listing(path: str) -> str:
    """A page that shows a source file, or those of a folder."""
    source, parts = ROOT / path, [f"# `{path}`"]
    for file in sorted(source.glob("*.*")) if source.is_dir() else [source]:
        if file != source:
            parts.append(f"## `{file.name}`")
        parts.append(f"````{file.suffix[1:]}\n{file.read_text('utf-8')}````")
    return "\n\n".join(parts)
