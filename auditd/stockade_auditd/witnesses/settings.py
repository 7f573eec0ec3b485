"""`[[auditd.witnesses]]` in stockade.toml."""

from pydantic import BaseModel, ConfigDict, HttpUrl, field_validator

from stockade_evidence.errors import VerificationError
from stockade_evidence.witnessing.cosignature import WitnessKey


class WitnessSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    key: str
    url: HttpUrl
    """The submission prefix, to which `/add-checkpoint` is added."""
    logs: tuple[str, ...] = ()
    """Orgs' ids and `platform`. With none, the witness is offered every log."""

    @field_validator("key")
    @classmethod
    def _is_a_key(cls, key: str) -> str:
        try:
            return str(WitnessKey.parse(key))
        except VerificationError as error:
            raise ValueError(str(error)) from None
