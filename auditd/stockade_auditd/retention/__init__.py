"""Erasing bodies when they are due, and the legal holds that stop it."""
