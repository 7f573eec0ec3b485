"""What Stockade's OSCAL 1.2.1 documents have in common."""

import re
import uuid

from stockade_evidence.entry import Json

NAMESPACE = "urn:stockade:oscal"
_MARKUP = re.compile(r"([\\`*_~^\[\]<>{}&#!|])")


def control_id(name: str) -> str:
    """`SC-7(5)` is `sc-7.5` in NIST's catalog."""
    return re.sub(r"\((\d+)\)", r".\1", name).lower()


def identifier(assessment: Json, *parts: str) -> str:
    """Of something in this one document."""
    return lasting_identifier(assessment, assessment["made_at"], *parts)


def lasting_identifier(assessment: Json, *parts: str) -> str:
    """The same in every month's document."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join([assessment["log"], *parts])))


def metadata(assessment: Json, title: str) -> Json:
    return {
        "title": prose(f"{title} for {assessment['scope']}"),
        "last-modified": assessment["made_at"],
        "version": "1",
        "oscal-version": "1.2.1",
    }


def prose(text: str) -> str:
    """OSCAL reads titles and descriptions as Markdown, and what a user wrote must stay text."""
    return _MARKUP.sub(r"\\\1", " ".join(text.split()))


def props(**values: object) -> list[Json]:
    """A list gives one for each of its members. An empty value is left out, as OSCAL refuses it."""
    return [
        {"name": name.replace("_", "-"), "ns": NAMESPACE, "value": text}
        for name, value in values.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and (text := " ".join(str(each).split()))
    ]


def present(document: Json) -> Json:
    """OSCAL refuses an empty list."""
    return {name: value for name, value in document.items() if value}
