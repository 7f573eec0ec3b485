"""Containers inside a sandbox."""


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
