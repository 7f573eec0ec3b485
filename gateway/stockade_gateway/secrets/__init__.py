"""Credentials that netd adds to requests, so that no guest holds them."""
