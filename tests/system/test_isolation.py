import json
import os
import socket
import subprocess
from pathlib import Path

from tests.harness import leaks

LISTEN = "import socket, time; server = socket.create_server(('', 8123)); print(); time.sleep(600)"
PROBE = """
import json, socket, sys
def reaches(host, port):
    try:
        socket.create_connection((host, port), timeout=5).close()
        return True
    except OSError:
        return False
print(json.dumps([[host, port] for host, port in json.loads(sys.argv[1]) if reaches(host, port)]))
"""


def reachable(sandbox, targets):
    return json.loads(sandbox.exec(["python", "-c", PROBE, json.dumps(targets)]).check().stdout)


def addresses(sandbox):
    """Every address in the namespace around a guest."""
    (pid, *_) = leaks.vmm_pids(sandbox.id)
    command = ["nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-j", "-4", "address"]
    links = json.loads(subprocess.check_output(command))
    return [entry["local"] for link in links if link["ifname"] != "lo" for entry in link["addr_info"]]


def test_the_guest_has_its_own_kernel_and_the_record_names_it(stack, shared_sandbox):
    release, boot_id = shared_sandbox.exec("uname -r; cat /proc/sys/kernel/random/boot_id").stdout.split()
    assert boot_id != Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert shared_sandbox.exec("grep -c stockade /proc/cmdline").stdout == "1\n"
    assert "stockade.address" not in Path("/proc/cmdline").read_text()
    created = stack.wait_for_event("sandbox.created", resource=shared_sandbox.id)
    assert created["isolation"]["guest_kernel"] == release


def test_the_vmm_is_unprivileged_filtered_and_in_its_own_namespace(shared_sandbox, sandbox):
    uids = []
    for each in (shared_sandbox, sandbox):
        (pid, *_) = leaks.vmm_pids(each.id)
        status = dict(
            line.split(":\t", 1)
            for line in Path(f"/proc/{pid}/status").read_text().splitlines()
            if "\t" in line
        )
        assert (status["Seccomp"], int(status["CapEff"], 16)) == ("2", 0)
        uids += set(status["Uid"].split())
    assert len({"0", *uids}) == 3
    spaces = {leaks.network_namespace(each.id) for each in (shared_sandbox, sandbox)}
    assert len(spaces | {os.readlink("/proc/self/ns/net")}) == 3


def test_two_sandboxes_share_no_file(shared_sandbox, sandbox, new_sandbox):
    paths = "/tmp/mine /dev/shm/mine /home/user/mine /usr/bin/mine"
    shared_sandbox.exec(f"touch {paths} && sync", user="root").check()
    assert len(shared_sandbox.exec(f"ls {paths}").stdout.split()) == 4
    for other in (sandbox, new_sandbox()):  # One made before the writes, and one after.
        assert other.exec(f"ls {paths}").stdout == ""


def test_a_sandbox_reaches_neither_another_nor_the_host(shared_sandbox, sandbox):
    server = sandbox.start(["python", "-u", "-c", LISTEN])
    with server.output() as output:
        next(iter(output))
    assert reachable(sandbox, [["127.0.0.1", 8123]]) == [["127.0.0.1", 8123]]
    host_address = "198.18.77.1"
    subprocess.run(["ip", "address", "add", f"{host_address}/32", "dev", "lo"], check=True)
    try:
        with socket.create_server(("", 0)) as listener:
            port = listener.getsockname()[1]
            socket.create_connection((host_address, port)).close()
            hosts = [host_address, *addresses(sandbox), *addresses(shared_sandbox)]
            assert reachable(shared_sandbox, [[host, p] for host in hosts for p in (8123, port)]) == []
    finally:
        subprocess.run(["ip", "address", "del", f"{host_address}/32", "dev", "lo"], check=True)


def test_the_leak_check_sees_what_a_living_sandbox_holds(stack, shared_sandbox):
    held = leaks.namespace_mounts(leaks.network_namespace(shared_sandbox.id))
    assert leaks.traces(stack.home, shared_sandbox.id, held).keys() >= {
        "processes",
        "namespaces",
        "cgroups",
        "files",
    }
    assert leaks.install_traces(stack.home).keys() == {"processes", "mounts", "cgroups", "files"}
