"""Begins a trace for each HTTP request, and times it."""
