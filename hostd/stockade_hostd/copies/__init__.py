"""Snapshots, forks and volumes."""
