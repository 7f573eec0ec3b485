import subprocess
from pathlib import Path

STEP = Path(__file__).parents[2] / "tools/step.sh"


def step(script):
    return subprocess.run([STEP, "Installing", "sh", "-c", script], capture_output=True, text=True)


def test_a_step_that_succeeds_shows_none_of_its_output():
    done = step("seq 200; seq 200 >&2")
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split(" (")[0] for line in done.stdout.splitlines()] == [
        "Installing ...",
        "Installing: done",
    ]


def test_a_step_that_fails_shows_all_of_it():
    done = step("seq 200; echo no mirror >&2; exit 7")
    assert done.returncode == 7
    assert done.stderr.splitlines()[:201] == [*map(str, range(1, 201)), "no mirror"]
