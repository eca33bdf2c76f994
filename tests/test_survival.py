"""Whatever dies, the same command gives the plans of an undisturbed run."""

import errno
import fcntl
import os
import random
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from helpers import COMMAND, cli, run, write_study
from servers import committed, fingerprints, in_namespace, running, started, until

import manymaps
from manymaps.orchestration.executors.pool import Call
from manymaps.orchestration.executors.ray_pool import ray_pool
from manymaps.orchestration.executors.scheduler import drive
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import has_writer, writer_lock

PLANS = 2 * 3000
_undisturbed = []
HOLD_WITHOUT_FLOCK = """
import errno, fcntl, socket, sys

def flock(*_):
    raise OSError(errno.ENOSYS, "no locks")

fcntl.flock, socket.gethostname = flock, lambda: sys.argv[2]
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import writer_lock

with writer_lock(folder_at(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture
def command(study, tmp_path):
    study["ensembles"]["e"]["steps"] = PLANS // 2
    if not _undisturbed:
        _undisturbed.extend(fingerprints(run(study, tmp_path / "undisturbed")))
    path = write_study(study, tmp_path / "study.toml")
    return ["run", path, "--out", tmp_path / "out", "--workers", 2, "--segment-steps", 40]


def assert_as_undisturbed(out):
    assert fingerprints(manymaps.open(out)) == _undisturbed
    report = manymaps.verify(out).iloc[0]
    assert (report["status"], report["plans"]) == ("complete", PLANS)
    assert len(list(out.glob("ensembles/*/assignments/*/*"))) == report["shards"]
    assert not list(out.rglob("*.partial"))


def is_alive(process, title=""):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE and title in "".join(process.cmdline()[:1])
    return False


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 20))]
)
def test_a_kill_at_a_random_moment(command, study, tmp_path, seed):
    """Even seeds kill the driver, and odd ones an actor. Some do so before the first commit."""
    out, chance = tmp_path / "out", random.Random(seed)
    moment = chance.uniform(-0.15, 0.8) * PLANS
    with running(*command) as driver:
        until(lambda: out.exists() and committed(out) >= moment, "the moment")
        family = psutil.Process(driver.pid).children
        if seed % 2:
            actors = until(
                lambda: [each for each in family(True) if is_alive(each, "ray::Worker")], "an actor"
            )
            chance.choice(actors).kill()
            assert committed(out) < PLANS
            assert driver.wait(300) == 0, driver.stderr.read()
        else:
            orphans = [each for each in family(True) if not is_alive(each, "Agent")]  # they linger
            driver.kill()
            driver.wait()
            assert committed(out) < PLANS
            until(lambda: not any(is_alive(each) for each in orphans), "Ray to end with its driver")
            if moment > 0:
                assert manymaps.status(out)["status"][0] == "interrupted"
            run(study, out)  # whose shards are cut elsewhere, so leftovers would show
    assert_as_undisturbed(out)


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)]
)
def test_a_run_can_be_watched_and_stopped(command, study, tmp_path, stop):
    out = tmp_path / "out"
    # A shell's background job would inherit an ignored SIGINT.
    with running(
        *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as driver:
        until(lambda: committed(out), "a commit")
        driver.send_signal(signal.SIGSTOP)  # so that it is still going, however slow this test is
        query = "SELECT count(*) = max(step) AND count(DISTINCT step) = max(step) FROM plans GROUP BY chain"
        assert manymaps.open(out).sql(query).iloc[:, 0].all()
        assert manymaps.status(out)["status"][0] == "running"
        with pytest.raises(manymaps.InputError, match="another run is writing"):
            run(study, out)
        driver.send_signal(signal.SIGCONT)
        os.killpg(driver.pid, stop) if stop == signal.SIGINT else driver.send_signal(stop)
        errors = driver.communicate(timeout=200)[1]
    assert (driver.returncode, "Traceback" in errors) == (1, False)
    assert "The same command will go on from here" in errors
    assert manymaps.open(out).sql("SELECT status FROM ensembles").iloc[0, 0] == "interrupted"
    assert 0 < committed(out) < PLANS
    run(study, out)
    assert_as_undisturbed(out)


@pytest.mark.parametrize("same_machine", [True, False])
def test_a_kill_on_a_disk_without_locks(tmp_path, monkeypatch, caplog, same_machine):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks")

    out = folder_at(tmp_path)
    with writer_lock(out):  # as if OUT was copied from a disk that has locks
        pass
    monkeypatch.setattr(fcntl, "flock", flock)
    assert not has_writer(out)
    host = socket.gethostname() if same_machine else "another-node"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started([sys.executable, "-P", "-c", HOLD_WITHOUT_FLOCK, out, host], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(manymaps.InputError, match="another run is writing"), writer_lock(out):
            pass
    if not same_machine:
        marker = tmp_path / ".writer"
        with pytest.raises(manymaps.InputError) as refusal, writer_lock(out):
            pass
        assert has_writer(out)
        assert str(marker) in str(refusal.value) and str(marker) in caplog.text
        marker.unlink()
    assert not has_writer(out)
    with writer_lock(out):
        assert has_writer(out)


def test_a_full_disk(command, tmp_path):
    disk, out = tmp_path / "disk", tmp_path / "out"
    disk.mkdir()
    small = in_namespace("--mount", 'mount -t tmpfs -o size=800k none "$1"', disk)
    first = [*COMMAND, "run", command[1], "--out", disk, "--in-process", "--segment-steps", "200"]
    keep = ["sh", "-c", '"$@"; code=$?; cp -r disk out; exit $code', "sh"]
    done = subprocess.run([*small, *keep, *first], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "No space left on device" in done.stderr
    assert 0 < committed(out) < PLANS
    assert manymaps.verify(out)["status"][0] != "complete"
    done = cli(*command[:4], "--in-process")
    assert 'Ensemble "e" has' in done.stdout
    assert "Rejected proposals: " in done.stdout
    assert_as_undisturbed(out)


@pytest.mark.long
def test_a_call_that_always_kills_its_worker_fails_alone(monkeypatch):
    monkeypatch.setattr("manymaps.orchestration.executors.ray_pool.DEATHS_PER_CALL", 2)
    outcomes = []

    def task(*call):
        try:
            outcomes.append((yield Call(*call)))
        except manymaps.RunError as error:
            outcomes.append(str(error)[:22])

    with ray_pool(1, None, private=True) as pool:
        drive(pool, [task(os._exit, (1,)), task(abs, (-3,))])
    assert outcomes == ["its workers keep dying", 3]
