"""A customer who sits out outages: it repeats a call, through either gateway, while the answer says to."""

import itertools
import secrets
import time
from collections import Counter

from stockade import Client, ConnectionFailed, DiskFull, Sandbox, StockadeError, Unavailable
from tests.harness.programs import PATIENCE

GIVE_UP_SECONDS = 150 * PATIENCE
LONG_TTL = 3600
_MARKS = "/dev/shm/mark /var/tmp/mark"  # One in memory, and one on disk.
_JOURNAL = "/var/tmp/journal"


def is_outage(error):
    passing = ConnectionFailed | Unavailable | DiskFull
    return isinstance(error, passing) or error.code == "timeout" or error.retry_after


class Tenant:
    """An org of its own, for one thread. What it is promised goes into the history."""

    def __init__(self, fleet, history):
        self.org, _ = fleet.gateway.new_org()
        self.history = history
        self.refusals = Counter()
        self._operators = self._clients(fleet, fleet.gateway.access.operator_key)
        self._own = self._clients(fleet, self.org.api_key)

    @staticmethod
    def _clients(fleet, key):
        return itertools.cycle(
            [Client(one.url, key, timeout=GIVE_UP_SECONDS, retries=0) for one in fleet.gateways]
        )

    def call(self, request, *, operator=False):
        """The first answer to `request(client)` that is not an outage."""
        give_up = time.monotonic() + GIVE_UP_SECONDS
        while True:
            try:
                return request(next(self._operators if operator else self._own))
            except StockadeError as error:
                self.refusals[error.code] += 1
                if not is_outage(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.05 if isinstance(error, ConnectionFailed) else 0.5)

    def on(self, info, method, *arguments, **options):
        """The same for a method of a sandbox."""
        return self.call(
            lambda client: getattr(Sandbox(client.transport, info), method)(*arguments, **options)
        )

    def pin(self, host):
        """Its next machines start only on that host, or with None anywhere."""
        region = host.name if host else ""
        self.call(lambda client: client.orgs.update(self.org.id, region=region), operator=True)

    def create(self, ttl_seconds=LONG_TTL, **options):
        options |= {"ttl_seconds": ttl_seconds, "idempotency_key": secrets.token_hex(8)}
        info = self.call(lambda client: client.sandboxes.create(**options)).info
        self.history.deadlines[info.id] = time.time() + ttl_seconds
        return info

    def fork(self, info, count):
        children = [child.info for child in self.on(info, "fork", count, ttl_seconds=LONG_TTL)]
        for child in children:
            self.history.deadlines[child.id] = time.time() + LONG_TTL
        return children

    def set_ttl(self, info, seconds):
        """One that ends meanwhile raises NotFound, since a call that broke off may have taken effect."""
        lifecycle = f"/v1/sandboxes/{info.id}/lifecycle"
        try:
            self.call(
                lambda client: client.transport.request("PATCH", lifecycle, json={"ttl_seconds": seconds})
            )
        finally:
            self.history.deadlines[info.id] = time.time() + seconds

    def snapshot(self, info, mark):
        snapshot = self.on(info, "snapshot")
        self.history.snapshots[snapshot.id] = mark
        return snapshot

    def delete(self, info):
        self.on(info, "delete", keep_snapshots=True)

    def mark(self, info):
        """Gives the guest something to remember, and returns it."""
        mark = secrets.token_hex(8)
        self.on(info, "exec", f"for file in {_MARKS}; do echo {mark} > $file; done").check()
        return mark

    def recall(self, info):
        """The guest's mark, or both if they differ."""
        read = self.on(info, "exec", f"for file in {_MARKS}; do read mark < $file; echo $mark; done")
        return " ".join(sorted(set(read.stdout.split())))

    def flush_a_write(self, info):
        line = secrets.token_hex(8)
        self.on(info, "exec", f"echo {line} >> {_JOURNAL} && sync {_JOURNAL} /var/tmp").check()
        self.history.flushed.setdefault(info.id, []).append(line)

    def read_back(self, info):
        self.history.read_back[info.id] = self.on(info, "exec", ["cat", _JOURNAL]).stdout.split()

    def expect(self, info, mark):
        assert (found := self.recall(info)) == mark, f"{info.id} held {mark!r}, and now holds {found!r}"
