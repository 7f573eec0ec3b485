"""The hosts that run sandboxes."""
