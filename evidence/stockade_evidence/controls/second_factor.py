"""The control over how people prove who they are."""

from stockade_evidence.controls.control import Control, Definition
from stockade_evidence.controls.record import Record

SECOND_FACTOR = "oidc+second_factor"
BY_KEY_ALONE = "console sign-ins and operators' acts by a key alone, where there was no provider"
# Requests, which are not changes, and what a pipeline or a timer records with an operator's key.
_NOT_ACTS = ("http.", "auth.", "backup.", "branch_protection.", "change.", "console.signed_out")


class SecondFactor(Control):
    definition = Definition(
        "second-factor",
        "Second factor",
        "Where an org or the operators have an identity provider, each sign-in there takes a second factor, "
        "and nobody enters the console or acts there as an operator without one.",
        "sign-ins and operators' acts under an identity provider in the window",
        ("CC6.1", "CC6.6"),
        ("IA-2", "IA-2(1)", "IA-2(2)"),
        (),
    )

    def see(self, record: Record) -> None:
        if record.at not in self.window or not record.done:
            return
        actor, logs = record.event["actor"], {record.event["tenant"]["org_id"]}
        if actor["type"] == "operator" and not record.name.startswith(_NOT_ACTS):
            logs.add("")
        elif record.name not in ("person.signed_in", "console.signed_in"):
            return
        method = actor.get("authentication", "")
        # Once a period has had a provider, deleting it excuses nothing.
        had_provider = any(
            True in self.history.providers[log].during(self.window.start, record.at) for log in logs
        )
        if not (had_provider or method.startswith("oidc")):
            self.reported_apart[BY_KEY_ALONE] += 1
            return
        self.population += 1
        if method == "oidc":
            who = actor.get("person_id") or actor["id"]
            self.exception(record, f"({actor.get('person')}) signed in without a second factor", who)
        elif method != SECOND_FACTOR:
            self.exception(record, f"({actor['subject']}) used a key alone ({record.name})", actor["id"])
