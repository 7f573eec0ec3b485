"""The Helm chart, against Kubernetes' schemas and the daemons' own settings. It needs no cluster."""

import json
import os
import re
import subprocess
import tomllib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from stockade.home import DEFAULT_HOME
from stockade_deploy.daemon import DAEMONS
from stockade_services.config import ConfigError, FleetSettings
from stockade_services.destinations import DestinationSettings
from stockade_services.home import Home
from tests.harness.programs import program

REPOSITORY = Path(__file__).parents[2]
CHART = REPOSITORY / "deploy/chart"
VERSION = "1.34"
CLASSES = {
    "auditd": "stockade_auditd.settings:Settings",
    "gateway": "stockade_gateway.wiring.settings:Settings",
    "hostd": "stockade_hostd.settings:HostdSettings",
    "netd": "stockade_netd.settings:Settings",
    "snapshotd": "stockade_snapshotd.settings:Settings",
}


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    """Runs it with the values that the manual gives."""
    binary = program("helm", "install conda-forge's kubernetes-helm, or put Helm on the PATH")
    values = tmp_path_factory.mktemp("chart") / "values.yaml"
    values.write_text(
        re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/kubernetes.md").read_text(), re.S)[1]
    )

    def run(verb, *options):
        release = ["stockade"] if verb == "template" else []
        command = [
            binary,
            verb,
            *release,
            CHART,
            f"--values={values}",
            f"--kube-version={VERSION}.0",
            *options,
        ]
        return subprocess.run(command, capture_output=True, text=True, env={"HOME": str(values.parent)})

    return run


def render(helm, *options):
    done = helm("template", *options)
    assert done.returncode == 0, done.stderr
    return {
        (each["kind"], each["metadata"]["name"].removeprefix("stockade-")): each
        for each in yaml.safe_load_all(done.stdout)
        if each
    }


@pytest.fixture(scope="module")
def resources(helm):
    return render(helm)


def pods(resources):
    workloads = ("Deployment", "DaemonSet")
    return {name: each["spec"]["template"] for (kind, name), each in resources.items() if kind in workloads}


def load(resources, name, directory, monkeypatch):
    """A daemon's settings, with each file that they name in a directory that its pod mounts."""
    for variable in [each for each in os.environ if each.startswith("STOCKADE_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("STOCKADE_GATEWAY_DATABASE_URL", "postgresql://db.test/stockade?sslmode=require")
    text = resources["ConfigMap", name]["data"]["stockade.toml"]
    mounted = {each["mountPath"] for each in pods(resources)[name]["spec"]["containers"][0]["volumeMounts"]}
    for path in map(Path, re.findall(r'"(/etc/stockade/.*?)"', text)):
        assert mounted & {str(path), str(path.parent)}
        (directory / path.name).touch()
        text = text.replace(f'"{path}"', f'"{directory / path.name}"')
    home = Home(directory)
    home.config_file.write_text(text)
    module, _, kind = CLASSES[name].partition(":")
    DestinationSettings.load(home)
    return getattr(import_module(module), kind).load(home), FleetSettings.load(home)


def test_it_lints_and_every_resource_fits_its_schema(helm, resources):
    done = helm("lint", "--strict")
    assert done.returncode == 0, done.stdout
    for resource in resources.values():
        kubernetes_validate.validate(resource, VERSION, strict=True)
    misspelt = json.loads(json.dumps(resources["DaemonSet", "hostd"]).replace("hostPID", "hostPid"))
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, VERSION, strict=True)


def test_the_daemons_accept_their_settings_and_listen_where_the_services_point(
    resources, tmp_path, monkeypatch
):
    loaded = {name: load(resources, name, tmp_path, monkeypatch) for name in DAEMONS}
    gateway, fleet = loaded["gateway"]
    assert gateway.fleet and not gateway.emulation_allowed
    assert loaded["hostd"][0].driver == "firecracker"
    assert not loaded["snapshotd"][0].runs_page_server
    ports = {
        name: {port["port"] for port in each["spec"]["ports"]}
        for (kind, name), each in resources.items()
        if kind == "Service"
    }
    assert ports == {
        "auditd": {fleet.auditd_port},
        "snapshotd": {fleet.snapshotd_port},
        "gateway": {gateway.port, gateway.grpc_port, gateway.databases.port},
    }
    assert {each.auditd for _, each in loaded.values()} == {"stockade-auditd.default.svc:8471"}


def test_a_setting_reaches_its_daemon_and_rolls_no_other(helm, resources, tmp_path, monkeypatch):
    settings = {
        "max_stored_mb": 50_000_000,
        "first_operator": 'Zoë "Z" O\'Neil\n#',
        "ingress": {"domain": "a.test"},
    }
    changed = render(helm, f"--set-json=settings.gateway={json.dumps(settings)}")
    gateway, _ = load(changed, "gateway", tmp_path, monkeypatch)
    assert (
        gateway.model_dump(include={"max_stored_mb": ..., "first_operator": ..., "ingress": {"domain"}})
        == settings
    )
    assert [name for name, pod in pods(changed).items() if pod != pods(resources)[name]] == ["gateway"]
    with pytest.raises(ConfigError, match="pool_sise"):
        load(render(helm, "--set=settings.netd.pool_sise=1"), "netd", tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("gateway.replica=3", "replica"),
        ("settings.snapshotd.objects=/srv/objects", "objects"),
        ("settings.gateway.fleet=false", "settings.gateway.fleet is set by the chart"),
        ("settings.gateway.keys.root_file=/tmp/key", "keys.root_file is set by the chart"),
        ("settings.snapshotd.s3.secret_access_key=x", "s3.secret_access_key is a secret"),
        ("hosts.nodes.host-2.node=node-a", "both host-1 and host-2"),
    ],
)
def test_values_that_would_do_harm_are_refused(helm, change, said):
    done = helm("template", f"--set={change}")
    assert done.returncode and said in done.stderr


def test_pods_run_programs_that_exist_with_no_more_rights_than_they_need(resources):
    privileged = set()
    for name, pod in pods(resources).items():
        containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        mounts = {mount["name"] for each in containers for mount in each["volumeMounts"]}
        assert mounts == {each["name"] for each in pod["spec"]["volumes"]}
        for container in containers:
            assert "command" in container or find_spec(container["args"][0])
            if container["securityContext"].get("privileged"):
                privileged.add(name)
            if probe := container.get("startupProbe"):
                assert probe["exec"]["command"][-1] == str(Home(DEFAULT_HOME).socket(name))
    assert privileged == {"hostd", "netd", "pageserver"}


def test_the_image_has_what_set_up_installs_and_the_chart_names_this_release():
    makefile = (REPOSITORY / "Makefile").read_text().replace("\\\n", " ")
    needed = re.search(r"^PACKAGES := (.*)", makefile, re.MULTILINE)[1].split()
    assert set(needed) <= set((REPOSITORY / "deploy/Containerfile").read_text().split())
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
