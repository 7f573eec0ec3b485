"""A Kubernetes cluster of one node, in the sealed network. It sees no process and no cgroup but its own."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.harness.internet import HOST_ADDRESS, NAMESERVER, ip
from tests.harness.programs import PATIENCE, eventually, program, running
from tests.kubernetes.images import ARCHIVES, PAUSE

NODE, NAMESPACE = "node-1", "stockade"
PODS, SERVICES = "10.244.0.0/24", "10.96.0.0/24"
_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{{directory}}/cni" }}
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "ptp",
    "ipMasq": True,
    "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "clusterDNS": [NAMESERVER],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "protectKernelDefaults": True,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "maxOpenFiles": 4096,
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
# As on GKE, which admits the system's priority classes only where a quota names them.
_CRITICAL = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
_ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "ResourceQuota",
            "configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "ResourceQuotaConfiguration",
                "limitedResources": [{"resource": "pods", "matchScopes": [_CRITICAL]}],
            },
        }
    ],
}
_PROGRAMS = f"""\
containerd --config=containerd.toml
etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={HOST_ADDRESS} --cert-dir=api \
  --service-cluster-ip-range={SERVICES} --allow-privileged --authorization-mode=RBAC \
  --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key \
  --service-account-signing-key-file=accounts.key --admission-control-config-file=admission.json \
  --kubelet-preferred-address-types=InternalIP --token-auth-file=tokens
kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --root-ca-file=api/apiserver.crt \
  --secure-port=0
kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
kube-proxy --kubeconfig=kubeconfig --proxy-mode=nftables --hostname-override={NODE} --cluster-cidr={PODS} \
  --conntrack-max-per-core=0 --oom-score-adj=0
kubelet --kubeconfig=kubeconfig --config=kubelet.json --hostname-override={NODE} --node-ip={HOST_ADDRESS}
"""


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.pid = None
        """Of the node's first process."""
        self._environment = os.environ | {"KUBECONFIG": f"{directory}/kubeconfig", "HOME": str(directory)}

    def run(self, *command, check=True):
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        assert not (check and done.returncode), f"{command}: {done.stderr}\n{self.describe()}"
        return done.stdout

    def kubectl(self, *arguments, check=True):
        return self.run("kubectl", f"--namespace={NAMESPACE}", *arguments, check=check)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def wait_for_roll(self, workload):
        self.kubectl("rollout", "status", workload, f"--timeout={180 * PATIENCE:.0f}s")

    def on_node(self, *command, check=True):
        return self.run("nsenter", f"--target={self.pid}", "--all", *command, check=check)

    def describe(self):
        logs = sorted(self.directory.glob(f"var/log/pods/{NAMESPACE}_*/*/*.log"))
        ends = (f"{log.parent.name}: {log.read_text(errors='replace')[-1500:]}" for log in logs)
        return "\n".join([self.kubectl("get", "pods", check=False), *ends])

    def _configure(self):
        token, directory = secrets.token_hex(16), self.directory
        server = {
            "server": f"https://{HOST_ADDRESS}:6443",
            "certificate-authority": f"{directory}/api/apiserver.crt",
        }
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (directory / "cni").mkdir()
        for name, content in {
            "programs": _PROGRAMS,
            "containerd.toml": _CONTAINERD.replace("{directory}", str(directory)),
            "tokens": f"{token},admin,admin,system:masters\n",
            "kubeconfig": json.dumps(kubeconfig),
            "kubelet.json": json.dumps(_KUBELET),
            "admission.json": json.dumps(_ADMISSION),
            "cni/pods.conf": json.dumps(_NETWORK),
        }.items():
            (directory / name).write_text(content)
        self.run("openssl", "genrsa", "-out", directory / "accounts.key", "2048")

    def _wait_until_ready(self):
        eventually(lambda: "Server" in self.on_node("ctr", "version", check=False), "containerd")
        for archive in ARCHIVES.values():
            self.on_node("ctr", "--namespace=k8s.io", "images", "import", archive)
        eventually(lambda: " Ready " in self.kubectl("get", "nodes", check=False), "the node", 120)


@contextmanager
def _cgroups(name):
    """A group of that name in every hierarchy."""
    mounts = [each for each in psutil.disk_partitions(all=True) if each.fstype in ("cgroup", "cgroup2")]
    groups = [Path(mount.mountpoint, name) for mount in mounts]
    if not any(mount.fstype == "cgroup" for mount in mounts):
        pytest.fail("This node's cgroups are laid out for v1, and this machine has only v2.", pytrace=False)

    def removed():
        for group in groups:
            for directory, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    os.rmdir(directory)
        return not any(group.exists() for group in groups)

    try:
        for group in groups:
            group.mkdir()
            for file in ("cpuset.cpus", "cpuset.mems"):
                if (group / file).exists():
                    (group / file).write_text((group.parent / file).read_text())
        yield groups
    finally:
        eventually(removed, "the node's cgroups to empty")


@contextmanager
def running_cluster():
    """The `internet` fixture must be up: it gives the node its address and its name server."""
    for name in ("containerd", "catatonit", "etcd", "kubelet", "kubectl", "helm"):
        program(name, "run `make test-kubernetes`")
    directory = Path(tempfile.mkdtemp(prefix="stockade-node-", dir="/var/tmp"))
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, directory)
        cluster = Cluster(directory)
        cluster._configure()
        ip(f"route replace {SERVICES} dev internet0")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        groups = undo.enter_context(_cgroups(directory.name))
        join = "".join(f"echo 0 > {group}/cgroup.procs && " for group in groups)
        apart = ["unshare", "--mount", "--pid", "--cgroup", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        command = [
            "sh",
            "-c",
            join + 'exec "$@"',
            "sh",
            *apart,
            Path(__file__).with_name("node.sh"),
            directory,
        ]
        process = undo.enter_context(running(command, directory / "node.log", 9))
        eventually((directory / "kubelet.log").exists, f"the node, whose log is {directory}/node.log", 10)
        cluster.pid = psutil.Process(process.pid).children()[0].pid
        cluster._wait_until_ready()
        yield cluster
