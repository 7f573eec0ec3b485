import subprocess
from contextlib import ExitStack, closing

import pytest

from stockade_services.keys import KmsRootKey
from tests.harness.images import built_templates
from tests.harness.snapshotd import s3_environment
from tests.harness.stack import running_stack
from tests.storage.databases import TEMPLATE
from tests.storage.relay import Relay
from tests.storage.site import CloudSite, Site


@pytest.fixture(scope="session")
def embedded(stack):
    return Site(stack)


@pytest.fixture(scope="package")
def cloud(s3, kms, postgres_server):
    server, programs = postgres_server
    subprocess.run(
        [programs / "psql", "-Xq", f"{server}/postgres", "-c", "CREATE DATABASE storage"], check=True
    )
    bucket, root = s3.bucket(versioned=True), kms.new_key()
    with closing(Relay(s3.port)) as relay:
        environment = s3_environment(s3, bucket, relay.endpoint) | {
            "STOCKADE_GATEWAY_DATABASE_URL": f"{server}/storage",
            "STOCKADE_GATEWAY_DATABASES__IDLE_SECONDS": "5",
            "STOCKADE_GATEWAY_DATABASES__ARCHIVE_SECONDS": "10",
            "STOCKADE_GATEWAY_DATABASES__ARCHIVE_ALERT_SECONDS": "5",
            "STOCKADE_GATEWAY_KEYS__KMS_KEY_ID": root,
            "STOCKADE_GATEWAY_KEYS__KMS": kms.access.model_dump_json(),
        }
        with running_stack(environment, built_templates() & {"base", TEMPLATE}) as stack:
            psql = [programs / "psql", "-X", f"{server}/storage"]
            yield CloudSite(stack, s3, bucket, relay, KmsRootKey(root, kms.access), psql)


@pytest.fixture(params=["embedded", "cloud"])
def site(request):
    return request.getfixturevalue(request.param)


class Tenant:
    """A new org, whose sandboxes are deleted when the test ends."""

    def __init__(self, site, made):
        self.org, self.client = site.stack.new_org()
        self.id, self.key = self.org.id, self.org.api_key
        self._stack, self._made = site.stack, made

    def sandbox(self, **options):
        return self._made.enter_context(self._stack.sandbox(client=self.client, **options))


@pytest.fixture
def tenant_of():
    with ExitStack() as made:
        yield lambda site: Tenant(site, made)
