"""What the log is told about secrets: never a value."""

from stockade_gateway.core.events import Event


class SecretEvent(Event):
    name: str
    host: str
    port: int
    header: str


class SecretSaved(SecretEvent, name="secret.saved", action="secret.save", about="secret"):
    pass


class SecretDeleted(SecretEvent, name="secret.deleted", action="secret.delete", about="secret"):
    pass


class OwnSecretsChanged(
    Event, name="sandbox.secrets_changed", action="sandbox.change_secrets", about="sandbox"
):
    secrets: list[str]
    secret_ids: list[str]
