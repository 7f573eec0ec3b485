"""Which root key wraps an org's key."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from stockade_gateway.keys.tables import OrgKeyRow
from stockade_services.aws import AwsAccess
from stockade_services.errors import Conflict, InvalidArgument
from stockade_services.home import Home
from stockade_services.keys import FileRootKey, KmsRootKey, RootKey


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    root_file: Path | None = None
    """By default, `root.key` in the gateway's own directory."""
    kms_key_id: str = ""
    """The id, ARN or alias of a symmetric key, which then is the root in place of the file."""
    kms: AwsAccess = AwsAccess()
    """Also for the keys that customers manage."""


class Roots:
    """Calls block."""

    def __init__(self, settings: Settings, home: Home) -> None:
        self._settings = settings
        self.file = FileRootKey(self._settings.root_file or home.state("gateway") / "root.key")
        self._kms: dict[str, KmsRootKey] = {}

    def platform(self) -> RootKey:
        return self.kms(self._settings.kms_key_id) if self._settings.kms_key_id else self.file

    def kms(self, key_id: str) -> RootKey:
        if key_id not in self._kms:
            # An ARN names its region, and only that region's KMS knows the key.
            arn = key_id.split(":")
            access = self._settings.kms
            if len(arn) >= 6 and arn[0] == "arn" and arn[3]:
                access = access.model_copy(update={"region": arn[3]})
            if len(self._kms) >= 256:
                self._kms.clear()
            try:
                self._kms[key_id] = KmsRootKey(key_id, access)
            except InvalidArgument:
                raise Conflict(
                    "This install has no access to a KMS. Its operator can set that in [gateway.keys.kms].",
                    code="kms_not_configured",
                ) from None
        return self._kms[key_id]

    def unwrap(self, row: OrgKeyRow) -> bytes:
        """Asks the root every time, so that disabling a KMS key takes effect at once."""
        if row.wrapped is None:
            raise Conflict("The org has been terminated, and its key destroyed.", code="org_terminated")
        root = self.file if row.root_kind == self.file.kind else self.kms(row.root_key_id)
        return root.unwrap(row.wrapped, row.org_id)
