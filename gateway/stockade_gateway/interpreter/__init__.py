"""Stateful code contexts in a sandbox."""
