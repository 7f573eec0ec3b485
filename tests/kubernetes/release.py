"""The chart, installed as docs/kubernetes.md says, on PostgreSQL and MinIO."""

import base64
import json
import os
import subprocess
from pathlib import Path

from stockade import Client
from stockade_deploy.authority import Authority
from tests.harness.internet import HOST_ADDRESS, NAMESERVER
from tests.harness.programs import eventually
from tests.kubernetes.cluster import NAMESPACE, NODE
from tests.kubernetes.images import REPOSITORY, STOCKADE

HOST = "host-1"


class Release:
    def __init__(self, cluster, internet, postgres, s3):
        self.cluster, self._internet, self._postgres, self._s3 = cluster, internet, postgres, s3
        self._directory = cluster.directory / "release"
        self._directory.mkdir(exist_ok=True)

    def install(self):
        kubectl = self.cluster.kubectl
        kubectl("create", "namespace", NAMESPACE)
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=privileged")
        kubectl("label", "node", NODE, "stockade/host=true")
        self._publish_servers()
        self._make_secrets()
        (self._directory / "values.json").write_text(json.dumps(self._values()))
        self.helm("install")
        # In place of the cluster's own name server.
        for service in self.cluster.get("services")["items"]:
            name = f"{service['metadata']['name']}.{NAMESPACE}.svc.cluster.local"
            self._internet.names[name] = service["spec"]["clusterIP"]

    def connect(self):
        self.cluster.wait_for_roll("deployment/stockade-gateway")
        keys = self.cluster.get("secret", "stockade-first-keys")["data"]
        url = f"https://{self.cluster.get('service', 'stockade-gateway')['spec']['clusterIP']}:8470"
        self.client, self.operator = (
            Client(url, base64.b64decode(keys[name]).decode(), ca_file=self._directory / "tls.crt")
            for name in ("api_key", "operator_key")
        )
        for daemon in ("hostd", "netd", "snapshotd"):
            self.cluster.wait_for_roll(f"daemonset/stockade-{daemon}")
        self.operator.hosts.add(HOST, HOST_ADDRESS)
        eventually(
            lambda: any(t.name == "base" and t.ready for t in self.client.templates.list()), "base", 300
        )

    def helm(self, verb, *options):
        values = f"--values={self._directory}/values.json"
        chart = REPOSITORY / "deploy/chart"
        self.cluster.run("helm", verb, "stockade", chart, f"--namespace={NAMESPACE}", values, *options)

    def pods(self, component):
        return self.cluster.get("pods", f"--selector=app.kubernetes.io/component={component}")["items"]

    def _publish_servers(self):
        """They listen on loopback and trust only it, so pods are given a way there."""
        Path("/proc/sys/net/ipv4/conf/all/route_localnet").write_text("1")
        ports = f"tcp dport {{ {self._postgres.port}, {self._s3.port} }}"
        inward = f"ip daddr {HOST_ADDRESS} {ports} dnat to 127.0.0.1"
        rules = f"""table ip servers {{
            chain pods {{ type nat hook prerouting priority -100; {inward}; }}
            chain node {{ type nat hook output priority -100; {inward}; }}
            chain source {{ type nat hook input priority 100; {ports} snat to 127.0.0.1; }}
        }}"""
        subprocess.run(["nft", rules], check=True)

    def _make_secrets(self):
        directory, run = self._directory, self.cluster.run
        authority = Authority.create(directory / "authority")
        for role, name in (("auditd", "auditd"), ("gateway", "gateway"), ("host", HOST)):
            authority.issue(role, name, directory / name)
        signing = directory / "gateway/image-signing.key"
        run("openssl", "genpkey", "-algorithm", "ed25519", "-out", signing)
        run("openssl", "pkey", "-in", signing, "-pubout", "-out", directory / HOST / "image-keys.pem")
        (directory / "gateway/root.key").write_text(
            json.dumps({"version": 1, "keys": [os.urandom(32).hex()]})
        )
        (directory / "auditd/seal.key").write_bytes(os.urandom(32))

        def secret(name, *options, kind="generic"):
            self.cluster.kubectl("create", "secret", kind, f"stockade-{name}", *options)

        for name in ("auditd", "gateway", HOST):
            secret(name, f"--from-file={directory / name}")
        database = f"postgresql://stockade@{HOST_ADDRESS}:{self._postgres.port}/postgres?sslmode=disable"
        for name, variables in {
            "gateway": {"DATABASE_URL": database},
            "auditd": {"DATABASE_URL": database, "ARCHIVE_S3__SECRET_ACCESS_KEY": self._s3.secret_key},
            "snapshotd": {"S3__SECRET_ACCESS_KEY": self._s3.secret_key},
        }.items():
            prefix = f"--from-literal=STOCKADE_{name.upper()}"
            secret(f"{name}-env", *(f"{prefix}_{key}={value}" for key, value in variables.items()))

        # The Service has no address yet, so the certificate names all that it may get.
        addresses = ",".join(f"IP:10.96.0.{last}" for last in range(2, 255))
        certificate, key = directory / "tls.crt", directory / "tls.key"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=gateway"]
        run(*request, "-addext", f"subjectAltName={addresses}", "-out", certificate, "-keyout", key)
        secret("gateway-tls", f"--cert={certificate}", f"--key={key}", kind="tls")

    def _values(self):
        s3, (repository, tag) = self._s3, STOCKADE.split(":")
        access = {
            "endpoint": f"http://{HOST_ADDRESS}:{s3.port}",
            "access_key_id": s3.access_key,
            "allow_plaintext": True,
        }
        small = {"replicas": 1, "resources": {"requests": {"cpu": "100m"}}}
        return {
            "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
            "authorities": {"sites.pem": self._internet.ca_file.read_text()},
            "gateway": small,
            "auditd": small,
            "hosts": {"nodes": {HOST: {"node": NODE, "filesSecret": f"stockade-{HOST}"}}},
            "settings": {
                "auditd": {"archive": f"s3://{s3.bucket()}/log", "archive_s3": access},
                "destinations": {"nameservers": [NAMESERVER], "ca_file": "/etc/stockade/ca/sites.pem"},
                "gateway": {"first_operator": "tester", "allow_emulation": True},
                "hostd": {
                    "prepared_machines": 0,  # The tests count VMMs.
                    "driver": "qemu-emulated",
                    "boot_timeout_seconds": 900,
                    "start_timeout_seconds": 300,
                },
                "snapshotd": {"objects": f"s3://{s3.bucket()}/objects", "s3": access},
            },
        }
