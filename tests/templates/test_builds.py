"""Users' own templates, built on the real services and started as real guests."""

import gzip
import hashlib
import json
import subprocess

import grpc
import pytest

from stockade import InvalidRequest, NotFound, PermissionDenied
from stockade.resources.templates import BuildFailed
from stockade_protos.gateway.v1 import template_pb2 as pb
from stockade_protos.gateway.v1.template_pb2_grpc import TemplateServiceStub
from tests.harness.internet import LINK_LOCAL_ADDRESS
from tests.harness.programs import eventually, program, running
from tests.templates import samples
from tests.templates.samples import entry

LOGIN = {"registry_username": "builder", "registry_password": "pull-secret-7"}
PASSWORD_FILE = "builder:$2b$04$wQGF2OrTnuntUT//sC6AC.VhBCrmRLx6sG2LpFUOGcBLFQKrMaq3W\n"
IMAGE = "images.test/team/busybox:1"
TOKEN = "build-token-5f3a9c"

DOCKERFILE = f"""\
ARG TAG=1
FROM images.test/team/busybox:$TAG AS tools
RUN printf '#!/bin/sh\\necho "hello from $GREETING"\\n' >/greet && busybox chmod 755 /greet

FROM {IMAGE}
ENV GREETING="a build" \\
    PATH=/opt/tools:$PATH
COPY --from=tools /greet /opt/tools/
RUN rm /etc/removed && rm -r /srv && mkdir /srv && touch /srv/new; sleep 600 &
USER app
WORKDIR /work/here
COPY --chown=app . .
RUN --mount=type=secret,id=TOKEN,env=TOKEN --mount=type=secret,id=TOKEN,uid=1234 \\
    echo "token $TOKEN $(cat /run/secrets/TOKEN)" && id -u >built-by && wget -qO fetched http://files.test/
"""


@pytest.fixture(scope="module")
def org(stack):
    return stack.new_org()


@pytest.fixture(scope="module")
def registry(internet, tmp_path_factory):
    """A real registry on the sealed internet, with TLS and a password, that holds IMAGE."""
    directory = tmp_path_factory.mktemp("registry")
    address = internet.address_of("images.test")
    for name, content in zip(("certificate", "key"), internet.authority.issue("images.test"), strict=True):
        (directory / name).write_bytes(content)
    (directory / "passwords").write_text(PASSWORD_FILE)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(directory / "data")}},
        "http": {
            "addr": f"{address}:443",
            "tls": {name: str(directory / name) for name in ("certificate", "key")},
        },
        "auth": {"htpasswd": {"realm": "test", "path": str(directory / "passwords")}},
    }
    (directory / "config.yml").write_text(json.dumps(config))
    layers = [samples.busybox(entry("etc/removed"), entry("srv/old")), samples.tar(entry("etc/second-layer"))]
    (directory / "image.tar").write_bytes(samples.oci_archive(layers, Env=["PATH=/bin", "INHERITED=yes"]))
    server = [
        program("docker-registry", "apt-get install docker-registry"),
        "serve",
        directory / "config.yml",
    ]
    push = [
        "skopeo",
        "--insecure-policy",
        "copy",
        "--dest-tls-verify=false",
        "--dest-creds=builder:pull-secret-7",
    ]
    push += [f"oci-archive:{directory / 'image.tar'}", f"docker://{address}/team/busybox:1"]
    with running(["nsenter", f"--net={internet.namespace}", *server], directory / "log"):
        eventually(lambda: subprocess.run(push, capture_output=True).returncode == 0, "the push")
        yield


@pytest.fixture(scope="module")
def project(tmp_path_factory, internet):
    internet.serve("files.test")
    directory = tmp_path_factory.mktemp("project")
    (directory / "Dockerfile").write_bytes(DOCKERFILE.replace("\n", "\r\n").encode("utf-16"))
    (directory / ".dockerignore").write_text("*.env\nDockerfile\n.dockerignore\n")
    (directory / "private.env").write_text("never sent")
    (directory / "notes.txt").write_text("first\n")
    return directory


def build_project(client, project, log):
    options = {"secrets": {"TOKEN": TOKEN}, "egress": {"allow": ["files.test"]}, **LOGIN}
    return client.templates.build("app", context=project, memory_mb=256, on_log=log.append, **options)


@pytest.fixture(scope="module")
def built(org, registry, project):
    log = []
    return build_project(org[1], project, log), log


def test_a_dockerfile_on_a_registrys_image_becomes_a_sandbox_that_reflects_it(stack, org, built):
    with stack.sandbox("app", client=org[1]) as sandbox:
        assert (sandbox.info.generation, sandbox.info.memory_mb) == (built[0].generation, 256)
        seen = sandbox.exec('pwd; id -un; echo "$INHERITED $PATH"; greet; ls; cat built-by fetched notes.txt')
        assert seen.stdout.splitlines() == [
            *("/work/here", "app", "yes /opt/tools:/bin", "hello from a build"),
            *("built-by", "fetched", "notes.txt"),
            *("1234", "hello from files.test", "first"),
        ]
        gone = sandbox.exec("ls /srv /etc/second-layer /etc/removed /greet /run/secrets/TOKEN; env")
        assert gone.stdout.split()[:3] == ["/etc/second-layer", "/srv:", "new"]
        assert gone.stderr.count("No such file") == 3
        assert "old" not in gone.stdout.split() and TOKEN not in gone.stdout
        sandbox.files.write("uploaded.txt", "mine")
        assert (
            sandbox.exec("echo ' too' | cat uploaded.txt - >>notes.txt && echo x >>uploaded.txt").exit_code
            == 0
        )


def test_steps_run_in_a_recorded_microvm_and_no_secret_or_command_is_kept(stack, org, built):
    build, log = built
    assert "| token [redacted] [redacted]" in log
    record = org[1].templates.generation(build.generation).build
    created = stack.wait_for_event("sandbox.created", org[0].api_key, resource=record["sandbox_id"])
    assert created["image"]["template"] == "builder"
    assert created["isolation"]["egress_policy"] != "deny-all"
    stack.assert_gone(record["sandbox_id"])
    stack.wait_for_event("template.built", org[0].api_key, resource=build.id)
    assert "hello from" not in json.dumps(stack.events(org[0].api_key)) + stack.recent_logs(2000)
    database = b"".join(path.read_bytes() for path in stack.home.state("gateway").glob("*.db*"))
    assert TOKEN.encode() not in database and LOGIN["registry_password"].encode() not in database


@pytest.mark.soak
def test_unchanged_steps_are_cached(org, project, built):
    templates = org[1].templates
    log = []
    assert build_project(org[1], project, log).generation == built[0].generation
    assert not [line for line in log if "microVM" in line or line.startswith("|")]

    (project / "notes.txt").write_text("second\n")
    record = templates.generation(build_project(org[1], project, []).generation).build
    assert (record["steps_cached"], record["steps_run"]) == (4, 2)
    assert [generation.state for generation in templates.generations("app")] == ["retired", "approved"]


def test_an_orgs_image_is_private_and_sealed(stack, org, built):
    build = built[0]
    paths = [f"generations/{build.generation}{tail}" for tail in ("", "/sbom")]
    paths += ["templates/app", f"templates/builds/{build.id}", f"templates/builds/{build.id}/logs"]
    for path in paths:
        assert stack.request("GET", f"/v1/{path}", org[0].api_key).status_code == 200
        assert stack.request("GET", f"/v1/{path}").status_code == 404
    for path in (f"generations/{build.generation}/revoke", "templates/app/rebake", "templates/app/rollback"):
        assert stack.request("POST", f"/v1/{path}").status_code == 404
    assert stack.request("DELETE", "/v1/templates/app").status_code == 404
    with pytest.raises(NotFound):
        stack.client.sandboxes.create(f"app@{build.generation}")

    stored = [path for path in stack.home.path.rglob("*") if org[0].id in str(path) and path.is_file()]
    assert sum(path.stat().st_size for path in stored) > 1 << 20
    assert not [
        path for path in stored if path.read_bytes()[:4] == b"hsqs" or b"BusyBox" in path.read_bytes()
    ]


def test_mounts_here_documents_and_the_rest_of_dockers_reference(stack, org, registry, project):
    checksum = hashlib.sha256(b"hello from files.test\n").hexdigest()
    dockerfile = f"""\
FROM absent.test/unused AS unused
FROM {IMAGE} AS parent
ARG WHO=world
ONBUILD ENV TRIGGERED=yes
FROM parent
COPY --chmod=a+x <<END /greeting
echo "hello $WHO"
END
ADD --checksum=sha256:{checksum} http://files.test/ /fetched
HEALTHCHECK --interval=5s CMD true
VOLUME /data
RUN --mount=type=cache,target=/var/cache/x --mount=target=/src --mount=type=tmpfs,target=/t \\
    --mount=from=parent,source=/etc/group,target=/g cat /g >/var/cache/x/kept && touch /t/a && ! touch /src/a
RUN --network=none --mount=type=cache,target=/var/cache/x <<END
#!/bin/sh -e
cat /var/cache/x/kept >/data/seen
if wget -q http://files.test/; then exit 1; fi
END
"""
    options = {"egress": {"allow": ["files.test"]}, "memory_mb": 256, **LOGIN}
    org[1].templates.build("reference", dockerfile=dockerfile, context=project, **options)
    with stack.sandbox("reference", client=org[1]) as sandbox:
        seen = sandbox.exec("/greeting; echo $TRIGGERED; cat /fetched /data/seen; ls /var/cache /src /t /g")
    assert seen.stdout.splitlines() == [
        "hello world",
        "yes",
        "hello from files.test",
        "root:x:0:",
        "app:x:1234:",
    ]
    assert seen.stderr.count("No such file") == 4


def test_a_failing_step_reports_its_line_and_leaves_nothing(stack, org, registry, internet):
    account, client = org
    site = internet.serve("blocked.test")
    dockerfile = f"FROM {IMAGE}\n\n# No egress was asked for.\nRUN echo trying && \\\n wget -q {site.url}\n"
    with pytest.raises(BuildFailed, match=r"Line 4: RUN: The step exited with status 1\. wget") as failure:
        client.templates.build("broken", dockerfile=dockerfile, **LOGIN)
    build = failure.value.build
    assert (build.error_line, build.generation, site.requests) == (4, None, [])
    assert "| trying" in client.templates.logs(build.id, follow=False)
    assert "broken" not in [template.name for template in client.templates.list()]
    assert not list((stack.home.state("gateway") / "builds").iterdir())
    ended = stack.wait_for_event("template.built", account.api_key, resource=build.id)
    assert (ended["outcome"]["status"], ended["details"]["line"]) == ("failed", 4)
    stack.assert_gone(stack.events(account.api_key, event="sandbox.created")[-1]["resource"]["id"])


def test_a_pull_needs_its_credentials_and_obeys_the_fixed_rules(org, registry, internet):
    def failure(image, **options):
        with pytest.raises(BuildFailed) as raised:
            org[1].templates.build("pulled", image=image, **options)
        return raised.value.message

    assert "authentication required" in failure(IMAGE)
    assert "authentication required" in failure(IMAGE, **LOGIN, registry="other.test")
    inner = internet.serve("inner.test", tls=True, address=LINK_LOCAL_ADDRESS)
    assert "does not connect to inner.test" in failure("inner.test/any")
    internet.serve("detour.test", lambda _: (307, {"Location": f"{inner.url}/v2/"}, b""), tls=True)
    assert "does not connect to inner.test" in failure("detour.test/any")
    assert inner.requests == []


@pytest.mark.soak
def test_a_busybox_only_archive_becomes_a_sandbox_with_its_server_running(stack, org, tmp_path):
    config = {"Env": ["PATH=/bin", "COLOUR=green"], "User": "app", "WorkingDir": "/home/app"}
    (tmp_path / "oci.tar").write_bytes(samples.oci_archive([samples.busybox()], **config))
    convert = ["skopeo", "--insecure-policy", "copy", "oci-archive:oci.tar", "docker-archive:docker.tar"]
    subprocess.run(convert, cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "image.tar.gz").write_bytes(gzip.compress((tmp_path / "docker.tar").read_bytes(), 1))

    serve = (
        "--start",
        "echo warm >index.html; busybox httpd -f -p 8080",
        "--ready",
        "wget -qO- localhost:8080",
    )
    as_org = {"STOCKADE_API_KEY": org[0].api_key, "STOCKADE_URL": stack.url}
    done = stack.cli("template", "build", "tiny", tmp_path / "image.tar.gz", *serve, env=as_org)
    assert done.returncode == 0, done.stderr
    with stack.sandbox("tiny", client=org[1]) as sandbox:
        assert sandbox.info.generation == done.stdout.strip()
        seen = sandbox.exec("pwd; id -u; echo $COLOUR; wget -qO- localhost:8080; command -v python3 bash")
        assert seen.stdout.split() == ["/home/app", "1234", "green", "warm"]
    assert "not scanned" in stack.cli("template", "list", env=as_org).stdout


def test_pandastacks_sdk_builds_lists_and_deletes(stack, org, registry, busybox_archive, tmp_path):
    from pandastack import Client, NotFoundError

    templates = Client(api_url=stack.url, api_key=org[0].api_key).templates
    build = templates.build("theirs", rootfs_tar=str(busybox_archive()), poll_interval=0.2)
    assert (build.status, build.size_mb) == ("done", 1024)
    assert "is approved" in list(templates.build_logs(build.id))[-1]
    assert build.id in [each.id for each in templates.builds()]
    listed = {template.name: template.is_global for template in templates.list()}
    assert (listed["base"], listed["theirs"]) == (True, False)

    (tmp_path / "context/sub").mkdir(parents=True)
    (tmp_path / "context/sub/name").write_text("x")
    dockerfile = "FROM theirs\nCOPY sub/name sub/missing /\n"
    started = templates.build_from_dockerfile("derived", dockerfile, context_dir=str(tmp_path / "context"))
    assert (
        "Line 2: COPY: 'sub/missing' is not in the build context"
        in list(templates.build_logs(started.id))[-1]
    )
    assert "authentication required" in list(templates.build_logs(templates.register("theirs", IMAGE).id))[-1]

    templates.delete("theirs")
    with pytest.raises(NotFoundError):
        templates.get("theirs")


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        (
            "x",
            {"dockerfile": "FROM base\nRUNN true"},
            "Line 2: The instruction RUNN is not supported",
        ),
        ("x", {}, "exactly one of"),
        ("x", {"dockerfile": "FROM base", "image": IMAGE}, "exactly one of"),
        ("x", {"image": IMAGE, "cpu": 0}, "cpu"),
        ("x", {"dockerfile": "FROM base", "egress": {"permit": []}}, "egress"),
        ("../x", {"image": IMAGE}, "name"),
        ("base", {"image": IMAGE}, "reserved"),
    ],
)
def test_a_request_that_cannot_work_is_refused_at_once(org, name, options, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        org[1].templates.build(name, **options)


def test_an_org_cannot_change_an_official_template(org):
    templates = org[1].templates
    generation = templates.get("base").generation
    for attempt in (templates.build, templates.rebake, templates.rollback, templates.delete):
        with pytest.raises(PermissionDenied):
            attempt("base")
    for attempt in (templates.retire, templates.revoke, templates.scan):
        with pytest.raises(PermissionDenied):
            attempt(generation)


def test_grpc_builds_and_decides_through_the_same_use_cases(stack, org):
    address = json.loads((stack.home.path / "endpoints.json").read_text())["grpc"]
    key = [("authorization", f"Bearer {org[0].api_key}")]
    with grpc.insecure_channel(address) as channel:
        service = TemplateServiceStub(channel)
        spec = pb.TemplateSpec(name="by-grpc", hold=True)
        parts = [pb.BuildTemplateRequest(data=samples.tar(entry("a"))), pb.BuildTemplateRequest(spec=spec)]
        *_, last_line, ended = service.BuildTemplate(iter(parts), metadata=key)
        assert (ended.build.status, "is pending" in last_line.line) == ("done", True)
        revoke = pb.SetGenerationStateRequest(generation=ended.build.generation, state="revoked")
        service.SetGenerationState(revoke, metadata=key)
        listed = service.ListTemplates(pb.ListTemplatesRequest(), metadata=key).templates
        assert {each.name: each.state for each in listed}["by-grpc"] == "revoked"
    assert org[1].templates.get("by-grpc").awaits_decision
