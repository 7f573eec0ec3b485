"""Deliveries to a receiver in the tests' own network."""

import asyncio
import base64
import hmac
import json
import secrets

import pytest

from stockade_auditd.webhooks import delivery
from stockade_auditd.webhooks.delivery import Courier
from stockade_auditd.webhooks.registry import Webhooks
from stockade_services.errors import InvalidArgument, NotFound
from tests.auditd.logbook import ORG, caller, event, open_logbook
from tests.auditd.ocsf_schema import ocsf_faults
from tests.harness.internet import PRIVATE_ADDRESS
from tests.harness.programs import PATIENCE


@pytest.fixture
async def book(tmp_path, database_url):
    async with open_logbook(
        tmp_path / "home", database_url=database_url, webhook_retry_seconds=0.01
    ) as opened:
        yield opened


def receiver(internet, *statuses):
    """Answers with each of `statuses` once, and then with 200."""
    answers = iter(statuses)
    name = f"siem{secrets.token_hex(3)}.test"
    return internet.serve(
        name, lambda _: (next(answers, 200), {"Location": "/elsewhere"}, b"reply"), tls=True
    )


async def deliver_until(book, done, couriers=1):
    registry = Webhooks(book.auditd)
    running = [Courier(book.auditd, registry) for _ in range(couriers)]
    async with asyncio.timeout(60 * PATIENCE):
        while not done(hooks := await registry.of(ORG)):
            await asyncio.gather(*(courier.dispatch() for courier in running))
            await asyncio.sleep(0.02)
    return hooks


def caught_up(hooks):
    return all(hook.next_idx == hook.log_size for hook in hooks)


def delivered(requests):
    return [item for request in requests for item in json.loads(request.body)["data"]]


async def test_events_arrive_signed_in_order_and_once_from_two_processes(
    book, internet, monkeypatch, tmp_path
):
    monkeypatch.setattr(delivery, "BATCH_EVENTS", 3)
    site = receiver(internet)
    await book.add(event())
    hook, secret = await Webhooks(book.auditd).create(
        caller(), f"{site.url}/in?token=hush", ["sandbox.*"], False
    )
    wanted = await book.add(*(event() for _ in range(7)))
    await book.add(event("key.created"), event(org="org_other"))
    await deliver_until(book, caught_up, couriers=2)
    assert [item["event_id"] for item in delivered(site.requests)] == [each.event_id for each in wanted]
    for request in site.requests:
        signed = (
            f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode() + request.body
        )
        digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
        assert request.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
        assert request.path == "/in?token=hush"
    stored = repr([await book.sql("SELECT * FROM audit_webhooks"), await book.events()])
    assert hook.destination == site.url and "hush" not in stored and secret not in stored


async def test_a_failing_receiver_loses_nothing_and_raises_one_alert(book, internet):
    failing, pager, registry = (
        receiver(internet, 500, 302, 429, 500, 500, 500),
        receiver(internet),
        Webhooks(book.auditd),
    )
    hook, _ = await registry.create(caller(), failing.url, ["sandbox.*"], False)
    await registry.create(caller(), pager.url, ["alert.*"], True)
    (wanted,) = await book.add(event())
    await deliver_until(book, caught_up)
    assert [item["event_id"] for item in delivered(failing.requests)] == [wanted.event_id] * 7
    assert {request.path for request in failing.requests} == {"/"}
    (alert,) = delivered(pager.requests)
    assert (alert["finding_info"]["title"], ocsf_faults(alert)) == ("webhook_failing", [])
    with pytest.raises(NotFound):
        await registry.delete(caller("org_other"), hook.id)
    await registry.delete(caller(), hook.id)
    assert [each.destination for each in await registry.of(ORG)] == [pager.url]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_the_fixed_rules_bind_a_webhook_when_it_is_made_and_at_each_delivery(book, internet):
    site, registry = receiver(internet), Webhooks(book.auditd)
    inside = internet.serve("inside-hook.test", address=PRIVATE_ADDRESS, tls=True, port=8443)
    for url in (inside.url, "ftp://siem.test/", "not a url", "https://unknown-name.test/"):
        with pytest.raises(InvalidArgument):
            await registry.create(caller(), url, [], False)
    await registry.create(caller(), f"{site.url}:8443", [], False)
    internet.names[site.name] = PRIVATE_ADDRESS
    (hook,) = await deliver_until(book, lambda hooks: hooks[0].failures)
    assert "does not connect" in hook.last_error
    assert inside.requests == []
