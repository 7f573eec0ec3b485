"""Egress policies: what each sandbox may reach, and who said so."""
