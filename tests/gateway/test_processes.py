"""One gateway as several processes on PostgreSQL."""

import signal

import psutil
import pytest

from stockade_gateway.wiring.settings import Settings
from stockade_services.config import ConfigError
from stockade_services.home import Home
from tests.harness.programs import eventually
from tests.harness.stack import running_stack


def test_several_processes_need_postgresql(tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_GATEWAY_PROCESSES", "2")
    with pytest.raises(ConfigError, match="more than one process needs a PostgreSQL"):
        Settings.load(Home(tmp_path))


def test_another_process_serves_is_restarted_and_ends_with_the_first(postgres_url):
    settings = {"STOCKADE_GATEWAY_DATABASE_URL": postgres_url, "STOCKADE_GATEWAY_PROCESSES": "2"}
    with running_stack(settings) as stack:
        first = psutil.Process(stack.pid("gateway"))

        def started(count):
            log = stack.daemon("gateway").log
            eventually(lambda: log.read_text().count('"event": "started"') == count, "a process to start")
            (other,) = [child for child in first.children() if "stockade_gateway" in child.cmdline()]
            return other

        started(2).kill()
        other = started(3)
        client = stack.client_for(stack.access.api_key)
        first.send_signal(signal.SIGSTOP)
        try:
            with stack.sandbox(client=client) as sandbox:
                assert sandbox.exec("echo $((6 * 7))").stdout == "42\n"
        finally:
            first.send_signal(signal.SIGCONT)
        assert stack.wait_for_event("deletion.completed", resource=sandbox.id)
        assert len(stack.events(stack.access.operator_key, event="gateway.configured")) == 1

        with stack.without("gateway", kill=True):
            eventually(lambda: not other.is_running() or other.status() == "zombie", "the other to end")
