"""The manifest, which says what OUT holds, and each ensemble's ledger of committed shards."""

import platform
import uuid
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from manymaps.errors import InputError, StoreError, suggestion
from manymaps.geography.settings import StateSettings
from manymaps.sampler.settings import RecordedSettings
from manymaps.store.backends.folder import Folder

FORMAT = 2
MANIFEST, LEDGER = "manifest.json", "ledger.json"
LIBRARIES = "manymaps numpy numba duckdb pyarrow geopandas shapely pyproj ray mlflow"
IMPORTED = "imported"  # in place of a method, for plans that another tool drew


class PlanRecord(BaseModel):
    folder: str
    districts: int
    faults: list[str] = []  # why it is not contiguous


class StateRecord(BaseModel):
    folder: str
    settings: StateSettings
    inputs: dict[str, str]  # each file's SHA-256
    units: int
    edges: int
    graph: str | None = None  # a digest of the units' order and the edges; format 1 has none
    projection: str | None
    repairs: list[str]
    plans: dict[str, PlanRecord]
    scores: list[str] = []  # a ledger's `scores`, if they rest on what its named plans' do


class EnsembleRecord(BaseModel):
    name: str
    table: str
    folder: str
    settings: RecordedSettings
    stream_version: int
    versions: dict[str, str]  # of the libraries that began it
    # Digests of the inputs that its plans depend on. Format 1 has `dependencies` in their place.
    fingerprints: dict[str, str | None] | None = None
    dependencies: dict[str, str] = {}


class SearchRecord(EnsembleRecord):
    """A finished search. Its best plan is a named plan of its state."""

    best: float
    progress: list[list[tuple[int, float]]]  # by chain: steps taken, and the best score by then


class Manifest(BaseModel):
    format: int
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    versions: dict[str, str] = {}  # of the libraries in the latest run
    study: dict[str, str] = {}  # the latest run's study file: its name and text
    earlier_studies: list[dict[str, str]] = []  # kept while OUT has plans that it does not name
    states: dict[str, StateRecord] = {}
    ensembles: list[EnsembleRecord] = []
    searches: list[SearchRecord] = []

    def ensemble(self, name: str) -> EnsembleRecord:
        by_name = {record.name: record for record in self.ensembles}
        if name not in by_name:
            raise InputError(f'there is no ensemble "{name}".', suggestion(name, by_name))
        return by_name[name]


class Shard(BaseModel):
    """One stretch of one chain."""

    chain: int
    first_step: int
    last_step: int
    sha256: str  # of its assignments
    bytes: int
    saved: str | None = None  # the SHA-256 of the method's saved state, if it has any
    moves: int  # of the chain so far, burn-in included
    trees: int
    rejections: dict[str, int]  # of proposals, by reason
    cpu_seconds: float

    @property
    def file(self) -> str:
        return shard_file(self.chain, self.first_step, self.last_step)


class Assessment(BaseModel):
    """What an ensemble showed when its chains last ended."""

    stamp: str  # of all that it depends on
    converged: bool
    verdict: str
    metrics: dict[str, float]
    figures: list[str]  # files in the ensemble's folder
    rule: int = 1  # the version of the convergence rule that gave the verdict


class Ledger(BaseModel):
    """A shard is part of an ensemble once it is listed here, and not before."""

    status: Literal["running", "complete", "interrupted", "failed"] = "running"
    error: str | None = None
    scores: str  # the folder of the scores, named after all that they depend on
    columns: dict[str, dict[str, str]]  # of each table there, with their Arrow types
    elections: list[str]
    chains: list[list[Shard]] = []
    rebuilt: bool = False  # from its shards, which do not hold the rejections or the CPU time
    assessment: Assessment | None = None

    def shards(self) -> Iterator[Shard]:
        for chain in self.chains:
            yield from chain

    def rejections(self) -> dict[str, int]:
        """Proposals turned down, by reason. A rebuilt ledger gives none, since some are unknown."""
        counts = (Counter(shard.rejections) for shard in self.shards() if not self.rebuilt)
        return dict(sum(counts, Counter()))

    def cpu_seconds(self) -> float | None:
        return None if self.rebuilt else sum(shard.cpu_seconds for shard in self.shards())

    def used_chains(self) -> int:
        """How many chains it takes to hold every shard."""
        return max((shard.chain + 1 for shard in self.shards()), default=0)

    def steps(self) -> list[int]:
        return [chain[-1].last_step if chain else 0 for chain in self.chains]


def plan_files(shard: Shard) -> list[str]:
    """A shard's files that only sampling can make, by their paths in the ensemble's folder."""
    folders = ["assignments", "saved"] if shard.saved else ["assignments"]
    return [f"{folder}/{shard.file}" for folder in folders]


def score_files(ledger: Ledger, shard: Shard) -> list[str]:
    """A shard's tables of scores, by their paths in the ensemble's folder."""
    return [f"{ledger.scores}/{table}/{shard.file}" for table in ledger.columns]


def shard_file(chain: int, first_step: int, last_step: int) -> str:
    return f"chain={chain}/{first_step:010}-{last_step:010}.parquet"


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in LIBRARIES.split()
    }


class _Format(BaseModel):
    format: int


def read_manifest(out: Folder) -> Manifest | None:
    if not out.has(MANIFEST):
        return None
    text = out.read(MANIFEST)
    try:
        if (found := _Format.model_validate_json(text).format) > FORMAT:
            raise InputError(
                f"{out} is in format {found}, and this release reads up to {FORMAT}.",
                "Upgrade manymaps.",
            )
        return Manifest.model_validate_json(text)
    except ValidationError as error:
        raise InputError(
            f"{out}/{MANIFEST} is damaged, or is not a manifest of manymaps.", "Use another OUT."
        ) from error


def read_ledger(out: Folder, ensemble: EnsembleRecord) -> Ledger:
    try:
        return Ledger.model_validate_json((out / ensemble.folder).read(LEDGER))
    except ValidationError as error:
        raise StoreError(
            f"{out}/{ensemble.folder}/{LEDGER} is damaged. Move it out of OUT, and run the study."
        ) from error


def write_manifest(out: Folder, manifest: Manifest) -> None:
    out.write(MANIFEST, manifest.model_dump_json(indent=2).encode())


def write_ledger(out: Folder, ensemble: EnsembleRecord, ledger: Ledger) -> None:
    (out / ensemble.folder).write(LEDGER, ledger.model_dump_json().encode())


def refuse_stale_scores(state: StateRecord, name: str, ledger: Ledger) -> None:
    """Named plans get a changed input's scores at once, and an ensemble once it is rescored."""
    if state.scores and ledger.scores not in state.scores:
        raise StoreError(
            f'ensemble "{name}" still has the scores of earlier inputs, so it cannot be set beside'
            " a plan. Run the study again, or wait for the run that is rescoring it."
        )
