import pytest

from tests.harness.stack import running_stack
from tests.hostd.rig import PLATFORM, Rig

SETTINGS = {
    "STOCKADE_HOSTD_MAX_SANDBOXES": "4",
    "STOCKADE_HOSTD_SAMPLE_SECONDS": "0.5",
    "STOCKADE_HOSTD_METRICS_EVENT_SECONDS": "1",
    "STOCKADE_HOSTD_HIBERNATION_GRACE_SECONDS": "3",
    "STOCKADE_HOSTD_DISK_ENCRYPTION_ATTESTATION": (
        '{"encrypted": true, "by": "Head of operations", "date": "2026-01-05", "how": "By the provider."}'
    ),
    "STOCKADE_HOSTD_MAX_RESTARTS": "1",
}


@pytest.fixture(scope="package")
def host():
    with running_stack(SETTINGS) as stack:
        stack.stop("gateway")
        yield Rig(stack)


@pytest.fixture
def rig(host):
    """Afterwards its sandboxes are destroyed, and must have left nothing."""
    yield host
    while host.made:
        sandbox_id = host.made.pop()
        host.call("DestroySandbox", caller=PLATFORM, sandbox_id=sandbox_id)
        host.stack.assert_gone(sandbox_id)
