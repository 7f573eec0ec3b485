"""A sandbox that hibernates without its memory when its time is up."""

from contextlib import suppress
from itertools import count

import e2b
import pytest

from tests.harness.programs import PATIENCE


@pytest.mark.usefixtures("sdk_environment")
def test_every_write_that_was_answered_is_there_after_the_boot():
    lifecycle = {"on_timeout": {"action": "pause", "keep_memory": False}}
    with e2b.Sandbox.create(lifecycle=lifecycle, request_timeout=600) as sandbox:
        answered = []
        with suppress(e2b.SandboxException):
            for number in count():
                answered.append(
                    sandbox.files.write(f"written/{number}", "x", request_timeout=5 * PATIENCE).name
                )
                if number == 0:
                    sandbox.set_timeout(1)
        sandbox.connect(timeout=300, request_timeout=600)
        kept = {entry.name for entry in sandbox.files.list("written") if entry.size == 1}
        assert answered and kept >= set(answered)
