"""Runs the five daemons on one machine, and checks that machine."""
