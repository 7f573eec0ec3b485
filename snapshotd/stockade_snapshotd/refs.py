"""From the name of a bundle to its place: `<org>/<kind>/<id>/<version>/`, in the store and in the cache."""

import re

from stockade_protos.snapshot.v1.store_pb2 import KIND_UNSPECIFIED, Access, Kind, Ref
from stockade_services.errors import InvalidArgument
from stockade_services.keys import KEY_BYTES

_NAME = re.compile(r"[A-Za-z0-9][\w.:-]{0,127}", re.ASCII)
# No name starts with an underscore, so these two collide with none.
_PLATFORM = "_platform"
_NO_VERSION = "_"


def check_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidArgument(
            f"{name[:40]!r} is not a valid {what}: use 1 to 128 letters, digits and _ . : -, "
            "starting with a letter or a digit."
        )
    return name


def check_access(access: Access) -> None:
    prefix_of(access.ref)
    if access.ref.org_id and len(access.key) != KEY_BYTES:
        raise InvalidArgument(f"The {describe(access.ref)} is an org's, so it needs a {KEY_BYTES}-byte key.")
    if access.key and not access.ref.org_id:
        raise InvalidArgument(f"The {describe(access.ref)} has a key but no org, and would not be sealed.")


def prefix_of(ref: Ref) -> str:
    """The prefix of exactly one bundle."""
    version = check_name(ref.version, "version") if ref.version else _NO_VERSION
    return f"{_owner(ref)}/{_kind(ref)}/{check_name(ref.id, 'bundle id')}/{version}/"


def scope_of(ref: Ref) -> str:
    """The prefix of one bundle, of all its versions, or of all that an org has."""
    if ref.org_id and ref == Ref(org_id=ref.org_id):
        return f"{_owner(ref)}/"
    return prefix_of(ref) if ref.version else prefix_of(ref).removesuffix(f"{_NO_VERSION}/")


def describe(ref: Ref) -> str:
    return f"{_kind(ref)} {ref.id}" + (f" (version {ref.version})" if ref.version else "")


def _owner(ref: Ref) -> str:
    return check_name(ref.org_id, "org id") if ref.org_id else _PLATFORM


def _kind(ref: Ref) -> str:
    if ref.kind == KIND_UNSPECIFIED or ref.kind not in Kind.values():
        raise InvalidArgument("The bundle has no kind.")
    return Kind.Name(ref.kind).removeprefix("KIND_").lower()
