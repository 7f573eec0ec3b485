"""Sandboxes and their snapshots."""
