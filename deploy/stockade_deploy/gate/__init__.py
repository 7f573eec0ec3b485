"""The change gate: a change that touches the security boundary does not pass without its impact on record."""
