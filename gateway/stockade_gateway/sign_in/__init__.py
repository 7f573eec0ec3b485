"""Signing in with OpenID Connect: people by their company's provider, and workloads by their own tokens."""
