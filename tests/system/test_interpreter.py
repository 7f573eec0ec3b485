"""Code contexts in real guests, through our SDK and command, gRPC, PandaStack's SDK and MCP."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import grpc
import pandastack
import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from stockade import InvalidRequest, NotFound
from stockade_guest.images.recipes import RECIPES
from stockade_protos.gateway.v1.interpreter_pb2 import RunCodeRequest
from stockade_protos.gateway.v1.interpreter_pb2_grpc import InterpreterServiceStub

PNG = b"\x89PNG\r\n"
DRAW = "import random, numpy; print(random.random(), numpy.random.rand())"


@pytest.fixture(scope="module")
def notebook(stack):
    with stack.sandbox("code-interpreter", env={"GIVEN": "at creation", "TZ": "Asia/Tokyo"}) as sandbox:
        yield sandbox


def test_python_is_warm_and_has_this_sandboxs_environment(notebook):
    execution = notebook.run_code(
        "import os, sys; print('pandas' in sys.modules, 'plt' in dir()); os.getenv('GIVEN')"
    )
    assert (execution.stdout, execution.text) == ("True False\n", "at creation")
    assert notebook.run_code("import time; time.tzname[0]").text == "JST"


def test_localhost_has_both_addresses_and_ipv4_comes_first(notebook):
    found = notebook.exec("getent ahosts localhost | grep STREAM | cut -d' ' -f1").stdout
    assert found.split() == ["127.0.0.1", "::1"]


def test_a_wheel_imports_as_soon_as_pip_has_installed_it(notebook):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("tiny.py", "x = 7")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    notebook.files.write("tiny-1-py3-none-any.whl", buffer.getvalue())
    code = "%pip install --no-index tiny-1-py3-none-any.whl\nimport tiny; tiny.x"
    assert notebook.run_code(code).check().text == "7"


def test_tables_and_charts_lose_nothing(notebook):
    notebook.files.upload(Path(__file__).with_name("rich_results.py"), "rich_results.py")
    notebook.run_code("import rich_results; rich_results.check_tables(); rich_results.check_charts()").check()


def test_state_is_kept_and_variables_last_one_run(notebook):
    assert notebook.run_code("import os; kept = 41; os.getenv('ONCE')", env={"ONCE": "yes"}).text == "yes"
    assert notebook.run_code("kept + 1, os.getenv('ONCE')").text == "(42, None)"


def test_output_streams_in_order_with_that_of_children(notebook):
    def go_on(text):
        notebook.files.write("go", "")

    code = """
import os, time
print('é')
while not os.path.exists('go'): time.sleep(0.05)
!echo child >&2
display(1); 2
"""
    execution = notebook.run_code(code, on_stdout=go_on, timeout=120).check()
    assert (execution.stdout, execution.stderr) == ("é\n", "child\n")
    assert [(result.text, result.is_main) for result in execution.results] == [("1", False), ("2", True)]


def test_plots_tables_and_data_come_back_rich(notebook):
    code = """
import matplotlib.pyplot as plt, pandas
plt.plot([1, 3]); plt.show()
display({"a": [1]})
pandas.DataFrame({"name": ["x", "y"], "size": [1.5, None]})
"""
    plot, data, frame = notebook.run_code(code).check().results
    assert plot.png.startswith(PNG) and data.data == {"a": [1]}
    assert plot.chart["elements"] == [{"label": "Group 0", "points": [[0, 1], [1, 3]]}]
    assert frame.table == [{"name": "x", "size": 1.5}, {"name": "y", "size": None}] and "<table" in frame.html


def test_an_error_has_the_users_traceback_and_none_of_ours(notebook):
    notebook.run_code("def broken():\n    return 1 / 0")
    error = notebook.run_code("broken()").error
    assert error.name == "ZeroDivisionError" and "return 1 / 0" in error.traceback
    assert "kernel" not in error.traceback
    assert notebook.run_code("def (").error.name == "SyntaxError"
    assert notebook.run_code("import sys; sys.exit(2)").state_lost is False
    assert notebook.run_code("input()").error.name == "EOFError"


def test_a_timeout_interrupts_and_keeps_the_state(notebook):
    execution = notebook.run_code("turns = 0\nwhile True: turns += 1", timeout=0.5)
    assert (execution.timed_out, execution.state_lost, execution.error.name) == (True, False, "TimeoutError")
    assert notebook.run_code("turns > 0").text == "True"


def test_hanging_up_interrupts_too(notebook):
    def hang_up(text):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        notebook.run_code("import time; began = True; print('began'); time.sleep(600)", on_stdout=hang_up)
    assert notebook.run_code("began").text == "True"


@pytest.mark.soak
def test_code_that_ignores_the_interrupt_is_killed_and_says_so(notebook):
    context = notebook.contexts.create()
    stubborn = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"
    execution = notebook.run_code(stubborn, context=context, timeout=1)
    assert execution.timed_out and execution.state_lost
    assert notebook.run_code("1", context=context).text == "1"


def test_bash_keeps_state_through_errors_and_timeouts_but_not_its_exit(notebook):
    def bash(code, **options):
        return notebook.run_code(code, "bash", **options)

    assert (
        bash("name='it'\\''s'\nspin() { while :; do :; done; }; cd /etc; echo $GIVEN").stdout
        == "at creation\n"
    )
    assert (bash("if").exit_code, bash("(exit 7)").error.value) == (2, "7")
    assert bash("spin; echo not reached", timeout=0.5).timed_out
    assert bash("echo $name $PWD $ONCE", env={"ONCE": "$x"}).stdout == "it's /etc $x\n"
    ended = bash("exit 4")
    assert (ended.exit_code, ended.state_lost, bash("echo $name").stdout) == (4, True, "\n")


def test_contexts_are_apart_and_can_be_restarted_and_removed(notebook):
    first, second = (notebook.contexts.create("bash", cwd=cwd) for cwd in ("/tmp", None))
    notebook.run_code("mine=1", context=first)
    assert notebook.run_code("echo $mine$PWD", context=second).stdout == "/home/user\n"
    assert notebook.run_code("echo $mine$PWD", context=first).stdout == "1/tmp\n"
    notebook.contexts.restart(first)
    assert notebook.run_code("echo $mine$PWD", context=first).stdout == "/tmp\n"
    notebook.contexts.remove(first)
    assert second in notebook.contexts.list() and first not in notebook.contexts.list()
    with pytest.raises(NotFound):
        notebook.run_code("true", context=first)


def test_a_language_that_is_not_there_is_refused_by_name(sandbox):
    for language, named in (("cobol", "cobol"), ("javascript", "node")):
        with pytest.raises(InvalidRequest, match=named):
            sandbox.contexts.create(language)


def test_javascript_imports(notebook):
    code = "import fs from 'node:fs'; [fs.existsSync('/etc'), (await import('node:os')).type()].join()"
    assert notebook.run_code(code, "javascript").check().text.strip("'") == "true,Linux"


def test_code_that_was_written_for_jupyter_runs(notebook):
    run = notebook.run_code
    run("%%writefile failing.py\n1 / 0").check()
    assert run("%run failing.py").error.name == "ZeroDivisionError"
    assert run("%matplotlib inline\n%time word = 'hi'\n!echo {word}").check().stdout.endswith("\nhi\n")
    shown = run("from IPython.display import HTML, display\ndisplay(HTML('<b>')); 41").check()
    assert (shown.results[0].html, run("_ + 1").text, run("1;").results) == ("<b>", "42", [])
    assert run("import asyncio; await asyncio.sleep(600)", timeout=1).timed_out
    assert run("await asyncio.sleep(0.1, __spec__ is None)").check().text == "True"


def test_the_pinned_libraries_are_in_the_images_sbom(stack):
    listed = {
        each.get("purl")
        for each in json.loads(stack.cli("template", "sbom", "code-interpreter").stdout)["components"]
    }
    pins = RECIPES["code-interpreter"].pins
    assert pins and {"pkg:pypi/" + pin.replace("==", "@") for pin in pins} <= listed


def test_each_sandbox_and_fork_draws_its_own_random_numbers(stack, notebook, new_sandbox):
    parent = new_sandbox("code-interpreter")
    draws = [notebook.run_code(DRAW).stdout, parent.run_code(f"inherited = 1; {DRAW}").stdout]
    for fork in parent.fork(2):
        with fork:
            draws.append(fork.run_code(f"assert inherited; {DRAW}").check().stdout)
    draws.append(parent.run_code(DRAW).stdout)
    numbers = " ".join(draws).split()
    assert len(set(numbers)) == len(numbers) == 10

    parent.run_code("random.seed(5); expected = random.Random(5).random()")
    parent.hibernate()
    assert parent.run_code("random.random() == expected").text == "True"
    record = stack.wait_for_event("sandbox.exec", resource=parent.id)
    assert record["details"]["kind"] == "code" and "random" not in json.dumps(
        stack.events(resource=parent.id)
    )


def test_the_command_prints_the_value_and_passes_on_failure(stack, notebook):
    done = stack.cli("code", "run", notebook.id, "-", input="print('out')\n6 * 7")
    assert (done.stdout, done.returncode) == ("out\n42\n", 0)
    assert stack.cli("code", "run", notebook.id, "-c", "bash", "(exit 5)").returncode == 5


def test_grpc_runs_code_for_the_owner_only(stack, notebook):
    def run(key):
        request = RunCodeRequest(sandbox_id=notebook.id, code="6 * 7")
        return [reply.step for reply in stub.RunCode(request, metadata=[("authorization", f"Bearer {key}")])]

    with grpc.insecure_channel(stack.access.grpc) as channel:
        stub = InterpreterServiceStub(channel)
        assert run(stack.access.api_key)[1].result.formats["text/plain"] == "42"
        with pytest.raises(grpc.RpcError) as refused:
            run(stack.new_org()[0].api_key)
    assert refused.value.code() == grpc.StatusCode.NOT_FOUND


def test_pandastacks_repl(stack):
    client = pandastack.Client(api_url=stack.url, api_key=stack.access.api_key)
    with client.sandboxes.create() as sandbox, sandbox.create_code_context() as context:
        context.run_code("import pandas; frame = pandas.DataFrame({'a': [1]})")
        execution = context.run_code("print('out'); frame")
        assert (execution.stdout, execution.exit_code) == ("out\n", 0) and "<table" in execution.results[
            0
        ].html
        failed = context.run_code("frame.b")
        assert failed.exit_code == 1 and "AttributeError" in failed.error
        assert "timeout" in context.run_code("while True: pass", timeout_seconds=1).error
        assert context.run_code("len(frame)").text == "1"


async def test_an_mcp_client_gets_sandboxes_of_its_own_that_end_with_it(stack, notebook, sdk_environment):
    command = ["-m", "stockade", "mcp", "--max-sandboxes", "2"]
    async with McpClient(
        StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))
    ) as client:

        async def call(tool, *, fails=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error == fails, result.content
            return result.content

        assert len((await client.list_tools()).tools) == 9
        parent = json.loads((await call("create_sandbox"))[0].text)["sandbox_id"]
        await call("write_file", sandbox_id=parent, path="notes/n.txt", content="20")
        await call("run_code", sandbox_id=parent, code="n = int(open('notes/n.txt').read())")
        child = json.loads((await call("fork_sandbox", sandbox_id=parent))[0].text)["sandboxes"][0][
            "sandbox_id"
        ]
        text, image = await call("run_code", sandbox_id=child, code="import pylab; pylab.plot([n]); n + 1")
        assert (text.text, image.mime_type) == ("result:\n21", "image/png")
        assert "NameError" in (await call("run_code", fails=True, sandbox_id=child, code="m"))[0].text
        await call("run_command", sandbox_id=child, command="echo changed >notes/n.txt")
        assert (await call("read_file", sandbox_id=parent, path="notes/n.txt"))[0].text == "20"
        assert (await call("list_files", sandbox_id=child, path="notes"))[
            0
        ].text == "file 8 /home/user/notes/n.txt"
        assert "No such file" in (await call("read_file", fails=True, sandbox_id=child, path="none"))[0].text
        assert "2 sandboxes" in (await call("create_sandbox", fails=True))[0].text
        await call("delete_sandbox", fails=True, sandbox_id=notebook.id)
        await call("delete_sandbox", sandbox_id=child)
    stack.assert_gone(parent)
    assert notebook.refresh().status == "running"
