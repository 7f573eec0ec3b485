"""Builds, generations, findings and the approval policy."""

import json

from tests.gateway.inprocess.cases import case
from tests.gateway.inprocess.images import add_finding, built, start_build
from tests.harness.programs import program
from tests.templates.samples import advisory, publish

BUILDS = "SELECT id FROM template_builds WHERE org_id = :org ORDER BY id"
STATES = "SELECT state FROM generations WHERE org_id = :org ORDER BY created_at"
ACCEPTED = "SELECT accepted_by FROM findings JOIN generations g ON g.id = generation WHERE org_id = :org"
SCANNED = "SELECT scan_tried_at FROM generations WHERE org_id = :org"
NAMED = "SELECT id FROM generations WHERE org_id = :org AND deleted_at IS NULL"
POLICY = "SELECT org_id FROM template_policies WHERE org_id = :org"
FLASK = {"kind": "pypi", "name": "flask", "version": "1", "source": "flask", "source_version": "1"}
INVENTORY = json.dumps({"packages": [FLASK]})
SETTINGS = {"templates": {"upkeep_seconds": 3600}}


@case("POST /v1/templates/build", "template.build_started", BUILDS)
async def build_template(rig, org):
    return lambda: start_build(org)


@case("POST /v1/templates/{name}/rebake", "template.build_started", BUILDS)
async def rebake(rig, org):
    await built(org)
    return lambda: org.post("/v1/templates/web/rebake")


@case("DELETE /v1/templates/{name}", "template.deleted", NAMED)
async def delete_template(rig, org):
    await built(org)
    return lambda: org.delete("/v1/templates/web")


@case("POST /v1/templates/{name}/rollback", "template.rolled_back", STATES)
async def roll_back(rig, org):
    await org.post(f"/v1/generations/{await built(org)}/retire")
    return lambda: org.post("/v1/templates/web/rollback")


@case("POST /v1/generations/{generation}/approve", "template.approved", STATES)
async def approve(rig, org):
    generation = await built(org, hold=True)
    return lambda: org.post(f"/v1/generations/{generation}/approve")


@case("POST /v1/generations/{generation}/retire", "template.retired", STATES)
async def retire(rig, org):
    generation = await built(org)
    return lambda: org.post(f"/v1/generations/{generation}/retire")


@case("POST /v1/generations/{generation}/revoke", "template.revoked", STATES)
async def revoke(rig, org):
    generation = await built(org)
    return lambda: org.post(f"/v1/generations/{generation}/revoke")


@case("POST /v1/generations/{generation}/scan", "template.scanned", SCANNED)
async def scan(rig, org):
    generation = await built(org)
    program("osv-scanner", "see docs/images.md")
    await rig.sql(
        "UPDATE generations SET inventory = :listed WHERE id = :id", id=generation, listed=INVENTORY
    )
    publish(rig, "PyPI", advisory("1", "other", "2", ecosystem="PyPI"))
    return lambda: org.post(f"/v1/generations/{generation}/scan")


@case("POST /v1/findings/{finding}/accept", "finding.accepted", ACCEPTED)
async def accept_finding(rig, org):
    finding = await add_finding(rig, await built(org))
    return lambda: org.post(f"/v1/findings/{finding}/accept", json={"reason": "Not reachable.", "days": 1})


@case("PUT /v1/template-policy", "template.policy_changed", POLICY)
async def set_template_policy(rig, org):
    return lambda: org.put("/v1/template-policy", json={"approval": "manual"})
