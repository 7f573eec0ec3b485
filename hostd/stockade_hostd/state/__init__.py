"""What hostd remembers, and how a change becomes an event."""
