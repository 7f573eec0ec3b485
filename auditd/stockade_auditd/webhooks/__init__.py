"""Sends a log's events to a SIEM or a pager: signed, in order, at least once."""
