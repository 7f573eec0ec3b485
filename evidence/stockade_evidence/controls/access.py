"""The control over who reaches a sandbox."""

from datetime import timedelta

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.record import Record, moment, shown

# A request that was let in just before its key ended is recorded just after.
IN_FLIGHT = timedelta(seconds=60)
# Recorded as they begin, so their time says when the key was used.
BEGINNINGS = (
    "sandbox.created",
    "sandbox.woken",
    "sandbox.exec_started",
    "ingress.opened",
    "ingress.url_signed",
)
# Recorded as they finish, which may be much later.
_TRANSFERS = ("sandbox.file_read", "sandbox.file_written", "snapshot.created")


class Access(Control):
    definition = Definition(
        "access",
        "Access",
        "A sandbox is reached only with a valid key of its org that no operator stands behind, "
        "by an operator under break-glass, or through an app that its org made public.",
        "creates, commands, transfers and connections in the window",
        ("CC6.1", "CC6.2", "CC6.3"),
        ("AC-2", "AC-3", "AC-6", "AC-6(9)", "IA-5"),
        ("KSI-IAM-ELP", "KSI-IAM-JIT", "KSI-IAM-SNU"),
    )

    def see(self, record: Record) -> None:
        if record.at not in self.window or not record.done:
            return
        actor = record.event["actor"]
        if record.name == "break_glass.opened":
            self.reported_apart["break-glass grants"] += 1
        elif record.name == "key.claimed" and record.details.get("again"):
            self.exception(record, "was claimed with an operator's key, after the org's own keys had ended")
        elif record.name == "key.created" and self._backer(record):
            self.reported_apart["keys that an operator stands behind"] += 1
        elif record.details.get("kind") == "hibernation" or actor["type"] == "system":
            return  # Neither shows the sandbox's content to anyone.
        elif actor["type"] == "anonymous" and (invited := self._invited(record)):
            self.reported_apart[invited] += 1
        elif record.name in BEGINNINGS + _TRANSFERS:
            self.population += 1
            if fault := self._fault(record):
                self.exception(
                    record, f"{fault} ({record.name} on {record.resource})", actor["id"] or "anonymous"
                )

    def _invited(self, record: Record) -> str | None:
        """What a caller with no key may do. PostgreSQL asks for its own password, once it is awake."""
        woke = record.details.get("purpose") if record.name == "sandbox.woken" else None
        if woke == "database":
            return "wakes of a database by a connection"
        app = self.history.public_apps.get((record.event["tenant"]["org_id"], record.event["actor"]["id"]))
        visit = woke == "app" or (record.name == "ingress.opened" and record.details.get("via") == "app")
        if visit and app and True in app.during(record.at - IN_FLIGHT, record.at):
            return "visits to public apps"
        return None

    def _fault(self, record: Record) -> str | None:
        kind, who = record.event["actor"]["type"], record.event["actor"]["id"]
        org_id = record.event["tenant"]["org_id"]
        if kind == "operator":
            covered = any(self._covers(grant, record) for grant in self.history.grants.get((org_id, who), ()))
            return None if covered else "is an operator who had no break-glass grant"
        key = self.history.keys.get(who)
        named = record.event["actor"]["subject"] if kind == "operator_key" else None
        if backer := named or (key and self._backer(key)):
            return f"is a key that the operator {backer} stands behind, and was used without break-glass"
        if kind != "api_key" or key is None or key.event["tenant"]["org_id"] != org_id:
            return "is not a recorded key of this org"
        if "sandboxes" not in (key.details.get("scopes") or ()):
            return "lacks the scope for sandboxes"
        ends = [end for end in (self.history.revoked.get(who), moment(key.details.get("expires_at"))) if end]
        if ends and record.name in BEGINNINGS and record.at > min(ends) + IN_FLIGHT:
            return f"was used after it ended at {shown(min(ends))}"
        return None

    def _backer(self, key: Record) -> str | None:
        """The first release named no operator behind a key, so there the chain of makers is followed.

        It is not followed to an org's first key: making another with that was how a tenant got its own.
        """
        made = key
        for _ in self.history.keys:
            actor = made.event["actor"]
            if "operator_id" in made.details:
                backer = made.details["operator_id"]
                return str(backer if actor["type"] == "system" else actor["subject"]) if backer else None
            if actor["type"] == "operator":
                return (
                    str(actor["subject"])
                    if made.id == key.id or made.details.get("name") != "first"
                    else None
                )
            if actor["id"] == made.resource or actor["id"] not in self.history.keys:
                break
            made = self.history.keys[actor["id"]]
        return None

    def _covers(self, grant: Record, record: Record) -> bool:
        ends = [moment(grant.details.get("expires_at")) or grant.at, self.history.revoked.get(grant.resource)]
        in_time = grant.at <= record.at <= min(end for end in ends if end) + IN_FLIGHT
        concerned = (None, record.resource, record.details.get("sandbox_id"), record.details.get("parent_id"))
        return in_time and grant.details.get("sandbox_id") in concerned
