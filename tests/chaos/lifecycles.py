"""The lives that a soak's sandboxes lead. Each takes a tenant, a seeded generator and the hosts."""

import time
from contextlib import contextmanager, suppress

from stockade import NotFound
from tests.chaos.tenant import GIVE_UP_SECONDS


def run_and_delete(tenant, random, hosts):
    sandbox = tenant.create()
    word = f"w{random.getrandbits(32)}"
    assert tenant.on(sandbox, "exec", ["echo", word]).stdout == f"{word}\n"
    tenant.delete(sandbox)


def expire(tenant, random, hosts):
    sandbox = tenant.create()
    with suppress(NotFound):
        tenant.set_ttl(sandbox, random.randint(1, 6))


def expire_asleep(tenant, random, hosts):
    """The deadline comes before, during or after the hibernation."""
    sandbox = tenant.create()
    with suppress(NotFound):
        tenant.set_ttl(sandbox, random.randint(1, 6))
        tenant.on(sandbox, "hibernate")


def pause_and_resume(tenant, random, hosts):
    with _marked(tenant) as (sandbox, mark):
        assert tenant.on(sandbox, "pause").status == "paused"
        assert tenant.on(sandbox, "resume").status == "running"
        tenant.expect(sandbox, mark)


def snapshot_and_restore(tenant, random, hosts):
    with _marked(tenant) as (sandbox, mark):
        snapshot = tenant.snapshot(sandbox, mark)
    with _anywhere(tenant, random, hosts):
        copy = tenant.create(from_snapshot=snapshot.id)
    tenant.expect(copy, mark)
    tenant.delete(copy)


def fork(tenant, random, hosts):
    with _marked(tenant) as (parent, mark), _anywhere(tenant, random, hosts):
        children = tenant.fork(parent, random.randint(1, 2))
    for child in children:
        tenant.expect(child, mark)
        tenant.delete(child)


def hibernate_and_wake(tenant, random, hosts):
    with _marked(tenant) as (sandbox, mark):
        assert tenant.on(sandbox, "hibernate").status == "hibernated"
        with _anywhere(tenant, random, hosts):
            tenant.expect(sandbox, mark)


def hibernate_and_delete(tenant, random, hosts):
    sandbox = tenant.create()
    assert tenant.on(sandbox, "hibernate").status == "hibernated"
    tenant.delete(sandbox)


def doze_and_wake(tenant, random, hosts):
    """Here it is the host that asks for the hibernation."""
    with _marked(tenant, idle_seconds=2, on_idle="hibernate") as (sandbox, mark):
        give_up = time.monotonic() + GIVE_UP_SECONDS
        while tenant.on(sandbox, "refresh").status != "hibernated":
            assert time.monotonic() < give_up, f"{sandbox.id} was idle, and did not hibernate"
            time.sleep(0.5)
        tenant.expect(sandbox, mark)


MIX = {
    run_and_delete: 40,
    expire: 34,
    pause_and_resume: 5,
    snapshot_and_restore: 5,
    fork: 5,
    hibernate_and_wake: 4,
    hibernate_and_delete: 2,
    expire_asleep: 3,
    doze_and_wake: 2,
}


def schedule(random):
    """Each kind once, so that a short run has them all, and then for ever in the proportions of `MIX`."""
    yield from random.sample(list(MIX), len(MIX))
    while True:
        yield from random.choices(list(MIX), list(MIX.values()), k=100)


@contextmanager
def _marked(tenant, **options):
    sandbox = tenant.create(**options)
    yield sandbox, tenant.mark(sandbox)
    tenant.delete(sandbox)


@contextmanager
def _anywhere(tenant, random, hosts):
    """Left to itself, placement would keep every copy on the host of its original."""
    tenant.pin(random.choice(hosts))
    try:
        yield
    finally:
        tenant.pin(None)
