"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[!.]*/README.md")])
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    """`(language, code)` for each fenced block in one of those languages."""
    return [found for found in _BLOCK.findall(page.read_text()) if found[0] in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text())
