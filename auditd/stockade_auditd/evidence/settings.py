"""`[evidence]` in stockade.toml, or `STOCKADE_EVIDENCE_*`."""

from typing import ClassVar

from pydantic import AnyUrl

from stockade_evidence.controls.thresholds import Thresholds
from stockade_services.config import ServiceSettings


class EvidenceSettings(ServiceSettings):
    service: ClassVar[str] = "evidence"

    thresholds: Thresholds = Thresholds()
    file_monthly: bool = True
    fedramp_package_uri: AnyUrl | None = None
    """The provider's Certification Package Overview, which FedRAMP's format points to."""
