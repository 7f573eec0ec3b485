"""Holding each answer against the install's own records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from stockade.answers.library import Answer
from stockade.errors import InvalidRequest

Facts = Mapping[str, Any]
"""An assessment, as `client.evidence.assessment()` gives it."""
Outcome = tuple[bool | None, str]
"""Whether it holds, or None if the records cannot say, and what was seen."""
Status = Literal["holds", "false", "unverified", "stale", "company"]

STALE_DAYS = 180
_HARDWARE = ("firecracker-microvm", "qemu-kvm-microvm")
_ENFORCING = ("deny-all", "allow-list")
_DEFAULT_RETENTION = {"security-audit": 365, "metrics": 90, "http-request": 30, "egress": 30}


def _every_host(fact: str, allowed: Sequence[str]) -> Callable[[Facts], Outcome]:
    def check(facts: Facts) -> Outcome:
        hosts = facts["configuration"]["hosts"]
        if not hosts:
            return None, "no host is recorded"
        wrong = [f"{host['id']} has {fact} {host[fact]}" for host in hosts if host[fact] not in allowed]
        return not wrong, ", ".join(wrong[:3])

    return check


def _setting(section: str, name: str, holds: Callable[[Any], object]) -> Callable[[Facts], Outcome]:
    def check(facts: Facts) -> Outcome:
        recorded = facts["configuration"][section]
        if not recorded or name not in recorded:
            return None, f"{section}.{name} is not recorded"
        return bool(holds(recorded[name])), f"{section}.{name} is {recorded[name]}"

    return check


def _default_deny(facts: Facts) -> Outcome:
    """An org that has never changed its egress has the built-in default and ceiling, which enforce."""
    opened = [
        f"the {name.replace('_', ' ')} of {org} is {mode}"
        for org, modes in facts["configuration"]["egress"].items()
        for name, mode in modes.items()
        if mode not in _ENFORCING
    ]
    return not opened, ", ".join(opened[:3])


def _tls(facts: Facts) -> Outcome:
    configuration = facts["configuration"]
    if (configuration["storage"] or {}).get("tls") is False:
        return False, "the object store is reached without TLS"
    if (configuration["gateway"] or {}).get("tls"):
        return True, ""
    return None, "the gateway has no certificate, and the records cannot see a proxy in front of it"


def _no_fips_mode(facts: Facts) -> Outcome:
    in_mode = [module["module"] for module in facts["cryptography"] if module["fips_mode"]]
    return (
        (not in_mode, f"{', '.join(in_mode)} runs in FIPS mode")
        if facts["cryptography"]
        else (None, "no module is recorded")
    )


CHECKS: dict[str, Callable[[Facts], Outcome]] = {
    "microvms": _every_host("boundary", (*_HARDWARE, "qemu-emulated")),
    "hardware-virtualisation": _every_host("boundary", _HARDWARE),
    "disk-encryption": _every_host("disk_encryption", ("encrypted", "attested")),
    "sealed-storage": _setting("storage", "cipher", lambda cipher: cipher == "AES-256-GCM"),
    "root-key": _setting("root_key", "root_kind", lambda kind: kind in ("file", "kms")),
    "root-key-in-kms": _setting("root_key", "root_kind", lambda kind: kind == "kms"),
    "default-retention": _setting("log", "retention_days", lambda days: days == _DEFAULT_RETENTION),
    "signed-log": _setting("log", "signature_algorithms", bool),
    "object-lock": _setting("log", "archive", lambda archive: archive and archive.get("object_lock")),
    "default-deny": _default_deny,
    "tls": _tls,
    "no-fips-mode": _no_fips_mode,
}


def _check(name: str, facts: Facts) -> Outcome:
    """`passes:X` needs the control to pass. `no-exceptions:X` also holds when nothing has happened yet."""
    kind, _, control_id = name.partition(":")
    control = next((control for control in facts["controls"] if control["id"] == control_id), None)
    if control and kind in ("passes", "no-exceptions"):
        if control["result"] == "fail":
            return False, "{culprit} {reason}".format(**control["exceptions"][0])
        return (
            (None, "the control has no data")
            if (kind, control["result"]) == ("passes", "no data")
            else (True, "")
        )
    if name not in CHECKS:
        known = ", ".join([*CHECKS, "passes:CONTROL", "no-exceptions:CONTROL"])
        raise InvalidRequest(f"There is no check {name!r}. They are: {known}.")
    return CHECKS[name](facts)


def evidence_exists(reference: str, library: Path) -> bool:
    """A file of an installed Stockade package, or one beside the library. A link is taken on trust."""
    if "://" in reference:
        return True
    package, _, inside = reference.partition("/")
    spec = find_spec(package) if package.isidentifier() and package.startswith("stockade") else None
    if spec and spec.submodule_search_locations:
        return Path(spec.submodule_search_locations[0], inside).exists()
    return (library.parent / reference).exists()


@dataclass(frozen=True)
class Verdict:
    id: str
    status: Status
    why: str = ""
    only_old: bool = False
    """It is stale for its date alone, so `--update` may renew it."""


def verify(answer: Answer, facts: Facts, library: Path, today: date, stale_days: int = STALE_DAYS) -> Verdict:
    if not answer.answer.strip():
        return Verdict(answer.id, "company", "only the company can answer")
    outcomes = [(name, *_check(name, facts)) for name in answer.checks]
    verdicts: tuple[tuple[bool | None, Status], ...] = ((False, "false"), (None, "unverified"))
    for value, status in verdicts:
        if reasons := [f"{name}: {seen}" for name, holds, seen in outcomes if holds is value]:
            return Verdict(answer.id, status, "; ".join(reasons))
    if not (outcomes or answer.company):
        return Verdict(answer.id, "unverified", "it names no check")
    if missing := [reference for reference in answer.evidence if not evidence_exists(reference, library)]:
        return Verdict(answer.id, "stale", f"its evidence is gone: {', '.join(missing)}")
    if not answer.last_verified or not timedelta(-1) <= today - answer.last_verified <= timedelta(stale_days):
        return Verdict(
            answer.id, "stale", f"last verified {answer.last_verified or 'never'}", only_old=bool(outcomes)
        )
    return (
        Verdict(answer.id, "holds") if outcomes else Verdict(answer.id, "company", "the company's own word")
    )
