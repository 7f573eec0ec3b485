"""Scans, findings, rebakes and exposure, on an install of their own, since they replace its `base`."""

import hashlib
import json
import os
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from datetime import timedelta

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from stockade import Conflict, PermissionDenied
from stockade_guest.images import official_image
from stockade_guest.images.debian import SUITE
from tests.harness.programs import eventually, program
from tests.harness.stack import running_stack
from tests.templates.samples import MEDIUM, advisory, entry, publish

# Advisories name its source package, libmnl, which no installed package is called.
PACKAGE, SOURCE = "libmnl0", "libmnl"


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_mirror(mirror):
    """A Debian mirror of the packages of `base`, with one of them in a new version. Returns that version."""
    (mirror / "pool").mkdir(parents=True)
    for package in official_image("base").package_files.glob("*.deb"):
        (mirror / "pool" / re.sub(r"%3a", "-", package.name)).symlink_to(package)
    (old,) = mirror.glob(f"pool/{PACKAGE}_*")
    fixed = output("dpkg-deb", "--field", old, "Version").strip() + "+fix1"
    output("dpkg-deb", "--raw-extract", old, mirror / "unpacked")
    control = mirror / "unpacked/DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", f"Version: {fixed}", control.read_text()))
    old.unlink()
    output("dpkg-deb", "--build", mirror / "unpacked", old)

    def listed(path, name):
        return hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_size, name

    index = mirror / f"dists/{SUITE}/main/binary-amd64/Packages"
    index.parent.mkdir(parents=True)
    index.write_text(
        "".join(
            output("dpkg-deb", "--field", path)
            + "SHA256: {}\nSize: {}\nFilename: {}\n\n".format(*listed(path, f"pool/{path.name}"))
            for path in mirror.glob("pool/*")
        )
    )
    (mirror / f"dists/{SUITE}/Release").write_text(
        f"Codename: {SUITE}\nSuite: {SUITE}\nComponents: main\nArchitectures: amd64\n"
        "Date: Sat, 01 Jan 2000 00:00:00 UTC\n"
        "SHA256:\n {} {} {}\n".format(*listed(index, "main/binary-amd64/Packages"))
    )
    return fixed


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    return tmp_path_factory.mktemp("mirror")


@pytest.fixture(scope="module")
def stack(mirror):
    program("osv-scanner", "see docs/images.md")
    settings = {"UPKEEP_SECONDS": "0.5", "DEBIAN_SOURCES": f"deb [trusted=yes] copy:{mirror} {SUITE} main"}
    with running_stack({f"STOCKADE_GATEWAY_TEMPLATES__{name}": v for name, v in settings.items()}) as own:
        yield own


def test_the_sbom_is_valid_cyclonedx_and_lists_what_dpkg_does(stack):
    sbom = stack.cli("template", "sbom", "base").stdout
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    listed = {
        f"{c['name']} {c['version']}"
        for c in json.loads(sbom)["components"]
        if "pkg:deb/" in c.get("purl", "")
    }
    with stack.sandbox() as sandbox:
        assert listed == set(sandbox.exec("dpkg-query -Wf '${Package} ${Version}\\n'").stdout.splitlines())


def test_a_host_refuses_an_image_that_changed_in_storage(stack):
    generation = stack.client.templates.get("builder").generation
    stored = [p for p in stack.home.path.rglob("*") if generation in str(p) and p.is_file()]
    images = [path for path in stored if path.read_bytes().startswith(b"hsqs")]
    assert images
    for path in images:  # Replaced, not rewritten: it is a hard link into the machine's cache.
        path.with_name("altered").write_bytes(path.read_bytes()[:-1] + b"!")
        os.replace(path.with_name("altered"), path)
    with pytest.raises(PermissionDenied, match="does not match its signed digest"):
        stack.client.sandboxes.create("builder")
    assert stack.wait_for_event("template.rejected")["outcome"]["reason"] == "digest_mismatch"
    assert "builder" not in [e["image"]["template"] for e in stack.events(event="sandbox.created")]


def test_findings_block_approval_until_accepted_and_keep_their_dates(stack, busybox_archive):
    account, client = stack.new_org()
    templates = client.templates
    flask = entry(
        "usr/lib/python3/site-packages/Flask-1.0.dist-info/METADATA", b"Name: Flask\nVersion: 1.0\n"
    )
    templates.set_policy(block_severity="medium", require_scan=True)
    publish(stack, "Debian", advisory("0", "bash", "1"))  # For the kernel and the agent.

    def build():
        return templates.generation(
            templates.build("web", archive=busybox_archive(flask), memory_mb=192).generation
        )

    first = build()
    assert (first.state, first.scan.status) == ("pending", "not_scanned")
    for broken in ((), ("{not JSON", advisory("1", "other", "2", ecosystem="PyPI"))):
        publish(stack, "PyPI", *broken)
        assert templates.scan(first.id).scan.status == "not_scanned"

    publish(stack, "PyPI", advisory("2", "flask", "2.0", MEDIUM, "PyPI"))
    (finding,) = eventually(lambda: templates.findings("web"), "the scheduled scan")
    assert (finding.severity, finding.due_at - finding.first_seen) == ("medium", timedelta(days=90))
    with pytest.raises(Conflict, match="TEST-2"):
        templates.approve(first.id)

    second = build()
    (again,) = templates.findings(generation=second.id)
    assert (second.state, again.first_seen) == ("pending", finding.first_seen)
    assert templates.accept(again.id, "It is not reachable.", days=3 / 86400).status == "accepted"
    assert [generation.state for generation in templates.generations("web")] == ["pending", "approved"]
    assert stack.wait_for_event("finding.accepted", account.api_key)["actor"]["id"] == account.key_id
    eventually(
        lambda: templates.findings(generation=second.id)[0].status == "open", "the acceptance to expire"
    )

    publish(stack, "PyPI", advisory("2", "flask", "0.9", MEDIUM, "PyPI"))
    assert templates.scan(second.id).scan.status == "clean"
    assert templates.findings(generation=second.id)[0].status == "withdrawn"


@pytest.mark.soak
def test_an_orgs_template_is_rebaked_on_the_cadence_and_goes_with_its_org(stack, tmp_path):
    account, client = stack.new_org()
    templates = client.templates
    (tmp_path / "Dockerfile").write_text("FROM scratch\nENV A=b\n")
    generation = templates.build("weekly", context=tmp_path, memory_mb=192, auto_rebake=True).generation
    with closing(
        sqlite3.connect(stack.home.state("gateway") / "gateway.db", 30, isolation_level=None)
    ) as database:
        for table, column in (("generations", "created_at"), ("template_builds", "ended_at")):
            aged = f"UPDATE {table} SET {column} = datetime('now', '-8 days') WHERE org_id = ?"
            database.execute(aged, [account.id])
    (rebake,) = eventually(lambda: templates.builds()[1:], "the rebake")
    assert (rebake.trigger, templates.wait(rebake.id).generation) == ("cadence", generation)

    assert stack.request("DELETE", f"/v1/orgs/{account.id}", stack.access.operator_key).is_success
    eventually(
        lambda: not [p for p in stack.home.path.rglob("*") if generation in str(p) and p.is_file()],
        "shredding",
    )


def test_an_advisory_for_a_package_of_base_names_what_ran_on_it(stack):
    _, client = stack.new_org()
    with stack.sandbox(client=client) as sandbox:
        publish(
            stack,
            "Debian",
            advisory("7", SOURCE, "99", MEDIUM),
            advisory("8", SOURCE, "99", ecosystem="Debian:13"),
        )
        (finding,) = eventually(lambda: client.templates.findings("base"), "the finding")
        assert (finding.advisory, finding.package) == ("TEST-7", SOURCE)
        report = client.templates.exposure("CVE-2099-7")
        assert ([each.id for each in report.executions], report.still_alive) == ([sandbox.id], 1)
    assert client.templates.exposure("TEST-8").generations == []
    without_audit = stack.client_for(client.keys.create("plain", scopes=["sandboxes"]).api_key)
    with pytest.raises(PermissionDenied):
        without_audit.templates.exposure("TEST-7")


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_an_advisory_gives_a_finding_a_rebake_and_exactly_the_exposed_executions(stack, mirror):
    templates, operator = stack.client.templates, stack.operator.templates
    fixed = make_mirror(mirror)
    old = templates.get("base")
    for other in operator.list():
        if other.name != "base":  # They hold the package too, and this mirror could not rebake them.
            operator.retire(other.generation)
    _, other_org = stack.new_org()
    with stack.sandbox(client=other_org) as foreign:
        pass
    parent = stack.client.sandboxes.create()
    snapshot = parent.snapshot()
    parent.delete(keep_snapshots=True)

    ran, failures, done = [], [], threading.Event()

    def keep_creating():
        while not done.wait(3):
            try:
                with stack.sandbox() as sandbox:
                    ran.append((sandbox.id, sandbox.exec(f"dpkg-query -Wf '${{Version}}' {PACKAGE}").stdout))
            except Exception as error:
                failures.append(error)

    before = {event["resource"]["id"] for event in stack.events(event="sandbox.created")}
    (thread := threading.Thread(target=keep_creating)).start()
    try:
        for_another_release = advisory("13", SOURCE, "99", ecosystem="Debian:13")
        publish(
            stack, "Debian", advisory("12", SOURCE, fixed), for_another_release, advisory("0", "bash", "1")
        )
        (finding,) = eventually(
            lambda: [f for f in templates.findings(generation=old.generation) if f.advisory != "TEST-7"],
            "the finding",
        )
        assert (finding.advisory, finding.severity, finding.fixed_version) == ("TEST-12", "critical", fixed)
        assert finding.due_at - finding.first_seen == timedelta(days=30)
        (rebake,) = eventually(
            lambda: [build for build in operator.builds() if build.name == "base"], "the rebake"
        )
        assert rebake.trigger == "critical_finding"
        new = operator.generation(operator.wait(rebake.id).generation)
        eventually(lambda: failures or ran[-1][1] == fixed, "a sandbox with the fix")
    finally:
        done.set()
        thread.join()
    assert failures == []
    assert (new.serving, new.scan.status) == (True, "clean")

    report = json.loads(stack.cli("template", "exposure", "cve-2099-12", "--json").stdout)
    exposed = before | {sandbox for sandbox, version in ran if version != fixed}
    assert {execution["id"] for execution in report["executions"]} == exposed
    assert [(g["id"], g["state"]) for g in report["generations"] if g["template"] == "base"] == [
        (old.generation, "retired")
    ]
    assert [each["id"] for each in report["snapshots"]] == [snapshot.id]
    assert report["last_execution_at"] == report["executions"][-1]["ended_at"]
    assert {execution.id for execution in operator.exposure("TEST-12").executions} >= exposed | {foreign.id}
    assert snapshot.id in stack.cli("template", "exposure", "TEST-12").stdout

    operator.accept(finding.id, "The fix broke something.", days=1)
    assert stack.cli("template", "rollback", "base").returncode == 0
    with stack.sandbox() as sandbox:
        assert sandbox.info.generation == old.generation
    assert [generation.state for generation in templates.generations("base")] == ["approved", "retired"]
