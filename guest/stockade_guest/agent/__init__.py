"""The agent that runs as process 1 of every guest. It imports nothing but the standard library."""
