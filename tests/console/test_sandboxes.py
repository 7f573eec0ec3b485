"""Sandboxes, their denials, and the other things that an org runs."""

import shlex

from typer.testing import CliRunner

from stockade.cli import egress, listing
from tests.console.reading import fault, follow, rows, submit, text
from tests.console.seed import MARKUP
from tests.gateway.inprocess.rig import ok
from tests.harness.programs import eventually


def test_ended_sandboxes_are_listed_with_how_they_ended_and_found_by_label_and_state(site, visit):
    page = visit("sandboxes")
    first = rows(page)
    follow(page, "Older")
    assert (len(first), len({*first, *rows(page)})) == (50, 55)
    submit(page, {"Label or id": "team=search"})
    living, crashed, ended = rows(page)
    assert site.living in living and "running" in living
    assert site.crashed in crashed and "Crashed" in crashed and MARKUP in crashed
    assert site.ended in ended and "Deleted on request" in ended
    for fields, expected in [
        ({"State": "Ended"}, [crashed, ended]),
        ({"How it ended": "Crashed"}, [crashed]),
        ({"How it ended": "Any", "Label or id": " team = search, job=index"}, [ended]),
        ({"Label or id": "INDE"}, [ended]),
        ({"Label or id": site.crashed}, [crashed]),
        ({"Label or id": f"note={MARKUP}"}, [crashed]),
        ({"Label or id": "team=sea"}, []),
    ]:
        submit(page, fields)
        assert rows(page) == expected, fields
    assert "Nothing matches" in text(page)
    assert rows(visit("sandboxes?label=team%3Dsearch", site.empty.key)) == []


def test_a_sandboxs_page_has_its_exit_codes_policies_denials_and_usage(site, visit):
    page = visit("sandboxes", site.runner_key)
    follow(page, site.ended)
    assert "exit code 137" in rows(page, "commands")[0]
    assert "pypi.example" in rows(page, "policies")[0]
    assert len(rows(page, "denials")) == 4
    assert "Processor time 1 min 40 s" in text(page) and page.locator(".plot").count() == 4
    assert "runner" not in text(page), "who acted is for those who may read the log"
    follow(page, "Older")
    assert ["exit code 0" in row for row in rows(page, "commands")] == [True, True]
    (running,) = rows(visit(f"sandboxes/{site.living}"), "commands")
    assert "Has not ended" in running and "runner" in running
    theirs = visit(f"sandboxes/{site.ended}", site.empty.key)
    assert (theirs.status, text(theirs)) == (404, text(visit("sandboxes/sbxnone", site.empty.key)))


def test_denials_page_filter_and_say_why(site, visit):
    page = visit("egress")
    assert "there are older ones" in text(page)
    follow(page, "Older")
    follow(page, "Older")
    assert "oldest.example" in rows(page)[-1]
    submit(page, {"Destination": "oldest.example:443"})
    (row,) = rows(page)
    assert "No entry of the policy matches it" in row
    submit(page, {"Destination": "", "Sandbox id": site.ended, "Why": "A mining pool's port"})
    (row,) = rows(page)
    assert "No policy can allow this" in row and "stockade" not in row
    assert "no command is offered" in rows(visit(f"egress?sandbox={site.crashed}"))[0]
    assert "No denial is on record" in text(visit("egress", site.empty.key))
    seen = text(visit("egress", site.operator_key))
    assert "each org's own log" in seen and "No denial" not in seen


def test_the_command_beside_a_denial_allows_it_and_keeps_what_was_allowed(site, visit):
    def allowed(destination, **under):
        asked = {"destination": destination, **under}
        return ok(site.run(lambda: site.acme.post("/v1/egress/check", json=asked)))["allowed"]

    def run_what_is_offered_for(destination):
        offered = shlex.split(text(visit(f"egress?destination={destination}"), ".command"))
        keys = {"STOCKADE_API_KEY": site.acme.key, "STOCKADE_OPERATOR_KEY": site.operator_key}
        result = CliRunner().invoke(egress.app, offered[2:], env={"STOCKADE_URL": site.url, **keys})
        assert (offered[:2], result.exit_code) == (["stockade", "egress"], 0), result.exception

    for destination, under in [
        ("files.example", {"egress": "ci"}),
        ("api.example", {"sandbox_id": site.living}),
    ]:
        assert not allowed(destination, **under)
        run_what_is_offered_for(destination)
        assert allowed(destination, **under)
    assert allowed("pypi.example", egress="ci")
    run_what_is_offered_for("10.4.0.9")
    ceiling = ok(site.run(site.acme.get, "/v1/egress"))["ceiling"]
    assert [one["destination"].removesuffix("/32") for one in ceiling["private_ranges"]] == ["10.4.0.9"]


def test_the_api_and_the_command_list_ended_sandboxes_by_label(site, monkeypatch, capsys):
    def listed(status):
        return site.run(site.acme.get, f"/v1/sandboxes?metadata=team=search&status={status}")

    assert [one["end_reason"] for one in ok(listed("ended"))] == ["client_kill", "crashed"]
    assert len(ok(listed("all"))) == len(ok(listed("running, ended"))) == 3
    assert listed("over").status_code == 400
    monkeypatch.setenv("STOCKADE_URL", site.url)
    monkeypatch.setenv("STOCKADE_API_KEY", site.runner_key)
    listing.ls(everything=True, metadata=["job=index"])
    assert {site.ended, "client_kill"} <= set(capsys.readouterr().out.split())


def test_a_database_is_shown_with_who_can_reach_it_and_without_its_password(site, visit):
    page = visit("databases?q=ORD")
    follow(page, site.database)
    assert "orders" in text(page, "h1") and site.living in rows(page, "grants")[0]
    assert site.password not in page.content()
    assert ["owner" in row for row in rows(page, "users")] == [True]
    seen = text(visit(f"databases/{site.database}", site.runner_key))
    assert "You have not been granted it" in seen and "owner" not in seen and site.living not in seen
    assert visit(f"databases/{site.database}", site.empty.key).status == 404
    assert "stockade database create" in text(visit("databases", site.empty.key), ".empty code")
    assert "site" in rows(visit("apps?status=running"))[0]


def test_findings_page_and_filter(site, visit):
    page = visit("images")
    follow(page, "51")
    assert len(rows(page)) == 50
    follow(page, "Next")
    assert "51 to 51 of 51" in text(page)
    submit(page, {"Severity": "Critical"})
    (row,) = rows(page)
    assert "openssl" in row and "Fixed in 3.1" in row and MARKUP in row


def test_usage_is_shown_against_the_limits_with_plots(site, visit):
    page = visit("usage")
    used = ok(site.run(site.acme.get, "/v1/usage"))["sandboxes"]["used"]
    assert f"Sandboxes {used} of 12" in text(page)
    created = page.locator(".plot", has_text="Sandboxes created").locator("rect title").all_text_contents()
    ((total,),) = site.run(site.install.sql, "SELECT count(*) FROM sandboxes WHERE org_id = 'org_acme'")
    assert sum(int(label.split()[-1]) for label in created) == total
    assert "of 12 " not in text(visit("usage?org=acme", site.empty.key))
    assert "of 12 " in text(visit("usage?org=acme", site.operator_key))
    assert "no such org" in fault(visit("usage?org=nobody", site.operator_key), "Org")


def test_operators_see_hosts_with_capacity_versions_failing_jobs_and_alerts(site, visit):
    page = visit("hosts", site.operator_key)
    assert "answer 2 of 2" in text(page)
    assert all(
        fact in rows(page)[0] for fact in ("host-001", "210 GiB of 256 GiB", "Stockade 9.8.7", "1.13.1")
    )
    assert "Firewall drift" in rows(page, "alerts")[0]
    assert "Store volume vol1 acme" in rows(page, "jobs")[0]
    assert {"auditd", "gateway"} <= {row.split()[0] for row in rows(page, "services")}
    submit(page, {"Search the lists below": "Firewall drift"})
    assert (len(rows(page, "alerts")), rows(page, "jobs")) == (1, [])
    site.install.hosts["host-002"].down = True
    try:
        eventually(
            lambda: "answer 1 of 2" in text(visit("hosts", site.operator_key)), "the host to fall silent"
        )
        page.reload()  # It may have fallen silent while that page was being made.
        assert "host-002" in rows(page)[0] and "not answering" in rows(page)[0]
    finally:
        site.install.hosts["host-002"].down = False
    assert visit("hosts").status == 403
