"""What the verifier raises."""


class VerificationError(Exception):
    """Evidence is malformed, or does not prove what it claims."""


class UnknownSignerError(VerificationError):
    """A note carries no signature by any key that was offered."""
