"""Shares the tests among workers so that an install starts once, and a slow template is baked once."""

import pytest

TOGETHER = {
    "storage": ("tests/storage/",),
    "fleet": ("tests/fleet/",),
    "gateway": ("tests/gateway/core/",),
    "honest": ("tests/system/test_honest_install.py",),
    "console": ("tests/console/",),
    "hostd": ("tests/hostd/",),
    "chaos": ("tests/chaos/",),
    "code-interpreter": tuple(f"tests/system/test_{name}.py" for name in ("e2b", "examples", "interpreter")),
    "builder": ("tests/templates/",),
}
"""Each of these goes to one worker, as does any other file."""
# The quick tests come last, where they even out the workers' loads.
ORDER = (*TOGETHER.values(), "tests/apps/", "tests/system/", "tests/conformance/", "tests/deploy/", "")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [item.nodeid.startswith(paths) for paths in ORDER].index(True))
    for item in items:
        groups = (name for name, paths in TOGETHER.items() if item.nodeid.startswith(paths))
        item.add_marker(pytest.mark.xdist_group(next(groups, f"{item.path.parent.name}-{item.path.stem}")))
