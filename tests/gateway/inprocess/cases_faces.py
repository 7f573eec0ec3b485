"""The console, signed URLs, E2B's face, and the routes that only pass a call on."""

import io
import tarfile

from tests.gateway.inprocess.cases import case, exempt
from tests.gateway.inprocess.cases_base import SNAPSHOTS, STARTED, STATES
from tests.gateway.inprocess.cases_templates import BUILDS, NAMED
from tests.gateway.inprocess.images import built
from tests.gateway.inprocess.rig import ok

SESSIONS = "SELECT digest FROM console_sessions ORDER BY digest"
GRANTS = "SELECT resource_id FROM e2b_grants WHERE org_id = :org ORDER BY resource_id"
VOLUMES = "SELECT id FROM volumes WHERE org_id = :org"
TAGS = "SELECT state, CAST(tags AS TEXT) FROM generations WHERE org_id = :org"
DEADLINES = "SELECT expires_at FROM sandboxes WHERE org_id = :org"
GATE = {
    "format": "stockade-gate/1",
    "base": "a" * 40,
    "head": "b" * 40,
    "diff": "sha256:" + "c" * 64,
    "classification": "routine",
    "passed": True,
    "boundary": {},
    "tickets": {},
    "services": [],
    "records": [],
    "emergencies": [],
}


def _under(prefix, method, *paths):
    return [f"{method} {prefix}{path}" for path in paths]


_BOX, _RUN = "/v1/sandboxes/{sandbox_id}", "/repl/sessions/{context_id}"
exempt(
    "It acts in a guest, whose host keeps the record.",
    *_under(_BOX, "POST", "/exec", "/exec/stream", "/processes", "/fs/dir", "/fs/move", "/repl/sessions"),
    *_under(_BOX + "/processes/{process_id}", "POST", "/stdin", "/signal", "/resize"),
    *_under(_BOX + _RUN, "POST", "/restart", "/run", "/run/stream"),
    *_under(_BOX, "DELETE", "/processes/{process_id}", "/fs", _RUN),
    *_under(_BOX, "PUT", "/fs", "/fs/archive"),
    *_under("", "POST", "/execute", "/files", "/contexts", "/contexts/{context_id}/restart"),
    *_under("", "DELETE", "/contexts/{context_id}"),
    *_under("/process.Process/", "POST", "Start", "Connect", "List", "Update", "SendSignal"),
    *_under("/process.Process/", "POST", "SendInput", "StreamInput", "CloseStdin"),
    *_under("/filesystem.Filesystem/", "POST", "Stat", "ListDir", "MakeDir", "Move", "Remove", "WatchDir"),
    *_under("/filesystem.Filesystem/", "POST", "CreateWatcher", "GetWatcherEvents", "RemoveWatcher"),
)
exempt(
    "It acts in a guest, which it starts and deletes by the use cases of /v1/sandboxes.",
    *(
        f"{method} /volumecontent/{{volume_id}}/{what}"
        for method, what in (("PATCH", "path"), ("DELETE", "path"), ("POST", "dir"), ("PUT", "file"))
    ),
)
exempt(
    "auditd does the work, and keeps the record.",
    *_under("/v1/audit/", "POST", "holds", "webhooks", "samples", "keys/rotate", "cosignatures"),
    *_under("/v1/audit/", "DELETE", "holds/{hold_id}", "webhooks/{webhook_id}"),
    *_under("/v1/evidence/", "POST", "packs", "deviations", "deviations/{deviation_id}/decisions"),
    "PATCH /v1/evidence/poam",
)
exempt(
    "Its event is all that it writes. test_faces.py shows that it answers only once that is committed.",
    "POST /v1/audit/changes",
    "POST /v1/audit/branch-protection",
    f"POST {_BOX}/ports/{{port}}/url",
)
exempt("It only makes up an id.", "POST /v3/templates")
exempt(
    "It is refused as not supported.",
    *(
        f"{method} {path}"
        for method in ("POST", "PUT", "PATCH", "DELETE")
        for path in (
            *(
                f"/v1/{name}{rest}"
                for name in ("functions", "schedules", "preview-repos", "repos")
                for rest in ("", "/{rest:path}")
            ),
            *(
                "/secrets",
                "/secrets/{rest:path}",
                "/templates/{template}/tags/{rest:path}",
            ),
            "/sandboxes/{sandbox_id}/paused-retention",
        )
    ),
)


def sign_in(org):
    return org.post("/console/sign-in", data={"key": org.headers["X-API-Key"]})


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


async def upload_link(org, files_hash="hash"):
    return ok(await org.get(f"/templates/web/files/{files_hash}"))["url"]


async def build_path(org):
    return "/templates/web/builds/" + ok(await org.post("/v3/templates", json={"name": "web"}))["buildID"]


@case("POST /console/sign-in", "console.signed_in", SESSIONS)
async def console_sign_in(rig, org):
    return lambda: sign_in(org)


@case("POST /console/sign-out", "console.signed_out", SESSIONS)
async def console_sign_out(rig, org):
    await sign_in(org)
    return lambda: org.post("/console/sign-out")


def _both_versions(version):
    @case(f"POST {version}/sandboxes", "sandbox.created", STARTED, by_host=True)
    async def e2b_create(rig, org):
        return lambda: org.post(f"{version}/sandboxes", json={})

    @case(f"POST {version}/sandboxes/{{sandbox_id}}/connect", "e2b.token_issued", GRANTS)
    async def e2b_connect(rig, org):
        sandbox = await org.sandbox()
        return lambda: org.post(f"{version}/sandboxes/{sandbox}/connect", json={"timeout": 1})


def _on_a_sandbox(method, suffix, event, probe, body=None, by_host=True, **options):
    @case(f"{method} /sandboxes/{{sandbox_id}}{suffix}", event, probe, by_host=by_host, **options)
    async def e2b_step(rig, org):
        sandbox = await org.sandbox()
        return lambda: org.request(method, f"/sandboxes/{sandbox}{suffix}", json=body)


_both_versions("")
_both_versions("/v2")
_on_a_sandbox("DELETE", "", "sandbox.destroyed", STATES)
_on_a_sandbox("POST", "/timeout", "sandbox.deadline_changed", DEADLINES, {"timeout": 999})
_on_a_sandbox("POST", "/pause", "sandbox.hibernated", STATES)
_on_a_sandbox("POST", "/fork", "sandbox.created", STARTED)
_on_a_sandbox("POST", "/snapshots", "snapshot.created", SNAPSHOTS, undone_by="snapshot.deleted")
_on_a_sandbox(
    "PUT",
    "/network",
    "sandbox.egress_changed",
    "SELECT id FROM sandboxes WHERE org_id = :org AND CAST(settings AS TEXT) LIKE '%deny_out%'",
    {"allowOut": ["pypi.example"], "denyOut": ["0.0.0.0/0"]},
    by_host=False,
)


@case("POST /volumes", "volume.created", VOLUMES)
@case("POST /volumes", "e2b.token_issued", GRANTS)
async def e2b_create_volume(rig, org):
    return lambda: org.post("/volumes", json={"name": "data"})


@case("DELETE /volumes/{volume_id}", "volume.deleted", VOLUMES)
async def e2b_delete_volume(rig, org):
    volume = ok(await org.post("/volumes", json={"name": "data"}))
    return lambda: org.delete(f"/volumes/{volume['volumeID']}")


@case(
    "PUT /templates/uploads/{upload_id}/{token}",
    "e2b.files_uploaded",
    "SELECT id FROM e2b_uploads WHERE org_id = :org AND stored",
)
async def e2b_upload(rig, org):
    link = await upload_link(org)
    return lambda: org.put(link, content=archive({"data": b"copied"}))


@case("POST /v2/templates/{template}/builds/{build_id}", "template.build_started", BUILDS)
@case(
    "POST /v2/templates/{template}/builds/{build_id}",
    "deletion.requested",
    "SELECT id FROM e2b_uploads WHERE org_id = :org",
)
async def e2b_build(rig, org):
    path = await build_path(org)
    ok(await org.put(await upload_link(org), content=archive({"data": b"copied"})))
    steps = [{"type": "COPY", "args": ["data", "/data"], "filesHash": "hash"}]
    return lambda: org.post("/v2" + path, json={"fromImage": "scratch", "steps": steps})


@case("DELETE /templates/{reference}", "template.deleted", NAMED)
async def e2b_delete_template(rig, org):
    await built(org)
    return lambda: org.delete("/templates/web")


@case("POST /templates/tags", "template.tagged", TAGS)
async def e2b_assign_tag(rig, org):
    await built(org)
    return lambda: org.post("/templates/tags", json={"target": "web", "tags": ["stable"]})


@case(
    "PUT /sandboxes/{sandbox_id}/network",
    "sandbox.secrets_changed",
    "SELECT id FROM sandboxes WHERE org_id = :org AND CAST(settings AS TEXT) LIKE '%sealed%'",
)
async def e2b_header_rule(rig, org):
    sandbox, rules = await org.sandbox(), {"api.test": [{"transform": {"headers": {"A": "b"}}}]}
    return lambda: org.put(f"/sandboxes/{sandbox}/network", json={"rules": rules})


@case("DELETE /templates/tags", "template.retired", TAGS)
async def e2b_remove_tag(rig, org):
    await built(org)
    return lambda: org.request("DELETE", "/templates/tags", json={"name": "web", "tags": ["default"]})
