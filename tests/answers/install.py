"""What the records of a healthy install say, and filling a sheet against them."""

import csv
import io
from copy import deepcopy
from datetime import UTC, datetime, time
from importlib.metadata import version

from stockade.answers import library
from stockade.answers.deciding import Knowledge
from stockade.answers.filling import Questionnaire
from stockade.answers.records import Records

ANSWERS = library.load()
TEXT = {answer.id: answer.text for answer in ANSWERS}
NOW = datetime.combine(max(answer.last_verified for answer in ANSWERS if answer.checks), time(12), UTC)
RUNS, FIPS = "Do you execute customer-supplied code?", "Is your encryption FIPS validated?"
AT_REST = "Is customer data encrypted at rest?"
CONTROLS = {name.partition(":")[2] for answer in ANSWERS for name in answer.checks if ":" in name}
_HEALTHY = {
    "controls": [{"id": name, "result": "pass", "reported_apart": {}} for name in CONTROLS],
    "in_force": {
        "recorded_since": "2020-01-01T00:00:00Z",
        "hosts": [{"id": "h", "boundary": "firecracker-microvm", "disk_encryption": "encrypted"}],
        "branch": [{"required_checks": ["gate", "test"]}],
        "gateway": [{"tls": True}],
        "storage": [{"cipher": "AES-256-GCM", "tls": True}],
        "root_key": [{"root_kind": "kms"}],
        "egress": [{"org": "acme", "default_mode": "deny-all", "ceiling_mode": "allow-list"}],
        "log": [
            {
                "retention_days": {"security-audit": 365, "metrics": 90, "http-request": 30, "egress": 30},
                "signature_algorithms": ["Ed25519"],
                "archive": {"object_lock": True},
            }
        ],
    },
    "cryptography": [{"module": "m", "fips_mode": False}],
    "inventory": {"services": [{"version": version("stockade")}]},
    "webhooks": [{"event": "webhook.created", "resource": {"id": "w"}, "details": {"events": ["alert.*"]}}],
}


def healthy():
    return deepcopy(_HEALTHY)


def unencrypted():
    facts = healthy()
    facts["in_force"]["hosts"][0]["disk_encryption"] = "unknown"
    return facts


def knowing(answers=ANSWERS, facts=None):
    return Knowledge(answers, Records(lambda *_: facts or healthy(), library.BUNDLED, now=NOW))


def fill(path, answers=ANSWERS, facts=None):
    """The filled file, and its rows."""
    sheet, knowledge = Questionnaire(path), knowing(answers, facts)
    decisions = sheet.decide(knowledge)
    return sheet.filled(decisions), sheet.rows(decisions, knowledge)


def write_csv(path, *rows, header=("Question", "Answer", "Comments")):
    text = io.StringIO()
    csv.writer(text).writerows([header, *([row] if isinstance(row, str) else row for row in rows)])
    path.write_bytes(text.getvalue().encode())
    return path


def read_csv(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))[1:]
