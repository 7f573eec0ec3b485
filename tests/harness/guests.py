"""Marks as `guest` each test that starts an install or a machine, so that `make check` can leave them out."""

import inspect
from functools import cache

import pytest

_STARTERS = {"running_stack", "running_fleet", "Stack", "Install"}
# These start their machines in other ways: through a driver, a lone hostd or the command.
_WHOLLY = ("tests/conformance/", "tests/deploy/test_up.py", "tests/deploy/test_bench.py")
_FIXTURES = {"host", "site"}


@cache
def _starts_one(function):
    """By the names that it uses, and that the tests' own helpers which it calls use."""
    names, helpers = set(), [function]
    while helpers:
        helper = inspect.unwrap(helpers.pop())
        if not hasattr(helper, "__globals__"):
            continue
        for name in set(helper.__code__.co_names) - names:
            names.add(name)
            found = helper.__globals__.get(name)
            if inspect.isfunction(found) and found.__module__.startswith(("tests", function.__module__)):
                helpers.append(found)
    return bool(names & _STARTERS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs
        functions = (item.function, *(definitions[-1].func for definitions in fixtures.values()))
        if item.nodeid.startswith(_WHOLLY) or fixtures.keys() & _FIXTURES or any(map(_starts_one, functions)):
            item.add_marker(pytest.mark.guest)
