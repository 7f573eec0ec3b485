"""A generation's packages as a CycloneDX document."""

import uuid
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field

from stockade_gateway.templates.model import GenerationInfo
from stockade_gateway.templates.registry import manifest_of
from stockade_guest.images.packages import Inventory, Package


class SbomHash(BaseModel):
    alg: str
    content: str


class SbomComponent(BaseModel):
    type: str
    name: str
    bom_ref: str | None = Field(None, alias="bom-ref")
    version: str | None = None
    purl: str | None = None
    hashes: list[SbomHash] | None = None


class SbomTools(BaseModel):
    components: list[SbomComponent]


class SbomMetadata(BaseModel):
    timestamp: str
    tools: SbomTools
    component: SbomComponent


class SbomComposition(BaseModel):
    aggregate: str
    assemblies: list[str]


class Sbom(BaseModel):
    """The part of CycloneDX 1.6 that Stockade fills in."""

    bom_format: str = Field(alias="bomFormat")
    spec_version: str = Field(alias="specVersion")
    serial_number: str = Field(alias="serialNumber")
    version: int
    metadata: SbomMetadata
    components: list[SbomComponent]
    compositions: list[SbomComposition]


def cyclonedx(row: GenerationInfo, inventory: Inventory) -> dict[str, Any]:
    components = {_purl(inventory, package): package for package in inventory.packages}
    system = {"type": "operating-system", "name": inventory.os, "version": inventory.os_version}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"stockade:{row.id}").urn,
        "version": 1,
        "metadata": {
            "timestamp": row.built_at.isoformat(),
            "tools": {"components": [{"type": "application", "name": "stockade"}]},
            "component": {
                "type": "container",
                "bom-ref": row.id,
                "name": row.template,
                "version": row.id,
                "hashes": [{"alg": "SHA-256", "content": manifest_of(row).rootfs.sha256}]
                if row.manifest
                else [],
            },
        },
        "components": [
            *([system] if inventory.os else []),
            *(
                {"type": "library", "bom-ref": purl, "name": p.name, "version": p.version, "purl": purl}
                for purl, p in components.items()
            ),
        ],
        # Software that no package manager recorded is not listed.
        "compositions": [
            {"aggregate": "incomplete" if inventory.unread else "unknown", "assemblies": [row.id]}
        ],
    }


def _purl(inventory: Inventory, package: Package) -> str:
    name = f"{quote(package.name)}@{quote(package.version, safe=':')}"
    if package.kind in ("pypi", "npm"):
        return f"pkg:{package.kind}/{name}"
    distribution = inventory.os or "unknown"
    upstream = f"&upstream={quote(package.source)}" if package.source != package.name else ""
    return f"pkg:{package.kind}/{distribution}/{name}?distro={distribution}-{inventory.os_version}{upstream}"
