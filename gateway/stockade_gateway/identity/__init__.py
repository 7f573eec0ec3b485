"""Orgs, operators, their keys, and who a request comes from."""
