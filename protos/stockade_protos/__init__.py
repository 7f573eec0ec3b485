"""Typed code generated from the contracts by `make generate`. Do not edit."""
