"""Mutual TLS between the daemons of a fleet. Within one machine they use sockets, and none of this."""

from stockade_services.fleet.membership import current, joined, own_name

__all__ = ["current", "joined", "own_name"]
