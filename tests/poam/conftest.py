from datetime import timedelta

import pytest

from stockade_auditd.poam.editing import Poam
from tests.evidence.story import open_install
from tests.poam.months import day


@pytest.fixture
async def book(tmp_path):
    async with open_install(tmp_path / "home", day(0) - timedelta(days=11)) as opened:
        opened.poam = Poam(opened.auditd, opened.evidence)
        yield opened
