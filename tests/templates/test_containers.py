"""Containers inside a sandbox."""

import pytest

from tests.harness.images import require_image
from tests.harness.programs import eventually

DOCKERFILE = """
FROM scratch
COPY busybox /bin/sh
RUN echo served by a container >/index.html
"""
COMPOSE = """
services:
  web:
    build: .
    command: sh -c "httpd -f -h /"
    ports: ["8080:80"]
  client:
    build: .
    command: sh -c "until wget -qO- web; do sleep 1; done"
"""


def test_any_guest_has_bridges_veth_nftables_tun_and_fuse(sandbox):
    script = """
        ip link add b0 type bridge
        ip netns add inner
        ip link add v0 master b0 up type veth peer name v1 netns inner
        ip address add 172.30.0.1/24 dev b0 && ip link set b0 up
        ip -n inner address add 172.30.0.2/24 dev v1 && ip -n inner link set v1 up
        /.stockade/agent/busybox ping -c 1 -w 30 172.30.0.2 >/dev/null
        ip tuntap add t0 mode tun
        /.stockade/agent/busybox modprobe -a nft_masq nft_compat xt_conntrack br_netfilter overlay
    """
    sandbox.exec(["sh", "-ec", script], user="root").check()
    loaded = sandbox.exec(": <>/dev/fuse && : <>/dev/net/tun && cut -d ' ' -f 1 /proc/modules").check().stdout
    assert {"bridge", "veth", "nf_tables", "nf_nat", "tun", "fuse"} <= set(loaded.split())


def test_an_overlay_mounts_where_container_engines_keep_their_layers(sandbox):
    script = """
        for store in docker containerd containers; do
            cd /var/lib/$store && mkdir upper work merged
            mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay merged
            echo $store >merged/hostname && cat upper/hostname
        done
    """
    printed = sandbox.exec(["sh", "-ec", script], user="root").check().stdout
    assert printed.split() == ["docker", "containerd", "containers"]


def test_base_has_sshd_and_rsync_but_no_host_key_and_no_daemon(sandbox):
    script = "command -v sshd rsync; find /etc/ssh -name '*key*'; pgrep sshd"
    assert sandbox.exec(script).stdout.split() == ["/usr/sbin/sshd", "/usr/bin/rsync"]


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_containers_that_are_built_there_talk_to_each_other_and_obey_the_egress_policy(
    stack, new_sandbox, internet
):
    require_image("docker")
    allowed, denied = (internet.serve(f"docker.{domain}.test") for domain in ("good", "other"))
    sandbox = new_sandbox("docker", egress={"allow": [f"{allowed.name}:80"]}, ttl_seconds=1800)

    def run(command):
        return sandbox.exec(command, cwd="app", timeout=900)

    sandbox.files.write("app/Dockerfile", DOCKERFILE)
    sandbox.files.write("app/compose.yaml", COMPOSE)
    run("cp /.stockade/agent/busybox . && docker build --tag tool .").check()
    assert run("docker info --format {{.Driver}}").stdout == "overlay2\n"
    talk = run("docker compose up --detach web && docker compose run --rm -T client").check()
    assert talk.stdout.endswith("served by a container\n")
    assert run("curl -sf localhost:8080").stdout == "served by a container\n"

    fetches = "; ".join(
        f"wget -qO /dev/null {url}; echo $?" for url in (allowed.url, denied.url, f"http://{denied.address}")
    )
    assert run(["docker", "run", "--rm", "--memory=64m", "tool", "sh", "-c", fetches]).stdout.split() == [
        "0",
        "1",
        "1",
    ]
    assert (len(allowed.requests), denied.requests) == (1, [])

    def refused():
        events = stack.events(resource=sandbox.id, event="egress.denied")
        return {denied.name, denied.address} <= {each["details"]["destination"] for each in events}

    eventually(refused, "the records of both denials")
