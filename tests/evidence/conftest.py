import pytest

from tests.evidence.story import open_install


@pytest.fixture
async def logbook(tmp_path):
    async with open_install(tmp_path / "home") as opened:
        yield opened
