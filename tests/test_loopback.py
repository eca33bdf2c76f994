"""Left to its defaults, manymaps calls no one and listens for no one beyond this machine."""

import ipaddress
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import COMMAND, write_study
from servers import in_namespace, private_home

READERS = """
import sys
from manymaps.cli import app
for command in ["status"], ["verify"], ["diagnose"], ["report"], ["compare", "--plan", "enacted"], [
    "query", "FROM assignments JOIN outcomes USING (chain, step) LIMIT 1"
]:
    app([command[0], "out", *command[1:]], standalone_mode=False)
app(["check", "study.toml"], standalone_mode=False)
"""
# Ray reads some settings on import, and remembers its token from one start to the next.
TWO_RUNS = """
import ray, manymaps
for out in "first", "second":
    manymaps.run("study.toml", out, workers=1)
"""
WRONG_TOKEN = """
import os, subprocess, sys, ray
from manymaps.orchestration.executors.ray_session import ray_session
with ray_session(None, 1):
    check = ["-m", "ray.scripts.scripts", "health-check", "--address", ray.get_runtime_context().gcs_address]
    for token, is_refused in (os.environ["RAY_AUTH_TOKEN"], False), ("0" * 64, True):
        done = subprocess.run([sys.executable, *check], env=os.environ | {"RAY_AUTH_TOKEN": token})
        assert bool(done.returncode) == is_refused
"""
UI = """
import time, urllib.request, manymaps
server = manymaps.ui("out", 5055)
for _ in range(1000):
    try:
        urllib.request.urlopen("http://127.0.0.1:5055/").read()
        break
    except OSError:
        time.sleep(0.2)
else:
    raise SystemExit("no UI")
server.terminate()
server.wait()
"""


def addresses(folder, *commands):
    """Each address in a system call of the commands or their children, with the call's name.

    They run without the settings that keep the other tests quiet, in a network with only loopback.
    """
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    hushing = ("RAY_", "MLFLOW_", "AWS_", "PYTEST_", "CI", "GITHUB_", "DO_NOT_TRACK")
    environment = private_home(folder / "home")
    environment = {
        name: value
        for name, value in environment.items()
        if not name.startswith(hushing) and not name.lower().endswith("_proxy")
    }
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-o", "trace", "-e", "signal=none"]
    trace += ["-e", "trace=connect,bind,listen,sendto,sendmsg,sendmmsg"]
    script = " && ".join(map(shlex.join, commands))
    isolated = [*in_namespace("--net", "ip link set lo up"), *trace, "sh", "-c", script]
    done = subprocess.run(isolated, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pattern = r'(\w+)\(.*port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    return set(re.findall(pattern, (folder / "trace").read_text()))


def beyond_loopback(found):
    """A name look-up counts, even if the resolver is on loopback."""

    def is_loopback(text):
        return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback

    return {(call, at) for call, port, at in found if port == "53" or not is_loopback(at)}


def test_a_local_run_and_the_readers_stay_on_loopback(study, tmp_path):
    write_study(study, tmp_path / "study.toml")
    run = [*COMMAND, "run", "study.toml", "--out", "out"]
    found = addresses(tmp_path, run, [sys.executable, "-c", READERS])
    assert {"bind", "connect"} <= {call for call, *_ in found}  # Ray's, so the trace sees children
    assert beyond_loopback(found) == set()
    assert (tmp_path / "out/mlflow.db").exists() and (tmp_path / "out/report.html").exists()
    assert not (tmp_path / "home/.ray").exists()


@pytest.mark.long
def test_a_program_that_imported_ray_itself_stays_on_loopback(study, tmp_path):
    write_study(study, tmp_path / "study.toml")
    found = addresses(tmp_path, [sys.executable, "-c", TWO_RUNS])
    assert {"bind", "connect"} <= {call for call, *_ in found}
    assert beyond_loopback(found) == set()


@pytest.mark.long
def test_the_ui_stays_on_loopback(study, tmp_path):
    write_study(study, tmp_path / "study.toml")
    run = [*COMMAND, "run", "study.toml", "--out", "out", "--in-process"]
    found = addresses(tmp_path, run, [sys.executable, "-c", UI])
    assert ("bind", "5055", "127.0.0.1") in found
    assert beyond_loopback(found) == set()


@pytest.mark.long
def test_a_private_ray_refuses_a_program_without_its_token(tmp_path):
    found = addresses(tmp_path, [sys.executable, "-c", WRONG_TOKEN])
    assert beyond_loopback(found) == set()


def test_the_trace_would_see_a_listener_on_every_address(tmp_path):
    listen = [sys.executable, "-S", "-c", "import socket; socket.create_server(('', 0))"]
    assert beyond_loopback(addresses(tmp_path, listen)) == {("bind", "0.0.0.0")}
