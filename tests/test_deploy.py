"""The files in deploy/ fit their schemas, and leave nothing open."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import ROOT

DEPLOY = ROOT / "deploy"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def test_compose():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)
    services = read("compose.yaml")["services"]
    ports = [port for each in services.values() for port in each.get("ports", ())]
    assert len(ports) == 3 and all(port.startswith("127.0.0.1:") for port in ports)
    settings = [item for each in services.values() for item in each["environment"].items()]
    secrets = [value for name, value in settings if re.search("KEY|TOKEN|PASSWORD", name)]
    assert secrets and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)
    assert {services[node]["environment"]["RAY_AUTH_MODE"] for node in ("head", "worker")} == {
        "token"
    }


def test_the_image_is_built_from_every_folder_of_the_package():
    kept = set(re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text()))
    assert {each.name for each in (ROOT / "src/manymaps").iterdir() if each.is_symlink()} < kept


def test_the_cluster_launcher():
    from ray.autoscaler._private.util import validate_config

    config = read("aws.yaml")
    validate_config(config)
    assert config["auth_mode"] == "token" and config["provider"]["use_internal_ips"]
    head, spot = (each["node_config"] for each in config["available_node_types"].values())
    assert head["SecurityGroupIds"] and spot["SecurityGroupIds"]
    assert "InstanceMarketOptions" in set(spot) - set(head)
    assert "0.0.0.0" not in str(config)


def test_the_rayjob():
    cluster = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    (workers,) = cluster["workerGroupSpecs"]
    assert cluster.get("enableInTreeAutoscaling") and workers["maxReplicas"] > workers["replicas"]
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert set(re.findall(r"/manymaps:([\d.]+)", str(cluster))) == {PROJECT["version"]}


@pytest.mark.skipif(
    "RAYJOB_CRD" not in os.environ, reason="set RAYJOB_CRD to KubeRay's ray.io_rayjobs.yaml"
)
def test_the_rayjob_fits_kuberays_definition():
    def closed(schema):
        """Kubernetes drops an unknown key in silence."""
        if not isinstance(schema, dict):
            return schema
        strict = {"additionalProperties": False} if schema.get("properties") else {}
        return strict | {key: closed(value) for key, value in schema.items()}

    versions = yaml.safe_load(Path(os.environ["RAYJOB_CRD"]).read_text())["spec"]["versions"]
    (schema,) = (each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == "v1")
    jsonschema.validate(read("rayjob.yaml"), closed(schema))
