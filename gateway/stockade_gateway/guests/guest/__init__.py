"""Programs that run in a guest, on the agent's interpreter."""
