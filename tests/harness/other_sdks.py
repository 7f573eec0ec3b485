"""Points the published SDKs of other platforms at the test install, and at nothing else."""

import pytest


@pytest.fixture(scope="module")
def sdk_environment(stack):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in stack.access.environment().items():
            patch.setenv(name, value)
        yield
