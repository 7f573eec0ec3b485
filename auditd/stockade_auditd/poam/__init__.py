"""Records what the POA&M is computed from. It has no tables: the log is its only state."""
