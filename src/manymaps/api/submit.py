"""`submit`, which runs a study as a Ray job and ships its input files to the cluster.

The job's command line is fixed. All that the user chose travels in a JSON file beside the inputs.
"""

import hashlib
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from manymaps.errors import InputError, RunError
from manymaps.orchestration.executors.ray_session import environment
from manymaps.orchestration.options import check_counts, check_tracking, runnable_study
from manymaps.orchestration.reconcile.states import input_files, input_hashes
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.study.reading import Study, StudySource, read_study, with_paths

log = logging.getLogger(__name__)
JOB_FILE, INPUTS = "job.json", "study-inputs"
COMMAND = "python -P -m manymaps run-submitted"
# Ray would leave out a folder called venv, and whatever a .gitignore names.
SHIP_ALL = {
    "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES": "",
    "RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1",
}
MOST_BYTES = 95 * 2**20  # a job server takes 100 MiB


def submit(
    study: StudySource,
    out: str | os.PathLike[str],
    address: str,
    *,
    workers: int | None = None,
    tracking: bool = True,
    tracking_uri: str | None = None,
    experiment: str | None = None,
    segment_steps: int | None = None,
    wait: bool = True,
) -> str:
    """Run a study as a job on a Ray cluster, and send its input files with it.

    The job finds S3 and MLflow by the cluster's environment. No credential is sent with it.

    Args:
        study: A TOML file, or a dictionary of the same shape.
        out: An `s3://` URI, or a folder that every node mounts at that path, for the results.
        address: The cluster's job server, such as `http://127.0.0.1:8265`.
        workers: How many workers draw chains. By default there is one for each chain.
        tracking: Whether to log each ensemble to MLflow.
        tracking_uri: MLflow's store. By default it is `MLFLOW_TRACKING_URI`, or else `mlflow.db` in
            OUT.
        experiment: MLflow's experiment. By default it is `MLFLOW_EXPERIMENT_NAME`, or else
            `manymaps`.
        segment_steps: The most steps in one segment, which is the work that fills one shard file.
        wait: Whether to show the job's log on stderr until it ends. Otherwise the call returns at
            once.

    Returns:
        The job's id.

    Raises:
        InputError: The study or the options are wrong, or the job server cannot be reached.
        RunError: The job failed. The same call goes on from what it stored.
    """
    check_counts(workers, segment_steps)
    check_tracking(tracking, tracking_uri, experiment)
    checked, folder = runnable_study(study), folder_at(out)
    if tracking_uri and not tracking_uri.startswith("sqlite:") and set(tracking_uri) & set("@?"):
        raise InputError(
            "a job's files are kept on the cluster, so its tracking URI cannot hold credentials.",
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD on the head node.",
        )
    options = {
        "workers": workers,
        "tracking_uri": tracking_uri,
        "segment_steps": segment_steps,
        "tracking": tracking,
        "experiment": experiment,
    }
    with tempfile.TemporaryDirectory() as bundle, _job_server(address) as client:
        job_file = _pack(checked, folder, Path(bundle)) | {"out": str(folder), "options": options}
        Path(bundle, JOB_FILE).write_text(json.dumps(job_file), encoding="utf-8")
        with environment(SHIP_ALL):
            job = client.submit_job(entrypoint=COMMAND, runtime_env={"working_dir": bundle})
        log.info("Submitted job %s. It goes on if this command is stopped.", job)
        info = _show_log_until_done(client, job) if wait else None
    if info and info.status != "SUCCEEDED":
        if info.driver_exit_code == 2:
            raise InputError(f"job {job} refused its input, as its log says.")
        raise RunError(f"job {job} ended as {info.status}. The same command will go on from there.")
    return job


@contextmanager
def _job_server(address: str) -> Iterator[Any]:
    if urlsplit(address).scheme not in ("http", "https"):
        raise InputError("the address must be a job server's, such as http://127.0.0.1:8265.")
    if "@" in address:  # which errors would quote
        raise InputError("the address cannot hold a password.", "Set RAY_AUTH_TOKEN instead.")
    if find_spec("aiohttp_cors") is None:
        raise InputError("`submit` needs Ray's job client.", "In a clone: pip install '.[cluster]'")
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for chatty in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    try:
        # Ray would prefer an address in its environment to the one that it is given.
        with environment({"RAY_API_SERVER_ADDRESS": address}):
            client = JobSubmissionClient(address)
        yield client
    except AuthenticationError as error:
        raise InputError(
            "the token is missing, or the job server refused it.",
            "Set RAY_AUTH_TOKEN to the cluster's.",
        ) from error
    except ConnectionError:
        raise InputError("there is no Ray job server at that address.") from None
    except RuntimeError as error:
        raise RunError(f"the job server refused: {error}") from error


def _show_log_until_done(client: Any, job: str) -> Any:
    shown, ended = 0, False
    while not ended:
        time.sleep(1)
        info = client.get_job_info(job)
        ended, text = info.status.is_terminal(), client.get_job_logs(job)
        print(text[shown:], end="", file=sys.stderr, flush=True)
        shown = max(shown, len(text))
    if info.status == "FAILED" and info.driver_exit_code is None:  # it never ran, or its node died
        log.error("%s", info.message)
    return info


def _pack(study: Study, out: Folder, bundle: Path) -> dict[str, Any]:
    """Copy the files that the study names into `bundle`, and return what the job must know.

    Files that are too large for the job server go by way of OUT on S3.
    """
    files: dict[str, Path] = {}
    hashes: dict[str, str] = {}
    for settings in study.states.values():
        hashes |= input_hashes(settings, study)
        files |= input_files(settings, study)
    job_file = {"name": study.name, "text": study.text}
    if sum(path.stat().st_size for path in files.values()) <= MOST_BYTES:
        for name, path in files.items():
            (target := bundle / INPUTS / _shipped_path(name)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(path, target)
        return job_file | {"fetch": {}}
    if out.is_local:
        raise InputError(
            f"the study's files are over the {MOST_BYTES >> 20} MiB that a job can carry.",
            "Put OUT on S3, and they will go by way of it.",
        )
    for name, path in files.items():
        if not (out / "inputs").has(hashes[name]):
            (out / "inputs").write(hashes[name], path.read_bytes())
    return job_file | {"fetch": {_shipped_path(name): hashes[name] for name in files}}


def _shipped_path(name: str) -> str:
    """Return a file's path in the bundle. One outside the study's folder goes in `elsewhere`."""
    path = Path(name)
    if not path.is_absolute() and ".." not in path.parts:
        return name
    return "/".join(
        ["elsewhere", *("_up" if p == ".." else p for p in path.parts if p != path.anchor)]
    )


def unpack(bundle: Path) -> tuple[Study, str, dict[str, Any]]:
    """Read a bundle on the cluster, and return its study, its OUT and the options for `run`."""
    job_file = json.loads((bundle / JOB_FILE).read_text(encoding="utf-8"))
    for name, sha256 in job_file["fetch"].items():
        data = (folder_at(job_file["out"]) / "inputs").read(sha256)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise RunError(f"{job_file['out']}/inputs/{sha256} has been altered. Delete it.")
        folder_at(bundle / INPUTS).write(name, data)
    if job_file["name"] == "study.json":  # it was given as a dictionary
        study = read_study(json.loads(job_file["text"]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, job_file["name"]).write_text(job_file["text"], encoding="utf-8")
            study = read_study(Path(folder, job_file["name"]))
    states = {name: with_paths(settings, _shipped_path) for name, settings in study.states.items()}
    return (
        replace(study, folder=bundle / INPUTS, states=states),
        job_file["out"],
        job_file["options"],
    )
