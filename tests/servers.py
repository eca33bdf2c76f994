"""Real servers for the tests, on loopback. Each is a process group that the test itself ends."""

import http.client
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import boto3
import platformdirs
import psutil
import pytest
from helpers import COMMAND, fingerprint

VIEWS = ("assignments", "plans", "districts", "outcomes")
SECRET = "not-for-any-log-7f3a"
CLUSTER = """
import json, sys
from ray.cluster_utils import Cluster
head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": int(sys.argv[1])}
memory = {"object_store_memory": 100 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args=head | memory)
nodes = [cluster.add_node(num_cpus=1, **memory) for _ in range(2)]
print("\\nready", cluster.address, flush=True)
for line in sys.stdin:
    cluster.remove_node(nodes.pop(), allow_graceful=False)
    print("removed", flush=True)
"""


def fingerprints(results):
    return [fingerprint(results, view) for view in VIEWS]


def until(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def started(command, **options):
    command = list(map(str, command))
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def running(*arguments, **options):
    """The command, in the background."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return started([*COMMAND, *arguments], **pipes | options)


def committed(out):
    """Plans, straight from the ledgers of a folder."""
    ledgers = [json.loads(path.read_text()) for path in out.glob("ensembles/*/ledger.json")]
    return sum(chain[-1]["last_step"] for each in ledgers for chain in each["chains"] if chain)


def private_home(folder):
    """An environment with a new HOME and the same cache of compiled kernels."""
    folder.mkdir(exist_ok=True)
    cache = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("manymaps")
    return os.environ | {"HOME": str(folder), "NUMBA_CACHE_DIR": cache}


def in_namespace(kind, setup, *arguments):
    """A command prefix: new namespaces, in which the shell command `setup` runs first."""
    prefix = ["unshare", "--map-root-user", kind, "sh", "-c"]
    prefix += [f'{setup} && shift {len(arguments)} && exec "$@"', "sh", *map(str, arguments)]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip(f"this system does not allow unshare {kind}")
    return prefix


@contextmanager
def _server(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with started([sys.executable, "-P", "-m", *command], **quiet, **options) as process:
        until(lambda: listens(port) or process.poll() is not None, command[0])
        assert process.poll() is None
        yield f"http://127.0.0.1:{port}"


@contextmanager
def s3_server():
    """Gives a function that names a new OUT. Every AWS client started meanwhile uses the server."""
    port = free_port()
    command = ["moto.server", "--host", "127.0.0.1", "--port", port]
    with _server(command, port) as endpoint, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "ENDPOINT_URL": endpoint,
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": SECRET,
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        boto3.Session().client("s3").create_bucket(Bucket="maps")
        yield lambda: f"s3://maps/a study/{uuid.uuid4().hex}"


@contextmanager
def faulty_s3(fault):
    """Put a proxy before the S3 server. `fault(request)` may give "cut", or an error's code."""
    server = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found, status, headers = fault(self), 403, {}
            if found in (None, "cut"):
                with closing(http.client.HTTPConnection(server)) as connection:
                    connection.request(self.command, self.path, sent, dict(self.headers))
                    answer = connection.getresponse()
                    status, headers, body = answer.status, dict(answer.headers), answer.read()
            else:
                body = f"<Error><Code>{found}</Code></Error>".encode()
                if self.path.endswith("?delete"):  # as S3 refuses the keys of a batch
                    status, body = 200, b"<DeleteResult>" + body + b"</DeleteResult>"
            self.send_response_only(status)
            for header in (
                {"Content-Length": len(body)} | headers | {"Connection": "close"}
            ).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if found == "cut" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield
        finally:
            proxy.shutdown()


def mlflow_server(folder, port):
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return _server(command, port, cwd=folder, env=environment)


@contextmanager
def ray_cluster(folder):
    """A head with a job server and no CPU, and two nodes with one each."""
    port, token = free_port(), {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    environment = private_home(folder) | token | {"RAY_worker_niceness": "0"}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    # Without this file, a head asks cloud metadata addresses where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started([sys.executable, "-c", CLUSTER, port], env=environment, **pipes) as process:

        def remove_node():
            print(file=process.stdin, flush=True)
            assert "removed\n" in process.stdout

        address = next(line for line in process.stdout if line.startswith("ready")).split()[1]
        jobs = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(address=address, jobs=jobs, env=environment, remove_node=remove_node)
