"""Deletions, and the receipts that say what went, when and how."""
