import json
import subprocess
import sys

import pytest

from stockade_services.config import ConfigError, ServiceSettings
from stockade_services.home import Home
from stockade_services.log_stream import FILE_VARIABLE, previous


class Settings(ServiceSettings):
    service = "netd"
    size: int = 1
    name: str = ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_environment_wins_over_the_file_however_it_was_saved(tmp_path, monkeypatch, encoding):
    (tmp_path / "stockade.toml").write_bytes('[netd]\r\nsize = 2\r\nname = "é"\r\n'.encode(encoding))
    monkeypatch.setenv("STOCKADE_NETD_SIZE", "3")
    settings = Settings.load(Home(tmp_path))
    assert (settings.size, settings.name) == (3, "é")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[netd]\nsise = 2", "sise"),
        ("[net]\nsize = 2", "'net'"),
        ("[netd]\nsize = 'x'", "size"),
        ("[", "TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, named):
    (tmp_path / "stockade.toml").write_text(text)
    with pytest.raises(ConfigError, match=named):
        Settings.load(Home(tmp_path))


def test_logs_are_json_with_the_request_id_and_without_an_exceptions_text():
    program = """
import logging
from stockade_services import logs
logs.configure("netd")
logs.begin_request("req_7")
try:
    open("/customer/" + "path")
except OSError:
    logs.get_logger().exception("ours")
    logging.getLogger("library").exception("theirs")
"""
    written = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stderr
    lines = [json.loads(line) for line in written.splitlines()]
    assert [(line["event"], line["request_id"], line["exception"][0]["type"]) for line in lines] == [
        ("ours", "req_7", "FileNotFoundError"),
        ("theirs", "req_7", "FileNotFoundError"),
    ]
    assert "/customer/path" not in written


def test_a_log_that_two_processes_share_rotates_while_they_run_and_loses_no_line(tmp_path):
    program = """
import os
from stockade_services import log_stream, logs
log_stream.ROTATE_BYTES = 100_000
logs.configure("snapshotd")
child = os.fork()
for number in range(700):
    logs.get_logger().info("line", number=number)
if child:
    os.wait()
"""
    path = tmp_path / "snapshotd.log"
    with path.open("ab") as log:
        subprocess.run([sys.executable, "-c", program], stderr=log, env={FILE_VARIABLE: path}, check=True)
    assert 100_000 <= previous(path).stat().st_size < 101_000
    lines = (previous(path).read_text() + path.read_text()).splitlines()
    assert sorted(json.loads(line)["number"] for line in lines) == sorted([*range(700)] * 2)
