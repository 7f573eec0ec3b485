"""No list or map of a request is without a bound, and one past its bound is refused unread."""

import json
import random
import struct
from contextlib import asynccontextmanager

import grpc.aio
import pytest
from fastapi.routing import iter_route_contexts
from google.protobuf import descriptor_pool, message_factory
from pydantic import TypeAdapter, ValidationError

from stockade_gateway.apps.views import App
from stockade_gateway.core.bodies import MAX_VALUES, TOO_MANY_VALUES, Body, has_too_many_values
from stockade_gateway.e2b import connect
from stockade_gateway.e2b.process_routes import InputStep
from stockade_gateway.rpc.limits import check_values
from stockade_gateway.wiring.faces import app_of, server_of
from stockade_protos.gateway.v1 import sandbox_pb2
from stockade_services.errors import InvalidArgument

BOUNDS = {"array": "maxItems", "object": "maxProperties"}


def models(base=Body):
    for model in base.__subclasses__():
        if model is not App:  # A response, which repeats the fields of its request.
            yield model
        yield from models(model)


def unbounded(schema, path):
    if isinstance(schema, list):
        return [found for item in schema for found in unbounded(item, path)]
    if not isinstance(schema, dict):
        return []
    is_collection = schema.get("type") in list(BOUNDS) and "properties" not in schema
    own = [path] if is_collection and BOUNDS[schema["type"]] not in schema else []
    return own + [found for name, inner in schema.items() for found in unbounded(inner, f"{path}.{name}")]


def json_routes(rig):
    routes = iter_route_contexts(app_of(rig.gateway).routes)
    return [route for route in routes if getattr(route, "body_field", None) and "sign-in" not in route.path]


def test_the_search_finds_a_list_or_a_map_without_a_bound():
    assert len(unbounded(TypeAdapter(dict[str, list[int]] | None).json_schema(), "")) == 2


async def test_every_list_and_map_in_every_schema_has_a_bound(rig):
    schemas = {model.__qualname__: model.model_json_schema() for model in models()}
    for route in json_routes(rig):
        schemas[route.path] = TypeAdapter(route.body_field.field_info.rebuild_annotation()).json_schema()
    assert len(schemas) > 100
    assert [found for name, schema in schemas.items() for found in unbounded(schema, name)] == []


def test_one_item_too_many_is_refused_before_any_item_is_looked_at():
    tried = 0
    for model in models():
        for name, field in model.model_json_schema()["properties"].items():
            for form in field.get("anyOf", [field]):
                if (most := form.get(BOUNDS.get(form.get("type")))) is None:
                    continue
                wrong = (
                    [0] * (most + 1) if form["type"] == "array" else dict.fromkeys(map(str, range(most + 1)))
                )
                with pytest.raises((ValidationError, InvalidArgument)) as refusal:
                    model.model_validate({name: wrong})
                if name not in getattr(model, "unsupported", ()):
                    (fault,) = refusal.value.errors()
                    assert f"{name} can have at most {most} items" in fault["msg"]
                    tried += 1
    assert tried > 30


async def test_every_route_refuses_a_body_of_too_many_values(rig, org):
    body = json.dumps({"argv": [0] * (MAX_VALUES + 1)})
    routes = json_routes(rig)
    assert {"/v1/sandboxes/{sandbox_id}/exec", "/sandboxes"} <= {route.path for route in routes}
    for route in routes:
        path = route.path_format.format_map(dict.fromkeys(route.param_convertors, "1"))
        reply = await org.request(
            min(route.methods), path, content=body, headers={"Content-Type": "application/json"}
        )
        assert (reply.status_code, TOO_MANY_VALUES in reply.text) == (400, True), route.path
    with pytest.raises(InvalidArgument, match="values in all"):
        connect.parse(InputStep, body.encode())
    form = await org.post("/v1/templates/build", data={"name": "a", "build_args": body})
    assert TOO_MANY_VALUES in form.text
    assert (await org.post("/console/sign-in", data={"key": "k" * 20_000})).status_code == 413
    assert "5,000 lines" in (await org.post("/v1/sandboxes", json={"egress": {"text": "\n" * 5001}})).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_stands_in_a_string_is_not_counted_and_hides_nothing(encoding):
    chance = random.Random(1)
    for _ in range(20):
        text = "".join(chance.choices('"\\,[{\u2200\u5c22', k=chance.choice([3, 60_000])))
        for count, too_many in ((MAX_VALUES - 10, False), (MAX_VALUES + 1, True)):
            document = json.dumps({text: text, "argv": [0] * count}, ensure_ascii=False)
            assert has_too_many_values(document.encode(encoding)) == too_many


def collections_in(kind, seen=()):
    """The paths of fields that lead to each list and map of a protobuf message."""
    for field in kind.fields:
        if field.is_repeated:
            yield [field]
        elif field.message_type and field.message_type not in seen:
            yield from ([field, *rest] for rest in collections_in(field.message_type, (*seen, kind)))


def delimited(field, content):
    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    return varint(field.number << 3 | 2) + varint(len(content)) + content


@asynccontextmanager
async def grpc_face(rig):
    server, address = server_of(rig.gateway, "http://localhost"), f"unix:{rig.home.path}/face.sock"
    async with server.listen(address), grpc.aio.insecure_channel(address) as channel:
        yield server, channel


async def test_every_list_and_map_of_every_grpc_method_is_bounded(rig, org):
    key, tried = [("authorization", org.headers["Authorization"])], 0
    async with grpc_face(rig) as (server, channel):
        names = [name for name in server._services if name.startswith("stockade.")]
        for service in map(descriptor_pool.Default().FindServiceByName, names):
            for method in service.methods:
                for *outer, field in collections_in(method.input_type):
                    request = delimited(field, b"") * (MAX_VALUES + 1)
                    for parent in reversed(outer):
                        request = delimited(parent, request)
                    assert message_factory.GetMessageClass(method.input_type).FromString(request) is not None
                    call = channel.stream_stream(f"/{service.full_name}/{method.name}")(
                        [request], metadata=key
                    )
                    with pytest.raises(grpc.aio.AioRpcError) as refusal:
                        await call.read()
                    assert refusal.value.details() == TOO_MANY_VALUES, method.full_name
                    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
                    tried += 1
    assert tried > 15


def test_a_protobuf_message_is_counted_or_refused_whatever_its_bytes():
    request = sandbox_pb2.CreateSandboxRequest(template="base", env={"A": "b" * 300}, metadata={"c": "d"})
    request.options.update({"egress": {"allow": ["example.com"], "limits": {"connections": 2}}})
    whole, chance, refused = request.SerializeToString(), random.Random(2), 0
    check_values(whole, request.DESCRIPTOR)
    for _ in range(2000):
        damaged = bytearray(whole)
        struct.pack_into("H", damaged, chance.randrange(len(whole) - 1), chance.getrandbits(16))
        try:
            check_values(bytes(damaged), request.DESCRIPTOR)
        except InvalidArgument:
            refused += 1
    assert 0 < refused < 2000
