"""A pytest plugin that prints each failure as it happens, since a run in the lab host can take hours."""


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.nodeid} failed:\n{report.longreprtext}", *map("\n".join, report.sections), sep="\n")
