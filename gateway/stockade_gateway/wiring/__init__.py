"""Builds every object of the gateway, and says which routes, jobs and loops it has."""
