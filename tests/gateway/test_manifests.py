"""The Kubernetes manifests, as far as they can be checked with no cluster."""

import subprocess
import sys
from pathlib import Path

import yaml
from smg.launch_router import parse_router_args

from stoker.cli.settings import Settings

FOLDER = Path(__file__).parents[2] / "deploy" / "kubernetes"


def pod(file):
    return next(yaml.safe_load_all((FOLDER / file).read_text()))["spec"]["template"]


def test_they_fit_the_schemas():
    files = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
    command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", *files]
    result = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, check=True)
    assert result.stdout.count(" passed for ") == 8, result.stdout


def test_the_replicas_settings_are_real(monkeypatch):
    [container] = pod("replicas.yaml")["spec"]["containers"]
    for variable in container["env"]:
        if variable["name"].startswith("STOKER_"):
            assert variable["name"].removeprefix("STOKER_").lower() in Settings.model_fields
            monkeypatch.setenv(variable["name"], variable.get("value", "secret"))
    assert Settings.load().threads == int(container["resources"]["limits"]["cpu"])


def test_the_gateway_looks_for_the_replicas_where_they_are():
    chosen = parse_router_args(pod("gateway.yaml")["spec"]["containers"][0]["args"])
    replica = pod("replicas.yaml")
    [port] = replica["spec"]["containers"][0]["ports"]
    assert chosen.selector == replica["metadata"]["labels"]
    assert chosen.service_discovery_port == port["containerPort"]
