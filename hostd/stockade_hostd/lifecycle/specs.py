"""What a request for a sandbox must satisfy."""

import re

from stockade_protos.common.v1.common_pb2 import Caller
from stockade_protos.host.v1.host_pb2 import Lifetime, SandboxSpec
from stockade_services.errors import InvalidArgument
from stockade_services.keys.sealing import KEY_BYTES

SANDBOX_ID = re.compile(r"[a-z0-9]{1,40}")
_MAX_DEADLINE_MS = 100 * 365 * 86_400_000
_MAX_METADATA_CHARACTERS = 20_000


def check_spec(caller: Caller, spec: SandboxSpec) -> None:
    if not caller.tenant.org_id:
        raise InvalidArgument("A sandbox needs an org to own it.")
    if not SANDBOX_ID.fullmatch(spec.id):
        raise InvalidArgument("A sandbox's id is 1 to 40 lowercase letters and digits.")
    if sum(len(key) + len(value) for key, value in spec.metadata.items()) > _MAX_METADATA_CHARACTERS:
        raise InvalidArgument(f"A sandbox's metadata can have {_MAX_METADATA_CHARACTERS} characters at most.")
    if len(spec.env_key) not in (0, KEY_BYTES):
        raise InvalidArgument(f"The key of a sandbox's environment has {KEY_BYTES} bytes.")
    check_lifetime(spec.lifetime)


def check_lifetime(lifetime: Lifetime) -> None:
    if max(lifetime.ttl_ms, lifetime.idle_ms) > _MAX_DEADLINE_MS:
        raise InvalidArgument("A deadline can be 100 years away at most. Use 0 for none.")
