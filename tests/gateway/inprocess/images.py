"""Builds templates in the rig, on a host whose guests keep files and pretend to run steps."""

import json
import secrets

from stockade_protos.host.v1 import guest_pb2
from stockade_services.errors import NotFound
from tests.gateway.inprocess.rig import ok, until
from tests.gateway.inprocess.services import Hostd
from tests.templates.samples import entry, tar


class BuildHost(Hostd):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.files, self.steps = {}, []

    def WriteFile(self, requests, _):
        first, *parts = requests
        self.files[first.header.sandbox_id, first.header.path] = b"".join(part.data for part in parts)
        return guest_pb2.WriteFileResponse()

    def ReadFile(self, request, _):
        if request.path.endswith("layer.tar"):
            yield guest_pb2.ReadFileResponse(data=tar(entry(f"step-{len(self.steps)}", b"made")))
        elif (request.sandbox_id, request.path) in self.files:
            yield guest_pb2.ReadFileResponse(data=self.files[request.sandbox_id, request.path])
        else:
            raise NotFound("There is no such file.")

    def Exec(self, request, _):
        if request.stdin:
            self.steps.append(json.loads(request.stdin))
        yield guest_pb2.ExecResponse(event={"exited": {"exit_code": int(b"false" in request.stdin)}})


def start_build(org, dockerfile=None, **fields):
    dockerfile = dockerfile or f"FROM scratch\nENV EDITION={secrets.token_hex(4)}\n"
    return org.post("/v1/templates/build", data={"name": "web", "dockerfile": dockerfile, **fields})


async def ended(org, build):
    async def finished():
        found = ok(await org.get(f"/v1/templates/builds/{build['id']}"))
        return found["ended_at"] and found

    return await until(finished, "the build")


async def built(org, dockerfile=None, **fields):
    """The id of the new generation."""
    build = await ended(org, ok(await start_build(org, dockerfile, **fields)))
    assert build["status"] == "done", build["error"]
    return build["generation"]


async def states(org, name="web"):
    return [one["state"] for one in ok(await org.get(f"/v1/templates/{name}/generations"))]


async def add_finding(rig, generation):
    finding = f"fnd_{secrets.token_hex(4)}"
    await rig.sql(
        "INSERT INTO findings (id, generation, advisory, aliases, summary, severity, ecosystem, package,"
        " version, first_seen, due_at) VALUES (:id, :generation, 'T-1', ' T-1 ', '', 'high', 'PyPI',"
        " 'flask', '1', CURRENT_TIMESTAMP, CURRENT_TIMESTAMP)",
        id=finding,
        generation=generation,
    )
    return finding
