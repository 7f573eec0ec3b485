"""The manifests in deploy/kubernetes, against Kubernetes' schemas and the daemons' own settings."""

import os
import re
from importlib import import_module
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from stockade_deploy.daemon import DAEMONS
from stockade_gateway.wiring.settings import Settings as GatewaySettings
from stockade_services.config import ServiceSettings
from stockade_services.home import Home

REPOSITORY = Path(__file__).parents[2]
DIRECTORY = REPOSITORY / "deploy/kubernetes"
VERSION = "1.34"


def resources(*kinds):
    names = yaml.safe_load((DIRECTORY / "kustomization.yaml").read_text())["resources"]
    every = [each for name in names for each in yaml.safe_load_all((DIRECTORY / name).read_text())]
    return [each for each in every if not kinds or each["kind"] in kinds]


def pods():
    return {
        each["metadata"]["name"]: each["spec"]["template"]["spec"]
        for each in resources("Deployment", "DaemonSet")
    }


def test_every_resource_fits_its_schema_and_a_misspelt_field_does_not():
    for resource in resources():
        kubernetes_validate.validate(resource, VERSION, strict=True)
    broken = resources("DaemonSet")[0]
    broken["spec"]["template"]["spec"]["hostPid"] = True
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(broken, VERSION, strict=True)


def test_each_daemon_has_a_pod_whose_volumes_exist_and_only_host_daemons_are_privileged():
    assert pods().keys() == set(DAEMONS)
    for name, pod in pods().items():
        (container,) = pod["containers"]
        assert container["args"] == [f"stockade_{name}"]
        assert {mount["name"] for mount in container["volumeMounts"]} == {
            each["name"] for each in pod["volumes"]
        }
        assert container["securityContext"].get("privileged", False) == (name not in ("auditd", "gateway"))


def test_the_daemons_accept_the_configuration_and_listen_where_the_services_point(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("STOCKADE_")]:
        monkeypatch.delenv(name)
    text = resources("ConfigMap")[0]["data"]["stockade.toml"]
    mounted = {
        mount["mountPath"] for pod in pods().values() for mount in pod["containers"][0]["volumeMounts"]
    }
    for path in map(Path, re.findall(r'"(/etc/stockade/.*?)"', text)):
        assert str(path.parent) in mounted
        (tmp_path / path.name).touch()
        text = text.replace(str(path), str(tmp_path / path.name))
    home = Home(tmp_path)
    home.config_file.write_text(text)

    for module in (*(f"stockade_{name}.settings" for name in DAEMONS), "stockade_services.fleet"):
        import_module(module)
    loaded = {
        kind.service: kind.load(home)
        for kind in ServiceSettings.__subclasses__()
        if kind.__module__.startswith("stockade_") and kind.service != "gateway"
    }
    gateway = GatewaySettings.load(home)
    assert loaded["hostd"].driver == "firecracker"
    ports = {
        each["metadata"]["name"]: {port["port"] for port in each["spec"]["ports"]}
        for each in resources("Service")
    }
    assert ports == {"auditd": {loaded["fleet"].auditd_port}, "gateway": {gateway.port, gateway.grpc_port}}


def test_the_image_has_the_packages_that_set_up_installs():
    makefile = (REPOSITORY / "Makefile").read_text().replace("\\\n", " ")
    needed = re.search(r"^PACKAGES := (.*)", makefile, re.MULTILINE)[1].split()
    assert set(needed) <= set((DIRECTORY / "Containerfile").read_text().split())
