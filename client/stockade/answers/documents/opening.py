"""Telling a questionnaire's format by its content."""

from pathlib import Path

from stockade.answers.documents.csv import CsvDocument
from stockade.answers.documents.docx import BODY, DocxDocument
from stockade.answers.documents.grid import Document
from stockade.answers.documents.package import DAMAGE, Package
from stockade.answers.documents.xlsx import WORKBOOK, XlsxDocument
from stockade.errors import InvalidRequest

MAX_BYTES = 20 << 20


def read_document(path: Path) -> Document:
    if path.stat().st_size > MAX_BYTES:
        raise InvalidRequest(f"{path} is over {MAX_BYTES >> 20} MiB.")
    data = path.read_bytes()
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidRequest(
            f"{path} is an old .xls or .doc file, or has a password. Save it as a plain .xlsx or .docx."
        )
    if data.startswith((b"%PDF", b"{\\rtf")):
        raise InvalidRequest(f"{path} is a PDF or RTF file. Ask for it as .xlsx, .docx or CSV.")
    if not data.startswith(b"PK\x03\x04"):
        return CsvDocument(path.name, data)
    try:
        package = Package(path.name, data)
        if BODY in package:
            return DocxDocument(package)
        if WORKBOOK in package:
            return XlsxDocument(package)
    except DAMAGE as error:
        raise InvalidRequest(f"{path} is not a readable xlsx or docx file ({error}).") from None
    raise InvalidRequest(f"{path} is a zip of another kind, such as .ods. Save it as .xlsx or .docx.")
