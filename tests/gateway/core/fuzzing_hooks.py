"""Loaded by Schemathesis. It aims each call at real things, and keeps every destination on loopback."""

import json
import os

import schemathesis

GIVEN = json.loads(os.environ["FUZZING"])
DEAD_END = f"127.0.0.1:{GIVEN['dead_end']}"
DESTINATIONS = {
    "url": f"http://{DEAD_END}/",
    "issuer": f"https://{DEAD_END}",
    "git_url": f"http://{DEAD_END}/a.git",
    "image_ref": f"{DEAD_END}/a",
    "dockerfile": f"FROM {DEAD_END}/a",
    "destination": DEAD_END,
    "address": "127.0.0.1",
    "kms_key_id": "alias/none",
}
OPERATORS = (
    "/v1/orgs",
    "/v1/operators",
    "/v1/hosts",
    "/v1/audit/branch-protection",
    "/v1/audit/changes",
    "/v1/audit/keys",
    "/v1/encryption/rotate-root",
)
ENDINGS = ("/lifecycle", "/pause", "/hibernate", "/{sandbox_id}")


@schemathesis.hook
def before_call(context, case, kwargs):
    path, ids = case.operation.path, case.path_parameters or {}
    key = GIVEN["operator_key" if path.startswith(OPERATORS) else "api_key"]
    case.headers["Authorization"] = f"Bearer {key}"
    if "sandbox_id" in ids:
        ids["sandbox_id"] = GIVEN["expendable" if path.endswith(ENDINGS) else "sandbox"]
    if "process_id" in ids:
        ids["process_id"] = GIVEN["process"]
    # It reuses ids from replies, and would revoke its own keys or close the only host.
    ids.update({name: "spared" for name, value in ids.items() if value in GIVEN["spared"]})
    if "org" in ids and case.method.upper() != "DELETE":
        ids["org"] = GIVEN["spare_org"]
    for fields in (case.body, case.query):
        if isinstance(fields, dict):
            fields.update({name: value for name, value in DESTINATIONS.items() if fields.get(name)})
    # These two would stream for as long as the sandbox lives.
    if path.endswith("/{sandbox_id}/logs") and case.query:
        case.query.pop("follow", None)
    if path.endswith("/fs/watch") and case.query and case.query.get("path"):
        case.query["path"] = "/none"
