"""The files of a pack that are made from its assessment and its sample."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

from stockade_evidence import excerpt
from stockade_evidence.entry import Json
from stockade_evidence.recompute import ASSESSMENT, PAGE, TRACES, documents
from stockade_services import pages


@dataclass(frozen=True)
class Render:
    """A job for the worker. The assessment is in `directory`, and the files go beside it."""

    directory: Path
    sample: Json
    traces: dict[str, Json]
    fedramp_package_uri: str | None

    def __call__(self) -> None:
        (self.directory / TRACES).mkdir()
        for name, content in self._files(json.loads((self.directory / ASSESSMENT).read_bytes())).items():
            (self.directory / name).write_bytes(content)

    def _files(self, assessment: Json) -> dict[str, bytes]:
        # openpyxl is slow to import.
        from stockade_auditd.evidence.deliverables import access_workbook, poam_workbook
        from stockade_auditd.evidence.workbook import inventory_workbook

        templates = pages.environment(Path(__file__).with_name("templates"))
        page = templates.get_template(PAGE).render(assessment, sample=self.sample, traces=self.traces)
        as_json = documents(assessment, self.sample, self.fedramp_package_uri)
        as_json |= {f"{TRACES}/{name}.json": trace for name, trace in self.traces.items()}
        return {
            PAGE: page.encode(),
            "boundary.svg": templates.get_template("boundary.svg").render(assessment).encode(),
            "inventory.xlsx": inventory_workbook(assessment["inventory"]),
            "poam.xlsx": poam_workbook(assessment["poam"]),
            "access-review.xlsx": access_workbook(assessment["access_review"]),
            "ssp.html": templates.get_template("ssp.html").render(assessment).encode(),
            **{name: json.dumps(content, indent=1).encode() + b"\n" for name, content in as_json.items()},
        }


def files_in(directory: Path) -> dict[str, Path]:
    return {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}


def write_zip(directory: Path, to: Path) -> None:
    with zipfile.ZipFile(to, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in sorted(files_in(directory).items()):
            archive.write(path, name, zipfile.ZIP_STORED if name == excerpt.FILE else None)
