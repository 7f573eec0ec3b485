"""A host whose guests act as an app's and a database's do, and the steps that their tests share."""

import asyncio
import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from stockade_protos.host.v1 import guest_pb2 as pb
from stockade_services.errors import NotFound, Unavailable
from tests.gateway.inprocess.rig import ok, until
from tests.gateway.inprocess.services import RUNNING, Hostd

SETTINGS = {
    "apps": {"drain_seconds": 0.1},
    "databases": {"sizes": {"1g": "base"}, "archive_seconds": 1},
}
GIT_URL = "https://git.example.test/site.git"
RELAY_PORT = 40_000


def commit_of(ref):
    return ref if len(ref) == 64 else hashlib.sha256(ref.encode()).hexdigest()


@dataclass
class Cluster:
    """What a database's volume holds. A commit is its time and a value."""

    commits: list = field(default_factory=list)
    unarchived: list = field(default_factory=list)
    spool: dict = field(default_factory=dict)
    segments: int = 0
    verifier: bytes = b""

    def commit(self, value):
        for log in (self.commits, self.unarchived):
            log.append([f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}+00", value])

    @property
    def values(self):
        return [value for _, value in self.commits]

    def finish_segment(self):
        self.segments += 1
        self.spool[f"{1:08X}{self.segments:016X}"], self.unarchived = json.dumps(self.unarchived), []


class HostingHost(Hostd):
    """It leaves other sandboxes to the next class. A command or a step named in `failing` exits with 3."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.failing, self.hung, self.crashed = set(), set(), set()
        self.commits, self.environments = {}, {}
        self._clusters, self._given = defaultdict(Cluster), defaultdict(dict)

    def cluster(self, sandbox_id):
        return self._clusters[self.specs[sandbox_id].volumes[0].id]

    def _is_ours(self, sandbox_id):
        spec = self.specs.get(sandbox_id)
        return spec and ("deploy_id" in spec.metadata or spec.purpose == "database") and self.live(sandbox_id)

    def _block(self, sandbox_id, context):
        with self.changed:
            while (
                context.is_active()
                and sandbox_id in self.sandboxes
                and self.sandboxes[sandbox_id].state == RUNNING
            ):
                self.changed.wait(0.1)

    def SnapshotSandbox(self, request, context):
        self.commits[request.snapshot.ref.id] = self.commits.get(request.sandbox_id)
        return super().SnapshotSandbox(request, context)

    def CreateSandbox(self, request, context):
        self.commits[request.spec.id] = self.commits.get(request.snapshot.ref.id)
        return super().CreateSandbox(request, context)

    def Exec(self, request, context):
        argv, sandbox_id, printed = list(request.command.argv), request.sandbox_id, ""
        name = request.command.shell.removeprefix("exec 2>&1\n")
        if argv[:1] == ["/.stockade/agent/python"] and argv[-1].isdigit():
            printed = str(RELAY_PORT)
        elif not self._is_ours(sandbox_id):
            yield from super().Exec(request, context)
            return
        elif argv[3:4] == ["server"]:
            name, printed = argv[4], self._postgres(sandbox_id, request.stdin, *argv[4:])
        elif argv[1:2] == ["-ec"]:
            self.commits[sandbox_id] = commit_of(argv[5])
        elif request.background:
            self.environments[sandbox_id] = dict(request.command.env)
        events = [{"started": {"id": name or "server"}}]
        if not request.background:
            events.append({"output": {"stream": pb.STREAM_STDOUT, "data": printed.encode()}})
            events.append({"exited": {"exit_code": 3 * (name in self.failing)}})
        yield from (pb.ExecResponse(event=event) for event in events)

    def _postgres(self, sandbox_id, stdin, step, argument=""):
        cluster, given = self.cluster(sandbox_id), self._given[sandbox_id]
        if step in ("switch", "stop"):
            cluster.finish_segment()
        elif step == "password":
            cluster.verifier = stdin
        elif step == "replay":
            found = {tuple(commit) for data in given.values() for commit in json.loads(data)}
            cluster.commits = sorted(commit for commit in found if commit[0] <= (argument or "9"))
        return json.dumps(cluster.commits) if step == "backup" else ""

    def Attach(self, request, context):
        if not self._is_ours(request.sandbox_id):
            yield from super().Attach(request, context)
            return
        yield pb.AttachResponse(event={"started": {"id": request.process.id}})
        if request.process.id == "server":
            self._block(request.sandbox_id, context)
        yield pb.AttachResponse(event={"exited": {}})

    def SendInput(self, request, context):
        if not self._is_ours(request.sandbox_id):
            return super().SendInput(request, context)
        if request.data:
            self._given[request.sandbox_id]["base"] = request.data
        return pb.SendInputResponse()

    def WriteFile(self, requests, context):
        first, *parts = requests
        if not self._is_ours(first.header.sandbox_id):
            return super().WriteFile(iter([first, *parts]), context)
        self._given[first.header.sandbox_id][first.header.path] = b"".join(p.data for p in parts).strip()
        return pb.WriteFileResponse()

    def ReadFile(self, request, context):
        if not self._is_ours(request.sandbox_id):
            yield from super().ReadFile(request, context)
            return
        if request.path.endswith(".commit"):
            content = self.commits[request.sandbox_id]
        elif segment := self.cluster(request.sandbox_id).spool.get(request.path[-24:]):
            content = segment.ljust(4 << 20)
        else:
            raise NotFound("There is no such file.")
        yield pb.ReadFileResponse(entry={})
        yield pb.ReadFileResponse(data=content.encode())

    def ListDirectory(self, request, context):
        if not self._is_ours(request.sandbox_id):
            yield from super().ListDirectory(request, context)
            return
        yield pb.ListDirectoryResponse(
            entries=[{"name": n} for n in list(self.cluster(request.sandbox_id).spool)]
        )

    def RemoveFile(self, request, context):
        if not self._is_ours(request.sandbox_id):
            return super().RemoveFile(request, context)
        self.cluster(request.sandbox_id).spool.pop(request.path[-24:], None)
        return pb.RemoveFileResponse()

    def SendSignal(self, request, context):
        return (
            pb.SendSignalResponse()
            if self._is_ours(request.sandbox_id)
            else super().SendSignal(request, context)
        )

    def Tunnel(self, requests, context):
        first = next(requests)
        sandbox_id, is_relay = first.header.sandbox_id, first.header.port == RELAY_PORT
        if not (is_relay or self._is_ours(sandbox_id)):
            yield from super().Tunnel((part for parts in ([first], requests) for part in parts), context)
            return
        if sandbox_id in self.crashed:
            raise Unavailable("Nothing listens there.", code="port_closed")
        yield pb.TunnelResponse()
        if is_relay or sandbox_id in self.hung:
            self._block(sandbox_id, context)
            return
        next(requests)
        yield pb.TunnelResponse(
            data=f"HTTP/1.1 200 OK\r\nContent-Length: 64\r\n\r\n{self.commits[sandbox_id]}".encode()
        )


async def new_app(org, **fields):
    """Returns its path."""
    fields = {"name": "site", "git_url": GIT_URL, "start_command": "serve", **fields}
    return f"/v1/apps/{ok(await org.post('/v1/apps', json=fields))['id']}"


async def finished(org, app, response):
    async def ended():
        await asyncio.sleep(0.1)
        deploy = ok(await org.get(f"{app}/deploys/{ok(response)['id']}"))
        return deploy["status"] in ("live", "failed") and deploy

    return await until(ended, "the deploy")


async def deployed(org, app, ref="one"):
    return await finished(org, app, await org.post(f"{app}/deploys", json={"git_ref": ref}))


async def database_when(org, path, **wanted):
    async def matches():
        await asyncio.sleep(0.1)
        database = ok(await org.get(path))
        return wanted.items() <= database.items() and database

    return await until(matches, f"a database with {wanted}")


async def new_database(rig, org, status="running", **fields):
    """Returns its path."""
    ok(await rig.operator.patch(f"/v1/orgs/{org.id}", json={"allow_persistent": True}))
    path = f"/v1/databases/{ok(await org.post('/v1/databases', json=fields))['id']}"
    await database_when(org, path, status=status)
    return path
