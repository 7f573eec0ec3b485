"""Managed PostgreSQL: one server in one sandbox on one volume, with a sealed archive."""
