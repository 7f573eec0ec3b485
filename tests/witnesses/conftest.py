from tests.auditd.conftest import any_book, book, own_pins  # noqa: F401
from tests.evidence.conftest import logbook  # noqa: F401
