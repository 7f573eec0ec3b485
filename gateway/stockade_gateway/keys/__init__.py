"""The key hierarchy: a root key wraps each org's key, which wraps one data key for each sealed thing."""
