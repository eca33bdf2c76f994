"""A private Ray fits the machine and the environment that it is started in."""

import json
import os
import subprocess
import sys

import pytest
from servers import in_namespace

# Prints the CPUs that Ray uses, and whether a worker has the driver's home and kernels.
PROBE = """
import json, os, ray
from manymaps.orchestration.executors.pool import Call
from manymaps.orchestration.executors.scheduler import drive
from manymaps.orchestration.executors.ray_pool import ray_pool

def folders():
    from manymaps.jit import kernel

    return os.path.expanduser("~"), os.path.dirname(kernel(json.dumps).stats.cache_path)

def task():
    found["same_folders"] = (yield Call(folders, ())) == folders()

with ray_pool(None, None, private=True) as pool:
    found = {"cpus": ray.cluster_resources()["CPU"]}
    drive(pool, [task()])
print(json.dumps(found))
"""


def probe(*prefix, **options):
    output = subprocess.check_output([*prefix, sys.executable, "-P", "-c", PROBE], **options)
    return json.loads(output)


def test_a_long_temporary_folder(tmp_path):
    (folder := tmp_path / ("long" * 25)).mkdir()
    environment = os.environ | {"TMPDIR": str(folder), "HOME": str(tmp_path)}
    for name in "XDG_CACHE_HOME", "NUMBA_CACHE_DIR":  # so that the kernels go under HOME
        environment.pop(name, None)
    assert probe(env=environment)["same_folders"]
    assert not list(folder.iterdir())


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs Linux and 2 CPUs")
def test_workers_are_counted_by_affinity():
    assert probe("taskset", "-c", str(min(os.sched_getaffinity(0))))["cpus"] == 1


@pytest.mark.long
def test_workers_are_counted_by_a_containers_quota():
    quota = "mount -t tmpfs none /sys/fs/cgroup && echo 50000 100000 > /sys/fs/cgroup/cpu.max"
    assert probe(*in_namespace("--mount", quota))["cpus"] == 1
