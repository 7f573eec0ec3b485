"""What the manual shows must exist: its commands, options, settings and links."""

import ast
import re
import shlex
import textwrap
import tomllib
from functools import cache

import pytest
import typer

from stockade.cli.main import build, find
from stockade_services.config import SECTIONS
from tests.docs.pages import PAGES, ROOT, blocks, prose

pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
_CALL = re.compile(r"(?:^|[\s($|])(?<!helm install )stockade ((?:[^|;&<>#)\n]|(?<=\\)\n)*)", re.MULTILINE)


@cache
def command_for(name):
    return typer.main.get_command(build(find(name), name))


def fault_in(line):
    """What is wrong with a call's subcommands and options, if anything."""
    words = shlex.split(line.replace("\\\n", " ").replace('"', " ").replace("'", " "))
    command = command_for(words[0] if words else "")
    while words and hasattr(command, "list_commands") and re.fullmatch(r"[a-z][\w-]*", words[0]):
        if (command := command.get_command(command.context_class(command), word := words.pop(0))) is None:
            return f"there is no command {word}"
    known = {"--help", "--home"}.union(*({*one.opts, *one.secondary_opts} for one in command.params))
    for word in words[: words.index("--")] if "--" in words else words:
        if (option := re.match(r"\[?(--?[a-z][a-z0-9-]*)", word)) and option[1] not in known:
            return f"there is no option {option[1]}"
    return None


def test_a_wrong_command_or_option_is_noticed():
    assert fault_in("audit verify pack --key log.pub") is None
    assert fault_in("audit verfy pack") == "there is no command verfy"
    assert fault_in("audit verify pack --keys log.pub") == "there is no option --keys"


@pages
def test_every_command_and_option_exists(page):
    code = [text for _, text in blocks(page, "sh", "console")] + re.findall(
        r"`(.*?)`", prose(page), re.DOTALL
    )
    faults = {line: fault_in(line) for text in code for line in _CALL.findall(text)}
    assert {line: fault for line, fault in faults.items() if fault} == {}


@pages
def test_examples_parse(page):
    for _, code in blocks(page, "python"):
        compile(textwrap.dedent(code), page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for _, code in blocks(page, "toml"):
        sections = tomllib.loads(code)
        assert "boundary" in sections or sections.keys() <= set(SECTIONS)


@pages
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, heading = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (heading and heading not in anchors(target)):
            broken.append(link)
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
