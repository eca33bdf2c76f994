"""Finds the one set of units in a file, a zip or a folder."""

import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from manymaps.errors import InputError, listing
from manymaps.geography.limits import MAX_UNZIPPED_BYTES

PARQUET = (".parquet", ".geoparquet")
UNIT_FILES = (".shp", ".gpkg", ".gdb", ".fgb", ".geojson", ".topojson", ".json", *PARQUET)


@dataclass(frozen=True)
class Layer:
    """One set of units that a file, a zip or a folder holds."""

    name: str  # what `layer` would say
    path: Path
    kind: Literal["polygons", "parquet", "graph", "neighbours"]
    content: Any = None  # the name that GDAL knows it by, or a graph's JSON


@contextmanager
def open_layer(path: Path, wanted: str | None) -> Iterator[Layer]:
    """Yield the layer called `wanted`, or else the only one. A zip is unpacked meanwhile."""
    if path.suffix.lower() == ".zip":
        with tempfile.TemporaryDirectory() as folder:
            _unzip(path, folder)
            yield _choose(_folder_layers(Path(folder)), wanted, path.name)
    elif path.is_dir() and path.suffix.lower() != ".gdb":
        yield _choose(_folder_layers(path), wanted, path.name)
    else:
        yield _choose(_layers(path, ""), wanted, path.name)


def _unzip(path: Path, folder: str) -> None:
    with zipfile.ZipFile(path) as archive:
        # zipfile stops at a member's declared size, so the declaration can be trusted.
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNZIPPED_BYTES:
            raise InputError(
                f"{path.name} unzips to {size / 1e9:,.1f} GB, and the limit is"
                f" {MAX_UNZIPPED_BYTES / 1e9:g} GB.",
                "Unzip it, and name the one file that holds the units.",
            )
        archive.extractall(folder)


def _folder_layers(folder: Path) -> list[Layer]:
    layers = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
        is_data = path.is_file() or path.suffix.lower() == ".gdb"
        if is_data and path.suffix.lower() in UNIT_FILES and not is_hidden:
            layers += _layers(path, name.as_posix())
    return layers


def _layers(path: Path, member: str) -> list[Layer]:
    """List the layers of one file. `member` is its path within a zip or folder, or empty."""
    import pyogrio

    name, suffix = member or path.name, path.suffix.lower()
    if suffix in PARQUET:
        return [Layer(name, path, "parquet")]
    if suffix == ".json":
        try:
            document = json.loads(path.read_bytes())
        except ValueError:  # as the last choice, it is an error only if there is no other
            return [Layer(name, path, "neighbours")]
        if not isinstance(document, dict):
            return []
        if "nodes" in document:
            return [Layer(name, path, "graph", document)]
        if all(isinstance(value, list) for value in document.values()):
            return [Layer(name, path, "neighbours")]
        if document.get("type") not in ("FeatureCollection", "Topology"):
            return []
    if "!" in str(path):  # which pyogrio takes for the end of an archive's name
        raise InputError(f'{name} cannot be read from a path with "!" in it.', "Rename it.")
    found = [
        layer
        for layer, shape in pyogrio.list_layers(path)
        if shape and not any(other in shape for other in ("Point", "Line"))
    ]
    if member and len(found) == 1:
        return [Layer(member, path, "polygons", found[0])]
    return [Layer(f"{member}/{each}" if member else each, path, "polygons", each) for each in found]


def _choose(layers: list[Layer], wanted: str | None, source: str) -> Layer:
    if not layers:
        raise InputError(
            f"{source} has no polygons, GerryChain graph or neighbour lists.",
            "Give one of those as `file`. A table of columns goes under `tables`.",
        )
    if wanted is None:
        # Dave's Redistricting puts neighbour lists beside the polygons that they came from.
        chosen = [layer for layer in layers if layer.kind != "neighbours"] or layers
    else:
        by_name = [layer for layer in layers if layer.name == wanted]
        by_part = [
            layer for layer in layers if wanted in (layer.path.name, layer.path.stem, layer.content)
        ]
        chosen = by_name or by_part
    if len(chosen) == 1:
        return chosen[0]
    names = [json.dumps(layer.name, ensure_ascii=False) for layer in chosen or layers]
    fault = "has several layers" if chosen else f'has no layer "{wanted}". It has'
    raise InputError(
        f"{source} {fault}: {listing(names, 30)}.",
        f"Pick one in the state's table, as layer = {names[0]}.",
    )
