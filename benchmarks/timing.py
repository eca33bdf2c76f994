"""What the benchmarks share: clocks, studies, and Markdown tables."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("MANYMAPS_SHARED", ROOT.parent / "shared")).resolve() / "data"
sys.path.insert(0, str(ROOT / "tests"))
from helpers import COMMAND, write_study  # noqa: E402

VOTES = {"E": {"dem": "dem", "rep": "rep"}}


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # of the largest process
    own_cpu: float = 0  # of the command's own process, which for a run is the driver
    own_megabytes: float = 0


def process_cost(command: Sequence[Any], **options: Any) -> Cost:
    """Of a command and all that it starts. Ray's workers are not waited for, so they are polled."""
    cpu: dict[int, float] = {}
    peak: dict[int, float] = {}
    began, listed = time.perf_counter(), 0.0
    with tempfile.TemporaryFile() as errors:
        root = psutil.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors, **options
        )
        ended = None
        while not ended:
            time.sleep(0.02)
            ended = os.waitid(os.P_PID, root.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if time.perf_counter() - listed > 0.5:  # listing takes time from what is being timed
                family, listed = [root, *root.children(recursive=True)], time.perf_counter()
            for each in family:
                with contextlib.suppress(psutil.Error):
                    cpu[each.pid] = sum(each.cpu_times()[:2])
                    peak[each.pid] = max(peak.get(each.pid, 0), each.memory_info().rss / 1e6)
        wall = time.perf_counter() - began
        if root.wait():
            errors.seek(0)
            raise RuntimeError(errors.read().decode())
    return Cost(wall, sum(cpu.values()), max(peak.values()), cpu[root.pid], peak[root.pid])


def command_cost(*arguments: Any, **options: Any) -> Cost:
    return process_cost([*COMMAND, *arguments], **options)


def call_cost(function: Callable[..., Any], *arguments: Any, **options: Any) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments, **options)
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, 0)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def study_of(state: dict[str, Any], **ensemble: Any) -> dict[str, Any]:
    ensemble = {"state": "S", "chains": 1, "seed": 1, **ensemble}
    return {"states": {"S": state}, "ensembles": {"e": ensemble}}


def bench_state(name: str, start: str) -> dict[str, Any]:
    file = str(DATA / f"bench/{name}.json")
    return {
        "file": file,
        "population": "pop",
        "county": "county",
        "elections": VOTES,
        "plans": {"p": start},
    }


def ohio_house() -> dict[str, Any]:
    """Ohio's House districts as units, with the enacted Senate as the plan "p"."""
    votes = dict(zip(VOTES["E"], ("G18USSDBRO", "G18USSRREN"), strict=True))
    file = str(DATA / "oh/OH_house_22.json")
    return {"file": file, "plans": {"p": "E_S_ID"}, "elections": {"E": votes}}


def run_cost(study: dict[str, Any], **options: Any) -> tuple[Cost, float]:
    """Of a whole `manymaps run` on Ray; and the bytes of assignments that it stored."""
    with scratch() as folder:
        path = write_study(study, folder / "study.toml")
        cost = command_cost("run", path, "--out", folder / "out", **options)
        return cost, sum(
            each.stat().st_size for each in folder.glob("out/ensembles/*/assignments/*/*")
        )


def with_steps(study: dict[str, Any], steps: int) -> dict[str, Any]:
    return study | {"ensembles": {"e": study["ensembles"]["e"] | {"steps": steps}}}


def table(title: str, *header: str) -> Callable[..., None]:
    """Print a Markdown table's head, and give a function that prints a row."""

    def row(*cells: Any) -> None:
        print("|", " | ".join(map(_cell, cells)), "|", flush=True)

    print(f"\n### {title}\n")
    row(*header)
    print("|" + "---|" * len(header))
    return row


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)
