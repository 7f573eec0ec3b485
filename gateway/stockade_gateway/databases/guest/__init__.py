"""Programs that the gateway runs inside guests."""
