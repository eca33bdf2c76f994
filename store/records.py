"""The records in OUT: the manifest, which says what it holds, and each ensemble's ledger.

A ledger lists an ensemble's shards, which are the files of its plans.
"""

import platform
import uuid
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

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
    """The manifest's entry for a named plan."""

    folder: str
    districts: int
    faults: list[str] = []  # why it is not contiguous


class StateRecord(BaseModel):
    """The manifest's entry for a state: how it was read, and where it is stored."""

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


class ChainOrigin(BaseModel):
    """Where an ensemble that `Chain.store` wrote came from. No run can continue such a one."""

    ensemble: str  # the study's, whose settings it has
    table: str  # of that ensemble, which keyed its random streams
    predicate: str | None = None  # the name of the Python function that could refuse proposals
    source: str | None = None  # of that function, if Python could find it


class Round(BaseModel):
    """A part of all the chains that was measured, in an ensemble that runs until converged."""

    stored: bool  # or else it is a pilot round, which is a part of the burn-in
    burn_in: int  # steps before it; for a stored round, the setting, which may count moves
    thin: int
    steps: int  # measured in each chain
    stream: int  # the number of stored rounds that had been replaced before it
    chains: int
    scores: str  # the folder of the ensemble's scores, which stands for the scores measured
    rhat: float  # the largest of any score
    ess: int  # the smallest effective sample size of any score, bulk or tail
    slowest: str | None  # the score that has it; None if no score varies
    agrees: bool  # whether every score is within the limits of convergence
    # Of a pilot round alone:
    moves: list[int] = []  # of each chain, by its end
    effort: int = 0  # of all chains, in the units of `sampler/core/budget.py`
    cpu_seconds: float = 0

    @property
    def length(self) -> int:
        """The steps that each chain took in it."""
        return self.steps * self.thin


def has_converged(rounds: list[Round]) -> bool:
    """Tell whether stored plans were ever found to converge, so that they must not be replaced."""
    return any(each.stored and each.agrees and each.slowest and each.chains > 1 for each in rounds)


class EnsembleRecord(BaseModel):
    """The manifest's entry for an ensemble: how it is drawn, and where it is stored."""

    name: str
    table: str
    folder: str
    settings: RecordedSettings
    stream_version: int
    versions: dict[str, str]  # of the libraries that began it
    # Digests of the inputs that its plans depend on. Format 1 has `dependencies` in their place.
    fingerprints: dict[str, str | None] | None = None
    dependencies: dict[str, str] = {}
    from_chain: ChainOrigin | None = None
    rounds: list[Round] = []  # that chose its burn-in, thinning and steps, if the study did not

    @property
    def predicate(self) -> str | None:
        """The name of the Python function that shaped its plans, if one did."""
        return self.from_chain.predicate if self.from_chain else None


class SearchRecord(EnsembleRecord):
    """The manifest's entry for a finished search. Its best plan is a named plan of its state."""

    best: float
    progress: list[list[tuple[int, float]]]  # by chain: steps taken, and the best score by then


class Manifest(BaseModel):
    """The contents of `manifest.json`: the study, and every state, ensemble and search in OUT."""

    format: int
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    versions: dict[str, str] = {}  # of the libraries in the latest run
    study: dict[str, str] = {}  # the latest run's study file: its name and text
    earlier_studies: list[dict[str, str]] = []  # kept while OUT has plans that it does not name
    states: dict[str, StateRecord] = {}
    ensembles: list[EnsembleRecord] = []
    searches: list[SearchRecord] = []

    def ensemble(self, name: str) -> EnsembleRecord:
        """Return the record of the ensemble with this name, or raise an `InputError`."""
        by_name = {record.name: record for record in self.ensembles}
        if name not in by_name:
            raise InputError(f'there is no ensemble "{name}".', suggestion(name, by_name))
        return by_name[name]


class Shard(BaseModel):
    """A ledger's entry for one shard: the file that holds a segment of one chain."""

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
    # Of a tempered chain so far: `offers` and `swaps` by pair of rungs, and `round_trips`.
    ladder: dict[str, list[int]] | None = None

    @property
    def file(self) -> str:
        """The shard's path, within the folder of assignments or of any table of scores."""
        return shard_file(self.chain, self.first_step, self.last_step)


class Assessment(BaseModel):
    """An ensemble's verdict on convergence, with its metrics, from when its chains last ended."""

    stamp: str  # of all that it depends on
    converged: bool | None  # None for an ensemble around a plan
    verdict: str
    metrics: dict[str, float]
    figures: list[str]  # files in the ensemble's folder
    rule: int = 1  # the version of the convergence rule that gave the verdict


class Derivation(BaseModel):
    """What it takes to derive an ensemble's scores from the sums that its shards hold."""

    formulas: str  # a digest of those that were in force when the sums were stored
    divisors: dict[str, float]  # that turn stored integers into values, by column
    votes: dict[str, list[str]]  # by election: its first party's tally, and its second's


class Ledger(BaseModel):
    """The contents of an ensemble's `ledger.json`: its status, and its committed shards.

    A shard is part of an ensemble once it is listed here, and not before.
    """

    status: Literal["running", "complete", "interrupted", "failed"] = "running"
    error: str | None = None
    scores: str  # the folder of the scores, named after all that they depend on
    columns: dict[str, dict[str, str]]  # of each view of scores, with their Arrow types
    elections: list[str]
    derivation: Derivation | None = None  # format 1 has none, as it stored every score
    chains: list[list[Shard]] = []
    rebuilt: bool = False  # from its shards, which do not hold the rejections or the CPU time
    assessment: Assessment | None = None

    def scoring(self) -> dict[str, Any]:
        """Return the fields that describe the scores, which change together."""
        return {key: getattr(self, key) for key in ("scores", "columns", "elections", "derivation")}

    def score_tables(self) -> list[str]:
        """List the tables in the folder of the scores."""
        return ["districts", "plans"] if self.derivation else list(self.columns)

    def shards(self) -> Iterator[Shard]:
        """Yield every shard, chain by chain and in order of steps."""
        for chain in self.chains:
            yield from chain

    def rejections(self) -> dict[str, int]:
        """Count the refused proposals by reason. A rebuilt ledger does not know, and gives none."""
        counts = (Counter(shard.rejections) for shard in self.shards() if not self.rebuilt)
        return dict(sum(counts, Counter()))

    def ladders(self) -> dict[int, dict[str, list[int]]]:
        """Return the latest counts of each tempered chain's ladder, by chain."""
        return {shard.chain: shard.ladder for shard in self.shards() if shard.ladder}

    def swap_rates(self) -> list[float]:
        """Return the share of offers that each pair of rungs took, over all tempered chains."""
        offers, swaps = (
            [
                sum(pair)
                for pair in zip(*(each[name] for each in self.ladders().values()), strict=True)
            ]
            for name in ("offers", "swaps")
        )
        return [made / max(offered, 1) for made, offered in zip(swaps, offers, strict=True)]

    def round_trips(self) -> int:
        """Count the times that a plan went from the bottom of a ladder to its top, and back."""
        return sum(each["round_trips"][0] for each in self.ladders().values())

    def cpu_seconds(self) -> float | None:
        """Return the CPU time that the shards took, or None if the ledger was rebuilt."""
        return None if self.rebuilt else sum(shard.cpu_seconds for shard in self.shards())

    def used_chains(self) -> int:
        """Return how many chains it takes to hold every shard."""
        return max((shard.chain + 1 for shard in self.shards()), default=0)

    def steps(self) -> list[int]:
        """Return how many steps each chain has stored."""
        return [chain[-1].last_step if chain else 0 for chain in self.chains]


def plan_files(shard: Shard) -> list[str]:
    """List a shard's files that only sampling can make, by their paths in the ensemble's folder."""
    folders = ["assignments", "saved"] if shard.saved else ["assignments"]
    return [f"{folder}/{shard.file}" for folder in folders]


def score_files(ledger: Ledger, shard: Shard) -> list[str]:
    """List a shard's tables of scores, by their paths in the ensemble's folder."""
    return [f"{ledger.scores}/{table}/{shard.file}" for table in ledger.score_tables()]


def shard_file(chain: int, first_step: int, last_step: int) -> str:
    """Return the path of the shard that holds these steps of a chain."""
    return f"chain={chain}/{first_step:010}-{last_step:010}.parquet"


@cache
def library_versions() -> dict[str, str]:
    """Return the installed versions of Python and of the libraries that results depend on."""
    return {"python": platform.python_version()} | {
        name: version(name) for name in LIBRARIES.split()
    }


class _Format(BaseModel):
    format: int


def read_manifest(out: Folder) -> Manifest | None:
    """Read OUT's manifest. Return None if it has none."""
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
    """Read an ensemble's ledger. Raise a `StoreError` if it is missing or damaged."""
    try:
        return Ledger.model_validate_json((out / ensemble.folder).read(LEDGER))
    except ValidationError as error:
        raise StoreError(
            f"{out}/{ensemble.folder}/{LEDGER} is damaged. Move it out of OUT, and run the study."
        ) from error


def write_manifest(out: Folder, manifest: Manifest) -> None:
    """Replace OUT's manifest, all at once."""
    out.write(MANIFEST, manifest.model_dump_json(indent=2).encode())


def write_ledger(out: Folder, ensemble: EnsembleRecord, ledger: Ledger) -> None:
    """Replace an ensemble's ledger, all at once. This commits the shards that it lists."""
    (out / ensemble.folder).write(LEDGER, ledger.model_dump_json().encode())
