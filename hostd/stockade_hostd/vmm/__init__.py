"""The drivers that run microVMs, behind one Protocol."""
