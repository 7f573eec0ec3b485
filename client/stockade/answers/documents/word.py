"""Reading and writing one place in a Word document: a table's cell, or the lines under a question."""

import re
from copy import deepcopy
from dataclasses import dataclass

from lxml import etree

from stockade.answers.documents.package import Element, xml_text
from stockade.answers.wording import short_of

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_W14 = "{http://schemas.microsoft.com/office/word/2010/wordml}"
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_BREAKS = {f"{W}br": "\n", f"{W}cr": "\n", f"{W}tab": " ", f"{W}noBreakHyphen": "-"}
_BOX = re.compile("([☐□☒☑])([^☐□☒☑]*)")
_UNTICKED = "☐□"
BLANK = re.compile(
    r"[\s_.…]*|\[?(?:click|enter|type|insert)\b.{0,40}\b(?:here|text|answer|response)\W*", re.I
)
ANSWER_LABEL = re.compile(r"\s*(?:(?:vendor|supplier|your) )?(?:answer|response|a)\s*(?::|$)\s*", re.I)
DETAIL_LABEL = re.compile(r"\s*(?:comments?|details?|explanation|notes?)\s*:\s*", re.I)


def blocks(parent: Element, *tags: str) -> list[Element]:
    """The children with these tags, also where a content control wraps them."""
    found = []
    for child in parent:
        if child.tag in tags:
            found.append(child)
        elif child.tag in (f"{W}sdt", f"{W}sdtContent", f"{W}customXml"):
            found += blocks(child, *tags)
    return found


def _prompt_of(element: Element) -> Element | None:
    """The content control whose "Click here" this is part of."""
    controls = element.iterancestors(f"{W}sdt")
    return next((c for c in controls if c.find(f"{W}sdtPr/{W}showingPlcHdr") is not None), None)


def text_of(paragraph: Element) -> str:
    parts = (part for run in paragraph.iter(f"{W}r") if _prompt_of(run) is None for part in run)
    return "".join(
        part.text or "" if part.tag == f"{W}t" else _BREAKS.get(str(part.tag), "") for part in parts
    )


@dataclass
class Slot:
    paragraphs: list[Element]
    label: re.Pattern[str] | None = None
    """What may lead the first paragraph and stays, such as "Answer:"."""

    def _texts(self) -> tuple[str, str]:
        whole = "\n".join(map(text_of, self.paragraphs))
        label = self.label and self.label.match(whole)
        return (label[0], whole[label.end() :].strip()) if label else ("", whole.strip())

    def _boxes(self) -> list[tuple[str, str]]:
        text = self._texts()[1]
        return [(box, name.strip(" \n/,|")) for box, name in _BOX.findall(text)] if _BOX.match(text) else []

    @property
    def text(self) -> str:
        """What has been written or ticked in it."""
        if boxes := self._boxes():
            return ", ".join(name or "X" for box, name in boxes if box not in _UNTICKED)
        text = self._texts()[1]
        return "" if BLANK.fullmatch(text) or self._to_circle() else text

    def _to_circle(self) -> list[str]:
        """The options of a bare "Yes / No"."""
        options = re.split(r"\s*/\s*(?!a\b)", self._texts()[1], flags=re.I)
        return options if len(options) > 1 and all(map(short_of, options)) else []

    @property
    def choices(self) -> list[str]:
        controls = [c for p in self.paragraphs for c in (*p.iter(f"{W}sdt"), *p.iterancestors(f"{W}sdt"))]
        items = [item for control in controls for item in control.iterfind(f"{W}sdtPr/*/{W}listItem")]
        listed = [item.get(f"{W}displayText") or item.get(f"{W}value", "") for item in items]
        return [name for _, name in self._boxes() if name] or self._to_circle() or listed

    def write(self, text: str) -> None:
        parts = [part for paragraph in self.paragraphs for part in paragraph.iter(f"{W}t")]
        names = [name for _, name in self._boxes()]
        if text in names or names == [""]:
            _tick(parts, names.index(text) if text in names else 0)
        elif prompts := [part for part in parts if _prompt_of(part) is not None]:
            _replace_prompt(prompts, text)
        else:
            label = self._texts()[0].rstrip()
            keep = len(label)
            for part in parts:  # Drop the line to write on.
                part.text, keep = (part.text or "")[:keep], max(0, keep - len(part.text or ""))
            first = self.paragraphs[0]
            models = [] if label else [first.find(f"{W}r/{W}rPr"), first.find(f"{W}pPr/{W}rPr")]
            style = next((model for model in models if model is not None), None)
            run = etree.SubElement(first, f"{W}r")
            run.append(plain_font(first) if style is None else deepcopy(style))
            set_text(run, f" {text}" if label else text)


def plain_font(paragraph: Element) -> Element:
    """The face and size of a paragraph's text, without its emphasis."""
    style = paragraph.makeelement(f"{W}rPr")
    for model in paragraph.findall(f"{W}r/{W}rPr")[:1]:
        style.extend(deepcopy(part) for part in model if part.tag in (f"{W}rFonts", f"{W}sz", f"{W}szCs"))
    return style


def set_text(run: Element, text: str) -> None:
    for number, line in enumerate(xml_text(text).split("\n")):
        if number:
            etree.SubElement(run, f"{W}br")
        etree.SubElement(run, f"{W}t", {_SPACE: "preserve"}).text = line


def _tick(parts: list[Element], which: int) -> None:
    part, at = [(part, box.start()) for part in parts for box in _BOX.finditer(part.text or "")][which]
    text = part.text or ""
    part.text = f"{text[:at]}☒{text[at + 1 :]}"
    for control in list(part.iterancestors(f"{W}sdt"))[:1]:
        for state in control.iterfind(f"{W}sdtPr/{_W14}checkbox/{_W14}checked"):
            state.set(f"{_W14}val", "1")


def _replace_prompt(parts: list[Element], text: str) -> None:
    control, run = _prompt_of(parts[0]), next(parts[0].iterancestors())
    assert control is not None
    for part in parts:
        if _prompt_of(part) is control:
            part.text = ""
    etree.strip_elements(control, f"{W}showingPlcHdr", with_tail=False)
    etree.strip_elements(run, f"{W}rStyle", with_tail=False)  # The prompt's grey.
    set_text(run, text)
