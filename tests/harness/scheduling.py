"""Shares the tests among workers so that an install starts once and stops when its tests are over."""

import pytest

SHARING_AN_INSTALL = ("tests/storage/", "tests/fleet/", "tests/gateway/core/", "tests/hostd/")
# The quick ones come last, where they even out the workers' loads.
SLOW = (*SHARING_AN_INSTALL, "tests/chaos/", "tests/templates/", "tests/apps/", "tests/system/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        return next((place for place, path in enumerate(SLOW) if item.nodeid.startswith(path)), len(SLOW))

    items.sort(key=rank)
    for item in items:
        shared = rank(item) < len(SHARING_AN_INSTALL)
        path = item.path.parent if shared else item.path
        item.add_marker(pytest.mark.xdist_group(f"{path.parent.name}-{path.stem}"))
