"""Checkpoints that others vouch for: C2SP cosignatures, witness policies and the witness protocol."""
