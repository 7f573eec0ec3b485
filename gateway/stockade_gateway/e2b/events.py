"""What the log is told about E2B's tokens and uploads."""

from dataclasses import field

from stockade_gateway.core.events import Event
from stockade_gateway.core.principal import Principal
from stockade_protos.audit.v1 import ingest_pb2
from stockade_services.events import Status


class TokenIssued(Event, name="e2b.token_issued", action="e2b.issue_token"):
    about: str = field(repr=False)

    def message(self, actor: Principal, status: Status = "completed", reason: str = "") -> ingest_pb2.Event:
        message = super().message(actor, status, reason)
        message.resource.type = self.about
        return message


class FilesUploaded(Event, name="e2b.files_uploaded", action="e2b.upload_files", about="build_input"):
    size_bytes: int
