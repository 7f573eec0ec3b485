import pytest

from tests.auditd.logbook import open_logbook


@pytest.fixture(autouse=True)
def own_pins(tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_TRUSTED_KEYS", str(tmp_path / "pins"))


@pytest.fixture
async def book(tmp_path):
    """auditd on SQLite."""
    async with open_logbook(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
async def any_book(tmp_path, database_url):
    """auditd on each database."""
    async with open_logbook(tmp_path / "home", database_url=database_url) as opened:
        yield opened
