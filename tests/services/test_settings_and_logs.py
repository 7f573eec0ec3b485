import json
import subprocess
import sys

import pytest

from stockade_services.config import ConfigError, ServiceSettings
from stockade_services.home import Home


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
