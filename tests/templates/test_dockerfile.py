"""Reading Dockerfiles, their words, .dockerignore files and their logs."""

import io
import shlex
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.build_context import IgnoreRules
from stockade.text import decode_text
from stockade_gateway.templates.building.copying import select
from stockade_gateway.templates.building.dockerfile import needed_stages, parse
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.layers import Workspace
from stockade_gateway.templates.building.log import MAX_OUTPUT_LINES, Lines
from stockade_gateway.templates.building.modes import mode_changer
from stockade_gateway.templates.building.tree import Tree
from stockade_gateway.templates.building.words import expand, expand_document, split_words
from tests.templates.samples import entry, tar

VARIABLES = {"SET": "one two", "EMPTY": ""}
PIECES = [
    "FROM a",
    "RUN ",
    "COPY ",
    "--from=",
    "--mount=",
    "<<E",
    "E",
    "\\",
    "\n",
    "\r",
    "#",
    " ",
    '"',
    "'",
    "[",
]
PIECES += ["$", "${", "SET", ":-", "}", "é", "\x0c", "\u2028", "# escape=`", "`"]


def summary(dockerfile):
    return [(each.line, each.keyword, each.text) for each in parse(dockerfile)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_dockerfile_reads_the_same_however_it_was_saved(encoding, newline):
    text = "# café\nfrom base\n\nRUN echo é \\  \n  # a comment\n\n  && true # kept\n\tUSER\tapp"
    assert summary(decode_text(text.replace("\n", newline).encode(encoding))) == [
        (2, "FROM", "base"),
        (4, "RUN", "echo é   && true # kept"),
        (8, "USER", "app"),
    ]


def test_here_documents_reach_the_shell():
    text = "FROM a\nRUN <<EOF\n# kept\nfalse\nEOF\nRUN cat <<-'A' >f\n\tx\n\tA\nRUN echo '<<B' $((1<<C))\n"
    assert summary(text)[1:] == [
        (2, "RUN", "# kept\nfalse"),
        (6, "RUN", "cat <<-'A' >f\nx\nA"),
        (9, "RUN", "echo '<<B' $((1<<C))"),
    ]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("RUNN x", "RUNN"),
        ("ONBUILD ONBUILD RUN x", "cannot follow"),
        ("RUN --network=other true", "--network"),
        ("RUN --mount=type=nfs true", "type=nfs"),
        ("RUN --mount=type=cache,targte=/a true", "targte"),
        ("RUN --device=gpu,required true", "--device"),
        ("COPY --parent a b", "--parent"),
        ("RUN <<EOF", "never closed"),
        ("WORKDIR", "WORKDIR needs"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_and_line(line, named):
    with pytest.raises(BuildFailed, match=f"^Line 2: .*{named}"):
        parse(f"FROM base\n{line}")


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_read_or_refused_clearly(text):
    with suppress(BuildFailed):
        assert all(each.text for each in parse(f"FROM a\n{text}"))
    with suppress(BuildFailed):
        split_words(text, VARIABLES)


@given(st.lists(st.text(), max_size=4))
def test_quoted_words_come_back_unchanged(words):
    assert split_words(shlex.join(words), VARIABLES) == words


def test_variables_expand_as_in_a_shell():
    forms = [
        "$N",
        "${N}x",
        "'$N'",
        '"a $N"',
        "\\$N",
        '"\\$N\\n"',
        "${N:-d}",
        "${N-d}",
        "${N:+$SET}",
        "${N+d}",
    ]
    words = [form.replace("N", name) for form in forms for name in ("SET", "EMPTY", "UNSET")]
    script = "".join(f'v={word}; printf "%s\\0" "$v"\n' for word in words)
    shell = subprocess.run(
        ["/bin/sh", "-c", script], env=VARIABLES, capture_output=True, text=True, check=True
    )
    assert [expand(word, VARIABLES) for word in words] == shell.stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    "text", ["${A:-" * 1000, "$BIG" * 100, "${A^x}", "${BIG%x}", '"open', "${A:?needed}"]
)
def test_expansion_has_limits(text):
    with pytest.raises(BuildFailed):
        expand(text, {"BIG": "x" * 10_000})


def test_patterns_edit_variables_as_in_bash():
    patterns = ["a", "*.", ".*", "?.", "*b*", "a*.*c", "x", "c"]
    words = [f"${{V{operator}{pattern}}}" for operator in ("#", "##", "%", "%%") for pattern in patterns]
    words += [f"${{V{operator}{pattern}/-}}" for operator in ("/", "//") for pattern in patterns]
    script, variables = "".join(f'echo "{word}"\n' for word in words), {"V": "a.b.c.b.c"}
    shell = subprocess.run(["/bin/bash", "-c", script], env=variables, capture_output=True, text=True)
    assert [expand(word, variables) for word in words] == shell.stdout.splitlines()


@pytest.mark.parametrize("mode", ["u+x", "a+X", "u=rwX,go=rX", "go-rwx", "g=u", "ug+s,o=", "a+r-w"])
def test_symbolic_modes_are_those_of_chmod(tmp_path, mode):
    for before in (0o640, 0o751):
        (tmp_path / "file").touch()
        (tmp_path / "file").chmod(before)
        subprocess.run(["chmod", mode, tmp_path / "file"], check=True)
        assert mode_changer(mode)(before, False) == (tmp_path / "file").stat().st_mode & 0o7777


def test_a_copied_here_document_keeps_its_quotes():
    copy = parse("FROM a\nCOPY <<A <<-'B' /to/\n'$SET' \\$x\nA\n\t$SET\n\tB")[1]
    first, second = copy.documents
    assert (copy.text, second.text, second.expands) == ("<<A <<B /to/", "$SET\n", False)
    assert first.expands and expand_document(first.text, VARIABLES) == "'one two' $x\n"


def test_only_the_stages_that_the_last_one_draws_on_are_needed():
    text = "FROM x AS a\nFROM a AS test\nFROM a AS B\nFROM x\nFROM x AS c\nFROM b\nCOPY --from=3 f f\n"
    instructions = parse(text + "RUN --mount=from=c,target=/c true")
    assert needed_stages(instructions, lambda each: each.text.split()[0]) == {0, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("pattern", "options", "names"),
    [
        ("lock*", {}, ""),
        ("a", {"excluded": ["**/*.md"]}, "b b/x.txt"),
        ("a/b/x.txt", {"parents": True}, "a a/b a/b/x.txt"),
        ("a/./b/*.txt", {"parents": True}, "b b/x.txt"),
        ("**/*.md", {"parents": True}, "top.md a a/b a/b/y.md"),
    ],
)
def test_what_a_copy_takes(tmp_path, pattern, options, names):
    with Workspace(tmp_path, 1 << 20) as workspace:
        layer = workspace.open(io.BytesIO(tar(*map(entry, ("a/b/x.txt", "a/b/y.md", "top.md")))), "It")
        taken = select(Tree([layer]), [pattern], "it", None, **options)
        assert [name for name, _ in taken.entries] == names.split()


def test_dockerignore_follows_dockers_rules():
    rules = IgnoreRules("# c\n*.md\n!README.md\n/build/\n**/*.pyc\nlogs/**\r\n")
    ignored = ["a.md", "build", "build/x/y", "a.pyc", "x/y/a.pyc", "logs/a"]
    kept = ["README.md", "docs/a.md", "src/build", "a.py", "logs", "# c"]
    assert [path for path in ignored + kept if rules.ignores(path)] == ignored


@given(st.integers(1, 5000), st.integers(0, 12_000), st.integers(1, 300))
def test_a_secret_is_redacted_wherever_the_output_is_cut(chunk, padding, repeats):
    secret = "first-line-é-QQQQ\nQQQQ-" + "Q" * 60
    log = Lines([secret])
    output = f"{'.' * padding}{secret.splitlines()[1] * repeats}\n{secret}\nlast".encode()
    for start in range(0, len(output), chunk * 7):
        log.output(output[start : start + chunk * 7])
    log.end_output()
    assert "Q" not in "".join(log.pending)
    assert log.pending[1:] == ["| [redacted]", "| [redacted]", "| last"]


def test_a_log_is_bounded_plain_text():
    log = Lines([])
    log.output(b"\x1b[31mred\x1b[0m\x07\xff\rend\n" + b"x\n" * MAX_OUTPUT_LINES)
    assert log.pending[:2] == ["| red \ufffd", "| end"]
    assert log.pending[MAX_OUTPUT_LINES:] == [f"Output past {MAX_OUTPUT_LINES} lines is not kept."]
