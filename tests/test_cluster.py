"""OUT on a real S3 server, and a real Ray cluster with a job server."""

import json
import os
import subprocess
import sys
import time

import pytest
from helpers import COMMAND, cli, fingerprint, run, write_study
from servers import (
    SECRET,
    faulty_s3,
    fingerprints,
    free_port,
    in_namespace,
    ray_cluster,
    running,
    s3_server,
    until,
)

import manymaps
from manymaps import InputError, StoreError
from manymaps.store.backends import lease
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import has_writer, writer_lock

DELETES = "DELETE", "POST"


@pytest.fixture(scope="module")
def s3():
    with s3_server() as new_out:
        yield new_out


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with ray_cluster(tmp_path_factory.mktemp("head")) as found:
        yield found


def test_every_command_works_on_s3(s3, study, tmp_path, monkeypatch, caplog):
    out, elections = s3(), study["states"]["S"].pop("elections")
    run(study, out)
    study["states"]["S"]["elections"] = elections
    study["ensembles"]["e"]["steps"] = 500
    expected = fingerprints(run(study, tmp_path / "local"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.chdir(tmp_path)
    results = run(study, out)
    assert f"MLflow's store is {tmp_path}/mlflow.db" in caplog.text
    assert fingerprints(results) == expected
    assert manymaps.verify(out)["plans"][0] == manymaps.status(out)["plans"][0] == 1000
    assert len(results.compare("enacted")) and len(results.diagnose())
    assert results.report() == f"{out}/report.html"

    folder = folder_at(out)
    assert folder.names() == ["ensembles", "manifest.json", "report.html", "states"]
    stored = folder.sizes()
    assert len({name.split("/")[2] for name in stored if "/scores-" in name}) == 1
    everything = [*map(folder.read, stored), (tmp_path / "mlflow.db").read_bytes()]
    assert not any(SECRET.encode() in data for data in everything)

    shard = next(name for name in stored if "/assignments/" in name)
    folder.delete(shard)
    with pytest.raises(StoreError, match=f"{shard} is missing"):
        results.sql("SELECT count(*) FROM assignments")
    with pytest.raises(StoreError, match=f"{shard} is missing"):
        manymaps.verify(out)


def test_wrong_buckets_say_why_and_quote_no_key(s3):
    for out, message in [
        ("s3://no-such-bucket/x", "does not exist"),
        (f"s3://key:{SECRET}@maps/x", "no keys or options"),
        (f"s3://maps/x?secret={SECRET}", "no keys or options"),
        (f"gs://key:{SECRET}@maps/x", "must be a folder, or s3"),
        (s3(), "holds no results"),
    ]:
        with pytest.raises(InputError, match=message) as refusal:
            manymaps.open(out)
        assert SECRET not in str(refusal.value)


def test_a_cut_download_is_tried_again(s3):
    out, data = folder_at(s3()), os.urandom(10_000)
    out.write("file", data)
    cuts = ["cut", "cut"]
    with faulty_s3(lambda _: cuts.pop() if cuts else None):
        assert out.read("file") == data
    assert not cuts
    with faulty_s3(lambda _: "cut"), pytest.raises(StoreError, match=r"file .* cut short") as error:
        out.read("file")
    assert "credentials" not in str(error.value)


def test_a_denied_delete_is_reported(s3, caplog):
    out = folder_at(s3())
    out.write("folder/file", b"")
    with faulty_s3(lambda request: "AccessDenied" if request.command in DELETES else None):
        with pytest.raises(StoreError, match="s3:DeleteObject"):
            out.delete("folder")
        with writer_lock(out):
            pass
    assert "The lock was not released" in caplog.text


def test_a_server_that_refuses_checksum_headers_works(s3):
    def fault(request):
        return "InvalidArgument" if "checksum" in " ".join(request.headers).lower() else None

    out = folder_at(s3())
    with faulty_s3(fault), writer_lock(out):
        out.write("folder/file", b"data")
        assert out.read("folder/file") == b"data"
        out.delete("folder")
    assert out.names() == []


def test_a_lease_refuses_a_second_writer_and_fences_out_a_lapsed_one(s3, monkeypatch):
    out = folder_at(s3())
    with writer_lock(out):
        assert has_writer(out)
        with pytest.raises(InputError, match="another run is writing"), writer_lock(out):
            pass
    assert not has_writer(out)

    monkeypatch.setattr(lease.Lease, "keep_renewing", lambda *_: None)  # as if the machine slept
    monkeypatch.setattr(lease, "TRUST", 0.5)
    monkeypatch.setattr(lease, "EXPIRY", 1)
    with writer_lock(out):
        lease.Lease(out).acquire()
        time.sleep(lease.TRUST)
        with pytest.raises(StoreError, match="another run took over"):
            (out / "ensembles").write("ledger.json", b"")
    assert out.names() == [".lock"]


def plans_in(out):
    return folder_at(out).has("manifest.json") and manymaps.status(out)["plans"].sum()


@pytest.mark.long  # waits out a real lease
def test_a_driver_killed_on_s3(s3, study, tmp_path):
    study["ensembles"]["e"]["steps"] = 5000
    out, path = s3(), write_study(study, tmp_path / "study.toml")
    with running("run", path, "--out", out, "--segment-steps", 50) as driver:
        until(lambda: plans_in(out), "a commit")
        driver.kill()
    assert plans_in(out) < 10_000 and lease.EXPIRY + lease.RENEW_EVERY < 30
    assert fingerprints(run(study, out)) == fingerprints(run(study, tmp_path / "local"))
    manymaps.verify(out)


def test_submit_ships_the_inputs(s3, cluster, study, synthetic, tmp_path):
    (tmp_path / "study").mkdir()
    synthetic[["precinct", "enacted"]].to_csv(tmp_path / "it's $(a) plan.csv", index=False)
    study["states"]["S"]["plans"]["p"] = {"file": "../it's $(a) plan.csv"}
    (tmp_path / "study/venv").mkdir()  # a name that Ray would leave out
    synthetic[["precinct", "enacted"]].to_csv(tmp_path / "study/venv/q.csv", index=False)
    study["states"]["S"]["plans"]["q"] = {"file": "venv/q.csv"}
    out, path = s3(), write_study(study, tmp_path / "study/my study.toml")
    command = ["submit", path, "--out", out, "--address", cluster.jobs]
    done = cli(*command, env=cluster.env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("raysubmit_") and 'Ensemble "e" has' in done.stderr
    results, local = manymaps.open(out), run(path, tmp_path / "local")
    assert fingerprints(results) == fingerprints(local)
    assert fingerprint(results, "named_plans") == fingerprint(local, "named_plans")
    assert results.manifest.study == local.manifest.study
    # The nodes here share a disk, so see that the job read its own copies.
    assert {name.split("/")[0] for name in results.manifest.states["S"].inputs} == {
        "elsewhere",
        "venv",
    }

    done = cli(*command, env=cluster.env | {"RAY_AUTH_TOKEN": "0" * 64})
    assert (done.returncode, "job server refused it" in done.stderr) == (2, True), done.stderr
    done = cli(*command[:-1], cluster.jobs.replace("//", "//me:hunter2@"), env=cluster.env)
    assert (done.returncode, "hunter2" in done.stderr) == (2, False)


@pytest.mark.long
def test_large_inputs_go_by_way_of_s3_and_a_refusal_comes_back(s3, cluster, study, tmp_path):
    out, path = s3(), write_study(study, tmp_path / "study.toml")
    script = "import manymaps.cli as c, manymaps.api.submit as s; s.MOST_BYTES = 9; c.main()"
    command = [
        sys.executable,
        "-c",
        script,
        "submit",
        path,
        "--out",
        out,
        "--address",
        cluster.jobs,
    ]
    subprocess.run(command, env=cluster.env, check=True)
    assert len((folder_at(out) / "inputs").names()) == 1 and plans_in(out) == 600
    study["ensembles"]["e"]["seed"] = 2
    write_study(study, path)
    done = subprocess.run(command, env=cluster.env, capture_output=True, text=True)
    assert (done.returncode, "seed = 1, not 2" in done.stderr) == (2, True)


def test_wrong_addresses_are_refused(study, tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    with pytest.raises(InputError, match="cannot be joined"):
        manymaps.run(study, tmp_path, address=nowhere)
    command = ["submit", write_study(study, tmp_path / "s.toml"), "--out", tmp_path, "--address"]
    done = cli(*command, f"http://{nowhere}", env=os.environ | {"RAY_AUTH_TOKEN": "0" * 64})
    assert (done.returncode, "no Ray job server" in done.stderr) == (2, True)
    with pytest.raises(InputError, match="cannot hold credentials"):
        manymaps.submit(study, tmp_path, f"http://{nowhere}", tracking_uri=f"http://a:b@{nowhere}")


def test_a_node_that_does_not_share_out_is_caught_before_sampling(cluster, study, tmp_path):
    """The driver has a disk of its own at OUT's path."""
    (out := tmp_path / "out").mkdir()
    apart = in_namespace("--mount", 'mount -t tmpfs none "$1"', out)
    path = write_study(study, tmp_path / "study.toml")
    command = [*apart, *COMMAND, "run", path, "--out", out, "--address", cluster.address]
    done = subprocess.run(command, env=cluster.env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, f"does not share {out}" in done.stderr) == (2, True), done.stderr
    assert not list(out.iterdir())  # as the nodes see it


@pytest.mark.long  # waits for Ray to give the node up
def test_a_node_is_lost_while_writing_to_s3(s3, cluster, study, tmp_path):
    """Last, since the cluster stays a node short."""
    study["ensembles"]["e"]["steps"] = 3000
    out, path = s3(), write_study(study, tmp_path / "study.toml")
    command = ["run", path, "--out", out, "--address", cluster.address, "--segment-steps", 60]
    with running(*command, env=cluster.env) as driver:
        until(lambda: driver.poll() is not None or plans_in(out) > 1500, "both nodes to be at work")
        cluster.remove_node()
        errors = driver.communicate(timeout=300)[1]
    assert (driver.returncode, "A worker was lost" in errors) == (0, True), errors
    assert fingerprints(manymaps.open(out)) == fingerprints(run(study, tmp_path / "local"))
    assert json.loads(cli("verify", out, "--format", "json").stdout)[0]["plans"] == 6000
