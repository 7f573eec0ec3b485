"""Backups of the two databases and their keys: making, testing and restoring them."""
