"""The host's side of the channel to a guest's agent. The guest is hostile: all that it sends is bounded."""
