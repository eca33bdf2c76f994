"""Lists the files that make up a data set. It imports nothing heavy, so hashing inputs is quick."""

from pathlib import Path

SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")


def files_of(path: Path) -> list[Path]:
    """Return the files of the data set at `path`, sorted.

    A shapefile is several files with one stem, and a geodatabase or any other folder is all the
    files in it. Anything else is the one file.
    """
    if path.is_dir():
        return sorted(each for each in path.rglob("*") if each.is_file())
    if path.suffix.lower() != ".shp":
        return [path]
    beside = (each for each in path.parent.iterdir() if each.stem == path.stem)
    return sorted(each for each in beside if each.suffix.lower() in SHAPEFILE_SUFFIXES)
