"""Each official template does its job. `make soak` builds the slow ones first."""

import zlib
from functools import partial

import pytest

from stockade_guest.images import cached_official_images

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def official(stack, new_sandbox):
    def start(name):
        if name not in [image.manifest.template for image in cached_official_images()]:
            pytest.skip(f"{name} is not built here: python -m stockade_guest.images build {name}")
        return new_sandbox(name, ttl_seconds=900)

    return start


def test_base_has_bash_python_git_and_a_user_with_sudo(official):
    script = "echo ${BASH_VERSION:+bash}; id -un; sudo id -un; "
    script += "python -c 'print(6*7)'; git init -q r && ls -d r/.git"
    assert official("base").exec(script).stdout.split() == ["bash", "user", "root", "42", "r/.git"]


@pytest.mark.soak
def test_code_interpreter_draws_a_plot(official):
    sandbox = official("code-interpreter")
    plot = "import numpy, pandas; pandas.Series(numpy.arange(5) ** 2).plot().figure.savefig('plot.png')"
    sandbox.exec(["python", "-c", plot]).check()
    assert sandbox.files.read("plot.png").startswith(PNG)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_code_interpreter_has_the_libraries_of_everyday_data_work(official):
    code = """
import pandas, requests, scipy.stats, seaborn, sklearn.linear_model
pandas.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]}).to_parquet("t.parquet")
pandas.read_parquet("t.parquet").to_excel("t.xlsx")
frame = pandas.read_excel("t.xlsx")
seaborn.scatterplot(frame, x="x", y="y")
f"{sklearn.linear_model.LinearRegression().fit(frame[['x']], frame.y).coef_[0]:.1f} {scipy.stats.norm.cdf(0)}"
"""
    numbers, plot = official("code-interpreter").run_code(code, timeout=800).check().results
    assert numbers.text == "2.0 0.5" and plot.png.startswith(PNG)


@pytest.mark.soak
def test_agent_runs_a_node_script_and_compiles_c(official):
    sandbox = official("agent")
    sandbox.files.write("sum.js", "console.log([1, 2, 3].reduce((a, b) => a + b))")
    sandbox.files.write("seven.c", "int main(void) { return 7; }")
    assert sandbox.exec("node sum.js; make -s seven; ./seven; echo $?").stdout.split() == ["6", "7"]
    assert sandbox.exec("npm --version").check().stdout[0].isdecimal()


@pytest.mark.soak
def test_agent_has_a_javascript_context_that_outlives_an_error_and_a_timeout(official):
    run = partial(official("agent").run_code, context="javascript")
    assert run("let kept = 41; console.log('é')", timeout=120).check().stdout == "é\n"
    assert run("null.field").error.name == "TypeError"
    endless = run("while (true) {}", timeout=2)
    assert (endless.timed_out, endless.state_lost) == (True, False)
    assert run("await Promise.resolve(kept + 1)").check().text == "42"


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_browser_takes_a_screenshot(official):
    sandbox = official("browser")
    sandbox.files.write("page.html", '<body style="background: rgb(0, 128, 0)"><h1>Stockade</h1>')
    sandbox.exec(
        "chromium --disable-gpu --window-size=400,300 --screenshot=page.png file:$PWD/page.html"
    ).check()
    picture = sandbox.files.read("page.png")
    assert picture.startswith(PNG)
    # In the first row every PNG filter leaves the first pixel as it is.
    assert zlib.decompressobj().decompress(picture.partition(b"IDAT")[2], 4)[1:] == bytes([0, 128, 0])


@pytest.mark.soak
def test_postgres_answers_a_query_at_once(official):
    query = (
        "create table t as select generate_series(1, 100) n; select sum(n) from t; show server_version_num"
    )
    total, version = official("postgres-15").exec(["psql", "-qAtc", query]).check().stdout.split()
    assert (total, version[:2]) == ("5050", "15")
