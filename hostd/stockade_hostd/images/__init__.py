"""Verified template generations, and their bakes."""
