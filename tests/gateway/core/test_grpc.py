from datetime import timedelta

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from stockade_protos.gateway.v1 import guest_pb2, guest_pb2_grpc, identity_pb2, identity_pb2_grpc
from stockade_protos.gateway.v1 import sandbox_pb2 as pb
from stockade_protos.gateway.v1.sandbox_pb2_grpc import SandboxServiceStub
from stockade_protos.host.v1.guest_pb2 import Command, TerminalSize


@pytest.fixture(scope="module")
def channel(stack):
    with grpc.insecure_channel(stack.access.grpc, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


def _as(key):
    return {"metadata": [("authorization", f"Bearer {key}")], "timeout": 240}


def _refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name, caught.value.details()


def test_a_whole_job_over_grpc_is_the_same_as_over_http(stack, channel):
    identity, sandboxes = identity_pb2_grpc.IdentityServiceStub(channel), SandboxServiceStub(channel)
    commands, files = guest_pb2_grpc.CommandServiceStub(channel), guest_pb2_grpc.FileServiceStub(channel)
    org = identity.CreateOrg(
        identity_pb2.CreateOrgRequest(name="over grpc"), **_as(stack.access.operator_key)
    )
    key = identity.CreateKey(identity_pb2.CreateKeyRequest(name="job"), **_as(org.api_key))
    user = _as(key.api_key)

    request = pb.CreateSandboxRequest(
        metadata={"a": "b"}, env={"WHO": "grpc"}, lifecycle=pb.Lifecycle(ttl_seconds=900), idempotency_key="k"
    )
    made = sandboxes.CreateSandbox(request, **user).sandbox
    it = {"sandbox_id": made.id}
    try:
        assert sandboxes.CreateSandbox(request, **user).sandbox.id == made.id
        assert made.expires_at.ToDatetime() - made.created_at.ToDatetime() > timedelta(seconds=899)
        assert stack.request("GET", f"/v1/sandboxes/{made.id}", key.api_key).json()["metadata"] == {"a": "b"}

        content = bytes(range(256)) * 300
        parts = [
            guest_pb2.WriteFileRequest(**it, path="/job/a", data=content),
            guest_pb2.WriteFileRequest(last=True),
        ]
        assert _refusal(lambda: files.WriteFile(iter(parts[:1]), **user))[0] == "INVALID_ARGUMENT"
        assert (
            _refusal(lambda: files.StatFile(guest_pb2.StatFileRequest(**it, path="/job/a"), **user))[0]
            == "NOT_FOUND"
        )
        assert files.WriteFile(iter(parts), **user).entry.size == len(content)
        files.MoveFile(guest_pb2.MoveFileRequest(**it, source="/job/a", destination="/job/b"), **user)
        assert (
            b"".join(
                part.data for part in files.ReadFile(guest_pb2.ReadFileRequest(**it, path="/job/b"), **user)
            )
            == content
        )
        (batch,) = files.ListDirectory(guest_pb2.ListDirectoryRequest(**it, path="/job"), **user)
        assert [entry.name for entry in batch.entries] == ["b"]

        invocation = guest_pb2.Invocation(
            command=Command(shell="cat; echo $WHO >&2; exit 3"), stdin=b"\0\xff"
        )
        ran = commands.Run(guest_pb2.RunRequest(**it, invocation=invocation), **user)
        assert (ran.stdout, ran.stderr, ran.exit.exit_code) == (b"\0\xff", b"grpc\n", 3)
        kinds = [
            one.event.WhichOneof("event")
            for one in commands.Exec(guest_pb2.ExecRequest(**it, invocation=invocation), **user)
        ]
        assert (kinds[0], set(kinds[1:-1]), kinds[-1]) == ("started", {"output"}, "exited")

        on_terminal = guest_pb2.Invocation(
            command=Command(shell="read _; stty size", terminal=TerminalSize(columns=9, rows=9))
        )
        started = commands.StartProcess(guest_pb2.StartProcessRequest(**it, invocation=on_terminal), **user)
        process = {**it, "process_id": started.process.id}
        commands.ResizeTerminal(
            guest_pb2.ResizeTerminalRequest(**process, size=TerminalSize(columns=90, rows=30)), **user
        )
        commands.SendInput(guest_pb2.SendInputRequest(**process, data=b"\n"), **user)
        assert b"30 90" in b"".join(
            one.event.output.data for one in commands.Attach(guest_pb2.AttachRequest(**process), **user)
        )

        snapshot = sandboxes.CreateSnapshot(pb.CreateSnapshotRequest(**it, name="s"), **user).snapshot
        assert list(sandboxes.ListSnapshots(pb.ListSnapshotsRequest(), **user).snapshots) == [snapshot]
        (child,) = sandboxes.ForkSandbox(pb.ForkSandboxRequest(**it), **user).children
        page = sandboxes.ListSandboxes(pb.ListSandboxesRequest(page_size=1), **user)
        rest = sandboxes.ListSandboxes(pb.ListSandboxesRequest(page_token=page.next_page_token), **user)
        assert [one.id for one in (*page.sandboxes, *rest.sandboxes)] == [made.id, child.id]
    finally:
        assert sandboxes.DeleteSandbox(pb.DeleteSandboxRequest(**it, forks=True), **user).deletion_id
    stack.assert_gone(made.id)
    actor = stack.wait_for_event("sandbox.destroyed", org.api_key, resource=made.id)["actor"]
    assert (actor["id"], actor["source_ip"]) == (key.key.id, "127.0.0.1")
    identity.RevokeKey(identity_pb2.RevokeKeyRequest(key_id=key.key.id), **_as(org.api_key))
    assert _refusal(lambda: sandboxes.GetSandbox(pb.GetSandboxRequest(**it), **user))[0] == "UNAUTHENTICATED"


def test_bad_input_is_named(stack, channel):
    def create(**fields):
        return _refusal(
            lambda: SandboxServiceStub(channel).CreateSandbox(
                pb.CreateSandboxRequest(**fields), **_as(stack.access.api_key)
            )
        )

    for named, fields in {
        "gpu": {"options": {"gpu": 1}},
        "on_idle": {"lifecycle": {"on_idle": "nap"}},
    }.items():
        code, message = create(**fields)
        assert code == "INVALID_ARGUMENT" and named in message


def test_every_method_wants_a_key_and_hides_another_orgs_sandbox(stack, channel, shared_sandbox):
    stranger, _ = stack.new_org()
    valid = {"invocation": {"command": {"shell": "true"}}, "size": {"columns": 1, "rows": 1}, "signal": 9}
    services = [
        service
        for file in (pb, guest_pb2, identity_pb2)
        for service in file.DESCRIPTOR.services_by_name.values()
    ]

    def call(method, key, sandbox_id):
        names = method.input_type.fields_by_name
        fields = {name: value for name, value in {**valid, "sandbox_id": sandbox_id}.items() if name in names}
        encoded = GetMessageClass(method.input_type)(**fields).SerializeToString()
        path = f"/{method.containing_service.full_name}/{method.name}"
        return _refusal(lambda: list(channel.stream_stream(path)(iter([encoded]), **_as(key))))

    for method in (method for service in services for method in service.methods):
        assert call(method, "", shared_sandbox.id)[0] == "UNAUTHENTICATED", method.name
        if "sandbox_id" in method.input_type.fields_by_name and method.name != "ListSnapshots":
            foreign = call(method, stranger.api_key, shared_sandbox.id)
            assert foreign[0] == "NOT_FOUND" and foreign == call(method, stranger.api_key, "sbxnone"), (
                method.name
            )
    assert shared_sandbox.exec("echo alive").stdout == "alive\n"
