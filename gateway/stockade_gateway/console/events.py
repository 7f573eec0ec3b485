"""What the log is told about the console."""

from stockade_gateway.core.events import Event


class SignedIn(Event, name="console.signed_in", action="console.sign_in", about="api_key"):
    pass


class SignedOut(Event, name="console.signed_out", action="console.sign_out", about="api_key"):
    pass
