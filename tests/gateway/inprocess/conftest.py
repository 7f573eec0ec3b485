import pytest
import structlog

from stockade_services.provenance import provenance
from tests.gateway.inprocess.rig import running_rig
from tests.harness.images import offering


@pytest.fixture(scope="package", autouse=True)
def only_the_base_image():
    with offering(("base",)) as environment, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOCKADE_IMAGE_CACHE", environment["STOCKADE_IMAGE_CACHE"])
        yield


@pytest.fixture(scope="package", autouse=True)
def plain_tracebacks():
    """By default structlog draws each one with its local variables, which takes seconds."""
    before = structlog.get_config()
    structlog.configure(
        processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()]
    )
    yield
    structlog.configure(**before)


@pytest.fixture
async def rig():
    """A gateway of the test's own, on SQLite. `running_rig` makes one with other settings or hosts."""
    async with running_rig() as made:
        yield made


@pytest.fixture
async def org(rig):
    return await rig.new_org()


@pytest.fixture(scope="package", autouse=True)
def known_repository():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(provenance(), "repository", "forge.test/a/b")
        patch.setitem(provenance(), "branch", "main")
        yield
