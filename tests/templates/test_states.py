"""Nothing outside the approved set runs."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from stockade import Conflict, NotFound, PermissionDenied, StockadeError
from tests.harness.programs import eventually


@pytest.fixture(scope="module")
def org(stack):
    return stack.new_org()


@contextmanager
def refused_and_recorded(stack, key, code, record="sandbox.refused"):
    def count(event):
        return len(
            [
                e
                for e in stack.events(key, event=event)
                if e["outcome"]["reason"] in (code, "bad_signature", "")
            ]
        )

    refusals, machines = count(record), count("sandbox.created")
    with pytest.raises(StockadeError) as refusal:
        yield
    assert refusal.value.code == code
    eventually(lambda: count(record) == refusals + 1, "the record of the refusal")
    assert count("sandbox.created") == machines


@contextmanager
def altered(stack, generation, column, change):
    with closing(
        sqlite3.connect(stack.home.state("gateway") / "gateway.db", 30, isolation_level=None)
    ) as database:
        (original,) = database.execute(
            f"SELECT {column} FROM generations WHERE id = ?", [generation]
        ).fetchone()
        write = f"UPDATE generations SET {column} = ? WHERE id = ?"
        database.execute(write, [change(original), generation])
        try:
            yield
        finally:
            database.execute(write, [original, generation])


def test_each_state_decides_what_starts_and_what_restores(stack, org, busybox_archive):
    account, client = org
    key, templates, create = account.api_key, client.templates, client.sandboxes.create
    generation = templates.build("staged", archive=busybox_archive(), memory_mb=192, hold=True).generation
    for name in ("staged", f"staged@{generation}"):
        with refused_and_recorded(stack, key, "generation_pending"):
            create(name)
    with pytest.raises(PermissionDenied):
        stack.client_for(client.keys.create("plain", scopes=["sandboxes"]).api_key).templates.approve(
            generation
        )

    assert templates.approve(generation, "Reviewed.").serving
    approval = stack.wait_for_event("template.approved", key, resource=generation)
    assert (approval["actor"]["id"], approval["details"]["method"]) == (account.key_id, "manual")

    with stack.sandbox("staged", client=client) as parent, stack.sandbox("staged", client=client) as sleeper:
        snapshot = parent.snapshot()
        sleeper.hibernate()

        for column, record, change in (
            (
                "manifest",
                "sandbox.refused",
                lambda manifest: manifest.replace(b'"user":"root"', b'"user":"app"'),
            ),
            ("signature", "template.rejected", lambda signature: signature[::-1]),
        ):
            with altered(stack, generation, column, change):
                for origin in ({"template": "staged"}, {"from_snapshot": snapshot.id}):
                    with refused_and_recorded(stack, key, "image_untrusted", record):
                        create(**origin)
        with (
            altered(stack, generation, "state", lambda _: "pending"),
            refused_and_recorded(stack, key, "generation_pending"),
        ):
            create(from_snapshot=snapshot.id)

        templates.retire(generation)
        with refused_and_recorded(stack, key, "generation_retired"):
            create("staged")
        with stack.sandbox(client=client, from_snapshot=snapshot.id) as restored:
            assert restored.exec("echo restored").stdout == "restored\n"

        templates.revoke(generation, "Compromised.")
        for start in (
            lambda: create("staged"),
            lambda: create(from_snapshot=snapshot.id),
            parent.fork,
            sleeper.wake,
        ):
            with refused_and_recorded(stack, key, "generation_revoked"):
                start()
    with pytest.raises(Conflict):
        templates.approve(generation)


def test_a_template_outside_the_registry_is_refused_and_recorded(stack, org):
    for name in ("unheard-of", "base@g000000000000000000000000"):
        with refused_and_recorded(stack, org[0].api_key, "template_not_found"):
            org[1].sandboxes.create(name)


@pytest.mark.soak
def test_a_generation_that_does_not_start_never_replaces_one_that_does(stack, org, busybox_archive):
    templates = org[1].templates
    good = templates.build("served", archive=busybox_archive(), memory_mb=192).generation
    with pytest.raises(StockadeError, match="did not start"):
        templates.build("served", archive=busybox_archive(), ready_command="exit 1", ready_timeout_seconds=1)
    assert [generation.state for generation in templates.generations("served")] == ["approved", "pending"]

    with stack.sandbox("served", client=org[1]) as sandbox:
        assert sandbox.info.generation == good
        snapshot = sandbox.snapshot()
        templates.delete("served")
        with pytest.raises(NotFound):
            org[1].sandboxes.create("served")
        failed = eventually(lambda: stack.events(org[0].api_key, event="template.removed"), "a removal")
        assert [event["resource"]["id"] != good for event in failed] == [True]
        assert templates.generation(good).stored
        with stack.sandbox(client=org[1], from_snapshot=snapshot.id) as restored:
            assert restored.exec("echo still").stdout == "still\n"
    stack.wait_for_event("deletion.completed", org[0].api_key, resource=good)
    assert not [path for path in stack.home.path.rglob("*") if good in str(path) and path.is_file()]
