"""The five real daemons, and real guests on them."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

import httpx
import pytest

from stockade import Client, NotFound
from stockade_deploy.daemon import DAEMONS
from stockade_deploy.install import Install
from tests.harness import leaks, sealed_network
from tests.harness.images import built_templates, offering
from tests.harness.programs import PATIENCE, eventually

_running = []
# Other templates are baked when a test first asks for one, and not at each start.
os.environ.setdefault("STOCKADE_GATEWAY_TEMPLATES__WARM", '["base"]')


class Stack(Install):
    """An install, with `start`, `stop`, `kill` and `pid` for each daemon by name."""

    @property
    def url(self):
        return self.access.url

    def client_for(self, key):
        return Client(self.url, key, timeout=300 * PATIENCE)

    @cached_property
    def client(self):
        """The SDK, with every scope in the first org."""
        return self.client_for(self.access.api_key)

    @cached_property
    def operator(self):
        return self.client_for(self.access.operator_key)

    def new_org(self, **limits):
        """`(org, SDK client with every scope in it)`."""
        org = self.operator.orgs.create(f"org-{secrets.token_hex(4)}", **limits)
        key = self.client_for(org.api_key).keys.claim()
        org = org.model_copy(update={"api_key": key.api_key, "key_id": key.id})
        return org, self.client_for(org.api_key)

    @cached_property
    def _http(self):
        return httpx.Client(base_url=self.url, timeout=120 * PATIENCE)

    def request(self, method, path, key=None, headers=(), **options):
        """A plain HTTP call, with the first org's key unless another is given."""
        authorized = {"Authorization": f"Bearer {key or self.access.api_key}", **dict(headers)}
        return self._http.request(method, path, headers=authorized, **options)

    def events(self, key=None, **filters):
        """The events stored so far, such as `events(resource=sandbox.id, event="sandbox.exec")`."""
        response = self.request("GET", "/v1/audit/events", key, params=filters)
        assert response.status_code == 200, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    def wait_for_event(self, event, key=None, **filters):
        """The latest such event, once there is one."""
        return eventually(lambda: self.events(key, event=event, **filters), f"a {event} event")[-1]

    def cli(self, *arguments, env=(), **options):
        """Run the `stockade` command against this install."""
        return subprocess.run(
            [sys.executable, "-m", "stockade", *map(str, arguments)],
            env={**os.environ, **self.environment, "STOCKADE_HOME": str(self.home.path), **dict(env)},
            **{"capture_output": True, "text": True, "timeout": 240 * PATIENCE, **options},
        )

    @contextmanager
    def without(self, name, *, kill=False):
        """Run the block with one daemon down."""
        (self.kill if kill else self.stop)(name)
        try:
            yield
        finally:
            self.start(name)
            self.wait_until_ready(())

    @contextmanager
    def sandbox(self, template="base", *, client=None, **options):
        """A sandbox that is deleted afterwards, and must then have left nothing on the host."""
        if not options.get("persistent"):
            options.setdefault("ttl_seconds", min(3600, int(600 * PATIENCE)))
        sandbox = (client or self.client).sandboxes.create(template, **options)
        held = leaks.namespace_mounts(leaks.network_namespace(sandbox.id))
        try:
            yield sandbox
        finally:
            with suppress(NotFound):
                sandbox.delete()
        self.assert_gone(sandbox.id, held)

    def assert_gone(self, sandbox_id, held=frozenset()):
        _assert_none(lambda: leaks.traces(self.home, sandbox_id, held))

    def recent_logs(self, lines=25):
        return "\n".join(line[:1500] for name in DAEMONS for line in self.daemon(name).last_lines(lines))


def _assert_none(traces):
    deadline = time.monotonic() + 20 * PATIENCE
    while (left := traces()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left, f"left behind: {left}"


@contextmanager
def running_stack(environment=None, templates=("base",), parent=None):
    """An install in a new home. `environment` holds settings, such as `STOCKADE_HOSTD_MAX_SANDBOXES`."""
    sealed_network.require()
    with offering(templates) as images:
        stack = Stack(
            tempfile.mkdtemp(prefix="stockade-test-", dir=parent), environment=images | (environment or {})
        )
        _running.append(stack)
        try:
            stack.up(port=0)
            yield stack
        finally:
            _running.remove(stack)
            stack.down()
            _assert_none(lambda: leaks.install_traces(stack.home))
            shutil.rmtree(stack.home.path)


@pytest.fixture(scope="session")
def stack():
    """The install that tests share. A test that takes a daemon down does it with `stack.without`."""
    # For tests of a database's records alone, which need no PostgreSQL image.
    sizes = {"STOCKADE_GATEWAY_DATABASES__SIZES": json.dumps({"1g": "postgres-15", "unstarted": "base"})}
    source = {"STOCKADE_REPOSITORY": "forge.test/acme/stockade", "STOCKADE_BRANCH": "main"}
    with running_stack(sizes | source, built_templates()) as shared:
        yield shared


@pytest.fixture
def new_sandbox(stack):
    """Makes sandboxes, with the arguments of `Stack.sandbox`."""
    with ExitStack() as made:
        yield lambda *arguments, **options: made.enter_context(stack.sandbox(*arguments, **options))


@pytest.fixture
def sandbox(new_sandbox):
    return new_sandbox()


@pytest.fixture(scope="module")
def shared_sandbox(stack):
    """One sandbox for a module's tests, where they cannot disturb each other."""
    with stack.sandbox() as made:
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"daemons of {each.home.path}", each.recent_logs(8)) for each in _running]
    return report
