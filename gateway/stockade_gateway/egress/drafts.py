"""Turns what a person wrote, as fields or as a policy file, into a clean policy."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network

from stockade_gateway.core.bodies import check_lines
from stockade_gateway.core.principal import Principal
from stockade_gateway.core.tables import now
from stockade_gateway.egress.model import (
    MAX_REASON_LENGTH,
    MAX_SECRETS,
    Approval,
    Ceiling,
    CeilingRequest,
    NewEntry,
    Policy,
    PolicyRequest,
)
from stockade_services.egress_rules import MAX_ENTRIES, BadEntry, Entry, Mode
from stockade_services.errors import InvalidArgument
from stockade_services.fixed_rules import PRIVATE_NETWORKS

_MAX_ENTRIES_BYTES = 200_000
_DIRECTIVE = re.compile(r"(mode|secret)\s*:\s*(?![0-9*][0-9-]*(?:/\w+)?\Z)(\S+)", re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))


@dataclass(frozen=True)
class Line:
    place: str
    destination: str
    reason: str


@dataclass
class PolicyFile:
    mode: Mode | None = None
    lines: list[Line] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)


def parse_file(text: str) -> PolicyFile:
    """One destination a line, with `# its reason` after it; also `mode: MODE` and `secret: NAME`."""
    check_lines(text, "A policy file")
    parsed = PolicyFile()
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.translate(_INVISIBLE)), 1):
        content, *comment = re.split(r"(?:^|\s)#", line, maxsplit=1)
        content, place = content.strip(), f"Line {number}"
        directive = _DIRECTIVE.fullmatch(content)
        if directive and directive[1].lower() == "secret":
            parsed.secrets.append(directive[2])
        elif directive:
            if directive[2].lower() not in list(Mode) or parsed.mode:
                raise _refusal(place, f"a file has one mode, out of {', '.join(Mode)}")
            parsed.mode = Mode(directive[2].lower())
        elif content:
            parsed.lines.append(Line(place, content, "".join(comment).strip()))
        if len(parsed.lines) > MAX_ENTRIES or len(parsed.secrets) > MAX_SECRETS:
            raise _refusal(place, f"a policy has at most {MAX_ENTRIES} entries and {MAX_SECRETS} secrets")
    return parsed


def render_file(entries: Iterable[tuple[str, str]], secrets: Iterable[str] = ()) -> str:
    """The file of an allow-list with these destinations and reasons."""
    lines = [f"mode: {Mode.ALLOW_LIST}", *(f"secret: {name}" for name in secrets)]
    lines += [f"{destination}  # {' '.join(reason.split())}" for destination, reason in entries]
    return "\n".join(lines) + "\n"


def draft_policy(
    principal: Principal, name: str, version: int, request: PolicyRequest, previous: Sequence[Approval] = ()
) -> Policy:
    written = parse_file(request.text or "")
    mode = request.mode or written.mode or Mode.ALLOW_LIST
    lines = [*_lines("allow", request.allow), *written.lines]
    secrets = sorted({*request.secrets, *written.secrets})
    if mode is Mode.DENY_ALL and (lines or secrets):
        raise _refusal("The policy", "deny-all takes no entries and no secrets")
    return Policy(
        name=name,
        version=version,
        mode=mode,
        allow=_approve(principal, lines, request.reason, previous),
        secrets=secrets,
        limits=request.limits,
        created_by=_approver(principal),
        created_at=now(),
    )


def draft_ceiling(operator: Principal, request: CeilingRequest, previous: Ceiling) -> Ceiling:
    if request.allow is not None and request.mode is not Mode.ALLOW_LIST:
        raise _refusal("The ceiling", "only the allow-list mode can be bounded by a list")
    ranges = list(_lines("private_ranges", request.private_ranges))
    for line in ranges:
        entry = _entry(line)
        network = entry.host if entry.ports is None else None
        if not (isinstance(network, IPv4Network) and any(map(network.subnet_of, PRIVATE_NETWORKS))):
            raise _refusal(line.place, f"it must be a CIDR within {', '.join(map(str, PRIVATE_NETWORKS))}")
    bounds = _approve(operator, _lines("allow", request.allow or []), request.reason, previous.allow or [])
    return Ceiling(
        mode=request.mode,
        allow=None if request.allow is None else bounds,
        private_ranges=_approve(operator, ranges, request.reason, previous.private_ranges),
        limits=request.limits,
    )


def _approve(
    principal: Principal, lines: Iterable[Line], reason: str, previous: Sequence[Approval]
) -> list[Approval]:
    """An entry that has not changed keeps the approval that it had."""
    earlier = {approval.destination: approval for approval in previous}
    approvals: dict[str, Approval] = {}
    size = 0
    for line in lines:
        destination = str(_entry(line))
        if destination in approvals:
            continue
        approval = earlier.get(destination)
        if approval is None or line.reason not in ("", approval.reason):
            why = (line.reason or reason).strip()
            if not 0 < len(why) <= MAX_REASON_LENGTH:
                raise _refusal(
                    line.place,
                    f"say why {destination} is allowed, in at most {MAX_REASON_LENGTH} characters: "
                    "after a # on its line, or as one reason for the whole policy",
                )
            approval = Approval(
                destination=destination, reason=why, approved_by=_approver(principal), approved_at=now()
            )
        approvals[destination] = approval
        # The whole policy goes into one event, as ASCII.
        size += len(ascii(approval.reason + approval.approved_by)) * 3 // 2 + len(destination) + 50
        if len(approvals) > MAX_ENTRIES or size > _MAX_ENTRIES_BYTES:
            raise _refusal(
                line.place, f"a policy holds {MAX_ENTRIES} entries and {_MAX_ENTRIES_BYTES // 1000} kB"
            )
    return list(approvals.values())


def _lines(field_name: str, entries: Iterable[str | NewEntry]) -> Iterator[Line]:
    for index, entry in enumerate(entries):
        destination, reason = (entry, "") if isinstance(entry, str) else (entry.destination, entry.reason)
        yield Line(f"{field_name}[{index}]", destination, reason)


def _entry(line: Line) -> Entry:
    try:
        return Entry.parse(line.destination)
    except BadEntry as error:
        raise _refusal(line.place, str(error)) from None


def _approver(principal: Principal) -> str:
    known = principal.subject == principal.actor_id
    return principal.actor_id if known else f"{principal.subject} ({principal.actor_id})"


def _refusal(place: str, cause: str) -> InvalidArgument:
    return InvalidArgument(f"{place}: {cause}.", code="invalid_egress_policy")
