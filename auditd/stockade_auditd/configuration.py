"""Puts auditd's own settings in the log, so that evidence can say under which it was kept."""

from cryptography.hazmat.backends.openssl import backend

from stockade_auditd.auditd import Auditd
from stockade_auditd.records import PERMANENT
from stockade_evidence.controls.thresholds import Thresholds
from stockade_evidence.entry import PLATFORM_LOG
from stockade_services.events import new_event, system_caller


async def record_configuration(auditd: Auditd, thresholds: Thresholds) -> None:
    settings = auditd.settings
    details = {
        "database": auditd.engine.dialect.name,
        "retention_days": settings.retention_days.by_class(),
        "thresholds": thresholds.model_dump(),
        "archive": {
            "kind": "s3" if settings.archive_location.startswith("s3://") else "directory",
            "location": settings.archive_location,
            "object_lock": settings.archive_object_lock,
        },
        "witnesses": [
            witness.key for witness in settings.witnesses if not witness.logs or PLATFORM_LOG in witness.logs
        ],
        "signature_algorithms": [key.algorithm for key in (await auditd.notary.chain()).keys],
        "crypto_library": backend.openssl_version_text(),
    }
    caller, resource = system_caller("auditd"), ("service", "auditd")
    event = new_event(
        "audit.configured", caller, action="audit.configure", resource=resource, details=details
    )
    event.retention_class = PERMANENT  # Or a short retention period would erase the record of itself.
    await auditd.appender.record(event)
