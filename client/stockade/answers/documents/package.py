"""The zip of XML parts that Excel and Word save."""

import io
import zipfile
import zlib
from collections.abc import Mapping

from lxml import etree

from stockade.errors import InvalidRequest

MAX_UNPACKED_BYTES = 100 << 20
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
    *(LookupError, ValueError, TypeError, SyntaxError),
)
"""What reading a damaged package raises."""
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True)

Element = etree._Element


class Package:
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        if sum(member.file_size for member in self._zip.infolist()) > MAX_UNPACKED_BYTES:
            raise InvalidRequest(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB.")
        self._parts = {member.filename: self._zip.read(member) for member in self._zip.infolist()}

    def __contains__(self, part: str) -> bool:
        return part in self._parts

    def xml(self, part: str) -> Element:
        return etree.fromstring(self._parts[part], _PARSER)

    def with_parts(self, changed: Mapping[str, Element]) -> bytes:
        parts = self._parts | {
            name: etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)
            for name, root in changed.items()
        }
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w") as copy:
            for name, content in parts.items():
                stamp = self._zip.getinfo(name).date_time
                copy.writestr(zipfile.ZipInfo(name, stamp), content, zipfile.ZIP_DEFLATED)
        return out.getvalue()


def xml_text(text: str) -> str:
    """Without the characters that XML cannot hold."""
    return "".join(c for c in text if c.isprintable() or c in "\n\t\u00a0")
