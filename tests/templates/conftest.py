import secrets

import pytest

from tests.templates import samples


@pytest.fixture
def busybox_archive(tmp_path):
    """Makes archives that differ, so that each gives a generation of its own."""

    def make(*extra):
        path = tmp_path / f"{secrets.token_hex(4)}.tar"
        path.write_bytes(samples.busybox(samples.entry("etc/edition", path.stem.encode()), *extra))
        return path

    return make
