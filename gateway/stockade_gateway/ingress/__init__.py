"""Ports into a sandbox, over the channel to its agent."""
