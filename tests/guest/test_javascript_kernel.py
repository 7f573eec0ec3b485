"""The JavaScript interpreter, under this machine's Node.js. The image that has one is slow to build."""

import json
import signal
import socket
import subprocess

import pytest

from stockade_guest.agent.languages import JAVASCRIPT
from tests.harness.programs import program


class Interpreter:
    def __init__(self, process, link):
        self.process, self.link = process, link
        self.reports()

    def send(self, code, **more):
        self.link.sendall(JAVASCRIPT.encode({"code": code, "env": {}, "count": 1, **more}))

    def reports(self):
        data = b""
        while not data.endswith(b"\0"):
            data += self.link.recv(1 << 16) or pytest.fail("the interpreter ended")
        return {key: value for line in data[:-1].splitlines() for key, value in json.loads(line).items()}

    def run(self, code, **more):
        self.send(code, **more)
        return self.reports()

    def text(self, code, **more):
        return self.run(code, **more)["result"]["formats"]["text/plain"]


@pytest.fixture
def node():
    ours, theirs = socket.socketpair()
    ours.settimeout(20)
    argv = [program("node", "install nodejs"), *JAVASCRIPT.argv[1:]]
    with ours, theirs, subprocess.Popen(argv, stdin=theirs, stdout=subprocess.PIPE) as process:
        try:
            yield Interpreter(process, ours)
        finally:
            process.kill()


def test_state_await_and_redeclaration(node, tmp_path):
    assert node.run("const a = 1; let b = await Promise.resolve(2);", cwd=str(tmp_path)) == {}
    assert node.text("const a = 40; a + b") == "42"
    assert node.run("({ list: [a] })")["result"]["formats"]["application/json"] == '{"list":[40]}'
    assert node.text("require('path').resolve('.')") == str(tmp_path)
    assert node.text("process.env.ONCE", env={"ONCE": "yes"}) == "yes" and node.run("process.env.ONCE") == {}


def test_import_works_in_each_form(node, tmp_path):
    (tmp_path / "node_modules/only-esm").mkdir(parents=True)
    (tmp_path / "node_modules/only-esm/package.json").write_text('{"exports": "./main.mjs"}')
    (tmp_path / "node_modules/only-esm/main.mjs").write_text("export default 1; export const two = 2")
    (tmp_path / "near.mjs").write_text("export const three = 3")
    code = "import fs from 'node:fs'\nimport one, {\n two as b } from 'only-esm';"
    code += "import * as near from './near.mjs'"
    for _ in range(2):
        assert node.run(code, cwd=str(tmp_path)) == {}
    assert node.text("fs.existsSync('near.mjs') && one + b + near.three") == "6"
    assert node.text("export const os = await import('node:os'); os.EOL") == "\n"
    assert node.text("`import x from 'y'; import('z')` // import('w')") == "import x from 'y'; import('z')"
    assert node.text("import.meta.dirname") == str(tmp_path)
    assert "named 'nope'" in node.run("import { nope } from 'node:os'")["error"]["value"]
    assert "cell-1:3" in node.run("import {\nEOL } from 'node:os'\nnull.x")["error"]["traceback"]


def test_errors_are_named(node):
    error = node.run("function broken() { null.x }\nbroken()")["error"]
    assert error["name"] == "TypeError" and "broken (cell-1:1" in error["traceback"]
    assert node.run("let (")["error"]["name"] == "SyntaxError"


@pytest.mark.parametrize("forever", ["while (true) {}", "await new Promise(() => {})"])
def test_an_interrupt_keeps_the_state(node, forever):
    node.run("let kept = 7")
    node.send(f"console.log('begun'); {forever}")
    assert node.process.stdout.readline() == b"begun\n"
    node.process.send_signal(signal.SIGINT)
    assert node.reports()["error"]["name"] == "Interrupt"
    assert node.text("kept") == "7"
